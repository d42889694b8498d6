"""Align single-cell modalities with contrastive, cycle-consistent, adversarial coupled autoencoders."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conaae import datasets, links, metrics, pl
    from conaae.model import ConAAE
    from conaae.workflow import integrate

__all__ = ["ConAAE", "datasets", "integrate", "links", "metrics", "pl"]
_HOMES = {"ConAAE": "conaae.model", "integrate": "conaae.workflow"}


def __getattr__(name: str) -> Any:
    # Importing scvi-tools takes seconds, so nothing is imported until it is used.
    if name == "__version__":
        return import_module("importlib.metadata").version("conaae")
    if name not in __all__:
        raise AttributeError(f"module 'conaae' has no attribute {name!r}")
    warnings.filterwarnings("ignore", "IProgress not found")  # scvi-tools asks for a notebook widget that we do not use
    return getattr(import_module(_HOMES[name]), name) if name in _HOMES else import_module(f"conaae.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
