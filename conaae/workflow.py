"""Setup, training and write-back in one call."""

import inspect
from typing import Any

from mudata import MuData

from conaae.model import ConAAE


def integrate(mdata: MuData, modalities: list[str] | None = None, **options: Any) -> ConAAE:
    """Set up, train and write the results into ``mdata``.

    Parameters
    ----------
    mdata
        The data, which gains the slots that :meth:`~conaae.ConAAE.write_to_mudata` lists.
    modalities
        Names in ``mdata.mod``; all by default.
    **options
        Any named argument of :meth:`~conaae.ConAAE.setup_mudata`, :class:`~conaae.ConAAE` or
        :meth:`~conaae.ConAAE.train`.

    Returns
    -------
    The trained model.
    """
    setup, build, train = (
        {name: options.pop(name) for name in inspect.signature(call).parameters if name in options}
        for call in (ConAAE.setup_mudata, ConAAE.__init__, ConAAE.train)
    )
    if options:
        raise TypeError(
            f"`integrate` takes the named arguments of setup_mudata, ConAAE and train, but not {sorted(options)}."
        )
    ConAAE.setup_mudata(mdata, modalities, **setup)
    model = ConAAE(mdata, **build)
    model.train(**train)
    model.write_to_mudata()
    return model
