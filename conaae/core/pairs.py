"""Weighted pairs of cells from two modalities, and the CCA that they define."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conaae.core.linear import TINY, shared_axes, sum_by, weighted_mean, whitener

type Both = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Pairs:
    """`rows[0, k]` of the first modality goes with `rows[1, k]` of the second, with `weights[k]`."""

    rows: Tensor
    weights: Tensor

    @classmethod
    def even(cls, rows: Tensor) -> Pairs:
        """Pairs of equal weight."""
        return cls(rows, torch.ones(rows.shape[1], device=rows.device))

    def __len__(self) -> int:
        return self.rows.shape[1]

    def where(self, keep: Tensor) -> Pairs:
        """A subset."""
        return Pairs(self.rows[:, keep], self.weights[keep])

    def mixed_with(self, other: Pairs, share: float) -> Pairs:
        """Both sets, with `other` holding that share of the weight."""
        weights = [part.weights * (mass / part.weights.sum()) for part, mass in ((self, 1 - share), (other, share))]
        return Pairs(torch.cat([self.rows, other.rows], 1), torch.cat(weights))

    def mass(self, side: int, n_cells: int) -> Tensor:
        """The total weight of each cell of one side."""
        return sum_by(self.weights, self.rows[side], n_cells)

    def partner_mean(self, side: int, n_cells: int, partner_values: Tensor) -> Tensor:
        """For each cell of one side, the mean of its partners' rows; zero where it has none."""
        total = sum_by(partner_values[self.rows[1 - side]] * self.weights[:, None], self.rows[side], n_cells)
        return total / self.mass(side, n_cells).clamp(min=TINY)[:, None]


@dataclass(frozen=True)
class Canonical:
    """Ridge CCA: each side's mean and axes, and the correlation along each axis."""

    means: Both
    axes: Both
    correlation: Tensor

    @classmethod
    def fit(cls, values: Both, pairs: Pairs, rank: int, ridge: float) -> Canonical:
        """The axes along which paired rows agree most."""
        masses = [pairs.mass(side, len(values[side])) for side in (0, 1)]
        means = [weighted_mean(x, mass) for x, mass in zip(values, masses, strict=True)]
        a, b = (x - mean for x, mean in zip(values, means, strict=True))
        white_a, white_b = whitener(a, masses[0], ridge), whitener(b, masses[1], ridge)
        cross = (a.T * masses[0]) @ pairs.partner_mean(0, len(a), b) / pairs.weights.sum()
        left, right, correlation = shared_axes(white_a.T @ cross @ white_b, rank)
        return cls((means[0], means[1]), (white_a @ left, white_b @ right), correlation)

    def project(self, side: int, values: Tensor) -> Tensor:
        """Coordinates of about unit variance."""
        return (values - self.means[side]) @ self.axes[side]
