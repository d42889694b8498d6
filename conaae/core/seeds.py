"""Seeded randomness that leaves the user's own random state alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the host, and the GPUs only if they are in use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, and give the earlier state back afterwards."""
    with torch.random.fork_rng(range(torch.cuda.device_count()) if device.type == "cuda" else []):
        seed_torch(seed, device)
        yield
