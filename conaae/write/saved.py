"""The saved format: one file of tensors and plain values that opens with `weights_only=True`."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from conaae.core.state import State, from_plain, to_plain
from conaae.fitted import Fitted
from conaae.read.options import Options
from conaae.read.setup import PlainLinks
from conaae.train.config import Config
from conaae.train.networks import Autoencoders
from conaae.write.atomic import atomic

FORMAT = 1
# For each older format, the function that turns its plain contents into those of the next.
MIGRATIONS: dict[int, Callable[[Any], Any]] = {}


@dataclass
class Saved(State):
    """A whole model."""

    options: Options
    config: Config
    fitted: Fitted
    weights: dict[str, torch.Tensor]
    history: dict[str, list[float]]
    registry: dict[str, Any]
    summary: str
    links: PlainLinks
    has_data: bool

    def network(self, device: torch.device) -> Autoencoders:
        """The trained networks."""
        with torch.device("meta"):  # no random start is drawn, so the user's random state stays as it is
            widths = [own.width for own in self.fitted.modalities.values()]
            network = Autoencoders(widths, len(self.fitted.classes), self.config)
        network.load_state_dict(self.weights, assign=True)
        return network.to(device).eval()

    def write(self, path: Path, **save_kwargs: Any) -> None:
        """Atomically."""
        contents = {
            "conaae_format": FORMAT,
            "conaae_version": version("conaae"),
            "model": to_plain(self.to(torch.device("cpu"))),
        }
        with atomic(path) as draft, draft.open("wb") as file:
            torch.save(contents, file, **save_kwargs)

    @classmethod
    def read(cls, path: Path, device: torch.device) -> Saved:
        """No code in the file is ever run."""
        if not path.is_file():
            raise FileNotFoundError(f"There is no saved model at {path}. Check the folder and `prefix=`.")
        try:
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():  # torch reads past wrong checksums
                    raise zipfile.BadZipFile(damaged)
            contents = torch.load(path, "cpu", weights_only=True)
            number = int(contents["conaae_format"])
            if number <= FORMAT:
                model = contents["model"]
                for older in range(number, FORMAT):
                    model = MIGRATIONS[older](model)
                return cls(**from_plain(model["fields"], device))
        except Exception as error:  # noqa: BLE001  # a foreign file can fail in any way
            raise ValueError(
                f"{path} is not a whole ConAAE model: it is truncated or damaged, was saved by another program, or "
                f"holds pickled objects, which are never loaded ({type(error).__name__}). Copy or save it again."
            ) from None
        raise ValueError(
            f"{path} has format {number}, from conaae {contents.get('conaae_version')}; this version reads up to "
            f"format {FORMAT}. Upgrade conaae."
        )
