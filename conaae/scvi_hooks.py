"""Every use of scvi-tools' registry and private hooks.

The registry describes the training data only. Its loaders pair mosaic cells by position, and its check of new data
counts features without reading their names, so all reading is done by `conaae.read`.
"""

import warnings
from typing import Any

import rich.table
import torch
from mudata import MuData
from scvi.data import AnnDataManager, AnnDataManagerValidationCheck
from scvi.data.fields import BaseAnnDataField
from scvi.model._utils import parse_device_args
from scvi.model.base import BaseModelClass

from conaae.read.options import Options
from conaae.read.setup import Setup


class ModalityField(BaseAnnDataField):
    """Where one modality's values are, and how many cells, features, labels and batches it has."""

    def __init__(self, name: str, options: Options, counts: dict[str, int]) -> None:
        super().__init__()
        self._name, self._counts, self._kind = name, counts, options.kinds[name]
        self._place: tuple[str, str | None] = ("X", None)
        if name in options.use_rep or name in options.layers:
            self._place = (
                ("obsm", options.use_rep[name]) if name in options.use_rep else ("layers", options.layers[name])
            )

    registry_key = property(lambda self: f"X_{self._name}")
    attr_name = property(lambda self: self._place[0])
    attr_key = property(lambda self: self._place[1])
    mod_key = property(lambda self: self._name)
    is_empty = False

    def validate_field(self, adata: MuData) -> None:
        """`conaae.read` has done so."""

    def register_field(self, adata: MuData) -> dict[str, Any]:
        """The field's state."""
        return {"kind": self._kind, **self._counts}

    def transfer_field(self, state_registry: dict[str, Any], adata_target: MuData, **kwargs: Any) -> dict[str, Any]:
        """New data is described as the training data was."""
        return state_registry

    def get_summary_stats(self, state_registry: dict[str, Any]) -> dict[str, int]:
        """The counts, named by modality."""
        return {f"{key}_{self._name}": value for key, value in self._counts.items()}

    def view_state_registry(self, state_registry: dict[str, Any]) -> rich.table.Table | None:
        """The summary statistics say it all."""
        return None


def register(model_class: type[BaseModelClass], mdata: MuData, setup: Setup) -> None:
    """Record a finished setup in scvi-tools' store, where the constructor finds it."""
    arguments = {"modalities": list(setup.options.kinds), **vars(setup.options)}
    manager = AnnDataManager(
        [ModalityField(name, setup.options, counts) for name, counts in setup.counts().items()],
        model_class._get_setup_method_args(cls=model_class, mdata=mdata, **arguments),
        AnnDataManagerValidationCheck(check_if_view=False, check_fully_paired_mudata=False),
    )
    # A copy or a view carries its original's ID, under which it would take over the original's registration.
    known = model_class._setup_adata_manager_store.get(mdata.uns.get("_scvi_uuid"))
    if known is not None and known.adata is not mdata:
        del mdata.uns["_scvi_uuid"]
    manager.register_fields(mdata)
    manager.conaae_setup = setup
    model_class.register_manager(manager)


def reregister(model: BaseModelClass, mdata: MuData, setup: Setup) -> None:
    """Describe new training data in a loaded model's registry."""
    register(type(model), mdata, setup)
    model._adata_manager = model._get_most_recent_anndata_manager(mdata, required=True)
    model.registry_, model.summary_stats = model._adata_manager.registry, model._adata_manager.summary_stats


def registered_setup(model_class: type[BaseModelClass], mdata: MuData) -> Setup:
    """The setup of this very object."""
    manager = model_class._setup_adata_manager_store.get(mdata.uns.get("_scvi_uuid"))
    if manager is None or manager.adata is not mdata:
        raise ValueError(
            "Call `ConAAE.setup_mudata(mdata)` first, on this object: a copy or subset needs its own call."
        )
    return manager.conaae_setup


def plain_registry(model: BaseModelClass) -> dict[str, Any]:
    """The registry, with built-in types only."""

    def plain(value: Any) -> Any:
        return {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else value

    return plain(model.registry_)


def attach(model: BaseModelClass, mdata: MuData | None) -> None:
    """Make `mdata` the model's default data without registering it."""
    model._adata = mdata


def show_registry(registry: dict[str, Any]) -> None:
    """Print the setup from the registry alone, which also works for a model loaded without its data."""
    manager = AnnDataManager()
    manager._registry = registry
    manager.view_registry(hide_state_registries=True)


def pick_device(accelerator: str, devices: Any) -> tuple[str, Any, torch.device]:
    """Lightning's accelerator and devices, and the device on which to fit and infer."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*automatically set to")
        return parse_device_args(accelerator=accelerator, devices=devices, return_device="torch")
