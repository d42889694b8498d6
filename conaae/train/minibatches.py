"""Training cells as tensors that stay on the device, and the rows of each minibatch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conaae.core.pairs import Pairs
from conaae.project.full_features import FullFeatures

MIN_GROUP_ROWS = 8


@dataclass(frozen=True)
class Cells:
    """One modality's training cells."""

    inputs: Tensor | FullFeatures
    scores: Tensor
    labels: Tensor
    has_labels: bool
    sizes: Tensor  # standardised log scale factors
    held_out: Tensor  # a mask; these never enter a minibatch
    noise_shape: Tensor | None  # turns white noise into the input noise; None leaves it white
    apart: Tensor  # a mask of the cells with no counterpart in another modality

    def with_noise(self, inputs: Tensor, deviation: float) -> Tensor:
        """Some of the inputs, plus Gaussian noise."""
        if not deviation:
            return inputs
        white = torch.randn_like(inputs)
        return inputs.add(white if self.noise_shape is None else white @ self.noise_shape, alpha=deviation)


@dataclass(frozen=True)
class Meeting:
    """Where two modalities' paired rows start in their minibatches."""

    modalities: tuple[int, int]
    rows: tuple[slice, slice]


class Minibatches:
    """A modality's minibatch is its side of some pairs, then cells that stay apart, then its other cells."""

    def __init__(self, cells: list[Cells], pairs: dict[tuple[int, int], Pairs], batch_size: int) -> None:
        self.cells = cells
        self._pairs = {key: value for key, value in pairs.items() if len(value)}
        self.n_cells = max(int((~own.held_out).sum()) for own in cells)
        self.steps_per_epoch = math.ceil(self.n_cells / batch_size)
        # A modality with several partners gives each fewer rows, or a step would grow with the cube of their number.
        most_partners = max(sum(modality in key for key in self._pairs) for modality in range(len(cells)))
        self._batch_size = batch_size = max(2, min(2 * batch_size // (1 + max(1, most_partners)), self.n_cells))
        self.meetings: list[Meeting] = []
        self.apart_rows: list[slice] = []
        self._pools: list[list[tuple[Tensor, int]]] = []
        filled = [0] * len(cells)
        paired = [torch.zeros_like(own.held_out) for own in cells]
        for (a, b), both in self._pairs.items():
            self.meetings.append(
                Meeting((a, b), (slice(filled[a], filled[a] + batch_size), slice(filled[b], filled[b] + batch_size)))
            )
            for side, modality in enumerate((a, b)):
                filled[modality] += batch_size
                paired[modality][both.rows[side]] = True
        for own, is_paired, start in zip(cells, paired, filled, strict=True):
            lone = ~is_paired & ~own.held_out
            pools = [mask.nonzero()[:, 0] for mask in (lone & own.apart, lone & ~own.apart)]
            counts = [self._share(len(pool), int((~own.held_out).sum())) for pool in pools]
            self._pools.append([(pool, count) for pool, count in zip(pools, counts, strict=True) if count])
            self.apart_rows.append(slice(start, start + counts[0]))

    def draw_epoch(self) -> list[Tensor]:
        """For each modality, steps x rows."""
        steps = self.steps_per_epoch
        parts: list[list[Tensor]] = [[] for _ in self.cells]
        for modalities, pairs in self._pairs.items():
            drawn = _systematic(pairs.weights, steps * self._batch_size).view(steps, -1)
            for side, modality in enumerate(modalities):
                parts[modality].append(pairs.rows[side][drawn])
        for own, pools in zip(parts, self._pools, strict=True):
            own += [pool[_systematic(torch.ones_like(pool), steps * count)].view(steps, -1) for pool, count in pools]
        return [torch.cat(own, 1) for own in parts]

    def _share(self, n_pool: int, n_cells: int) -> int:
        share = round(self._batch_size * n_pool / n_cells)
        return max(share, min(MIN_GROUP_ROWS, 2 * n_pool)) if share or n_pool >= MIN_GROUP_ROWS else 0


def _systematic(weights: Tensor, n_draws: int) -> Tensor:
    """Draws in proportion to the weights, in random order. With even weights it is a permutation, repeated to fit."""
    order = torch.randperm(len(weights), device=weights.device)
    cumulative = weights[order].double().cumsum(0)
    points = (torch.randperm(n_draws, device=weights.device) + 0.5) / n_draws * cumulative[-1]
    return order[torch.searchsorted(cumulative, points).clamp(max=len(weights) - 1)]
