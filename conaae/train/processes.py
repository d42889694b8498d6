"""Keep the processes of a distributed run in agreement."""

import io
from typing import Any

import torch


def of_first_process[Value](value: Value, trainer: Any, device: torch.device) -> Value:
    """The first process's value, on this one's device.

    Each process runs stages 2 and 3 itself, and another thread count or GPU can round its way to other pairs.
    """
    if trainer.world_size == 1:
        return value
    packed = io.BytesIO()
    torch.save(value, packed)
    return torch.load(io.BytesIO(trainer.strategy.broadcast(packed.getvalue())), device, weights_only=False)
