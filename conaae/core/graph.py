"""Walks over the small graph of modalities."""

from collections.abc import Iterable, Sequence


def spread(start: Iterable[str], edges: Sequence[tuple[str, str]]) -> list[str]:
    """The modalities reachable from `start`, nearest first."""
    reached = list(start)
    for name in reached:
        reached.extend(other for edge in edges if name in edge for other in edge if other not in reached)
    return reached


def islands(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> dict[str, int]:
    """A number for each modality; equal numbers are connected."""
    return {name: min(map(names.index, spread([name], edges))) for name in names}
