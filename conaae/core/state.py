"""Fitted state: dataclasses of tensors and plain values, which can be moved and saved without pickle."""

import dataclasses
from typing import Any, Self

import torch

_TYPE = "__state__"
_CLASSES: dict[str, type] = {}


class State:
    """Base of every dataclass in a saved model. Class and field names are part of the saved format."""

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.__name__] = cls

    def to(self, device: torch.device) -> Self:
        """A copy whose tensors are on that device."""
        return from_plain(to_plain(self), device)


def to_plain(value: Any) -> Any:
    """Nested dictionaries, lists, tensors and scalars."""
    if isinstance(value, State) and dataclasses.is_dataclass(value):
        fields = {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {_TYPE: type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], str):
        return [to_plain(item) for item in value]
    return value


def from_plain(value: Any, device: torch.device) -> Any:
    """The inverse of `to_plain`. It builds subclasses of `State` and nothing else."""
    if isinstance(value, dict) and _TYPE in value:
        return _CLASSES[value[_TYPE]](**from_plain(value["fields"], device))
    if isinstance(value, dict):
        return {key: from_plain(item, device) for key, item in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], str):
        return [from_plain(item, device) for item in value]
    return value.to(device) if isinstance(value, torch.Tensor) else value
