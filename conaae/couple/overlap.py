"""Which cells have counterparts in the other modality, and how many.

Transport wants to use every cell. So each is first weighted down to what the other side can take, and a cell with
nothing like it there is left out.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from conaae.core.linear import sum_by
from conaae.core.neighbours import some_rows
from conaae.core.pairs import Both
from conaae.project.side import Side

POOL_CELLS = 2500
NEIGHBOURS = 8
TOLERATED_EXCESS = 1.4
BALANCING_TURNS = 3
MIN_WEIGHT = 0.02
SCARCITY_WEIGHT = 0.05
MIN_THRESHOLD = 0.22
THRESHOLD_DEVIATIONS = 4.0


@dataclass(frozen=True)
class Overlap:
    """Per cell: its weight in the transport, and its strangeness, which passes 1 if it has no counterpart."""

    weights: Both
    strangeness: Both

    @classmethod
    def complete(cls, sides: tuple[Side, Side]) -> Overlap:
        """Every cell has a counterpart."""
        a, b = (torch.zeros_like(side.components[:, 0]) for side in sides)
        return cls((a + 1, b + 1), (a, b))

    @classmethod
    def of_labels(cls, labels: Both) -> Overlap:
        """Exact, where every cell has a label."""
        n_classes = int(max(x.max() for x in labels)) + 1
        shares = [torch.bincount(x, minlength=n_classes) / len(x) for x in labels]
        a, b = ((shares[1 - side] / shares[side])[labels[side]].clamp(max=1) for side in (0, 1))
        return cls((a, b), (2.0 * (a == 0), 2.0 * (b == 0)))

    @property
    def matched_weights(self) -> Both:
        """The weights, zero for cells with no counterpart."""
        a, b = (weights * (odd < 1) for weights, odd in zip(self.weights, self.strangeness, strict=True))
        return a, b

    def remeasured(self, sides: tuple[Side, Side], spaces: Both, certain: Both) -> Overlap:
        """The overlap in a shared space of unit rows. Cells marked `certain` are known to have a counterpart."""
        pools = [some_rows(len(space), POOL_CELLS, space.device) for space in spaces]
        distances = (spaces[0][pools[0]] @ spaces[1][pools[1]].T).mul_(-2).add_(2)
        views = (distances, distances.T.contiguous())
        k = max(1, min(NEIGHBOURS, min(distances.shape) // 10))
        # Thinned to a like composition, a type that is merely more common on one side is no farther from the other.
        kept = [_thinned(self.weights[side][pools[side]], k) for side in (0, 1)]
        near = [views[side][:, kept[1 - side]].topk(k, largest=False) for side in (0, 1)]
        choices = [views[1 - side].topk(k, largest=False).indices for side in (0, 1)]
        weights, strangeness = list(self.weights), []
        for side in (0, 1) * BALANCING_TURNS:
            demand = _demand(sides[side], pools[side], choices[side], weights[1 - side][pools[1 - side]])
            weights[side] = (TOLERATED_EXCESS * weights[side].mean() * demand).clamp(MIN_WEIGHT, 1)
        for side, (own, pool) in enumerate(zip(sides, pools, strict=True)):
            reach = near[1 - side].values.mean(1)[kept[1 - side]]
            gap = own.smooth(near[side].values.mean(1) - reach[near[side].indices].mean(1), pool)
            demand = _demand(own, pool, choices[side], gap.new_ones(len(choices[side])))
            score = gap - SCARCITY_WEIGHT * demand.clamp(min=MIN_WEIGHT).log()
            strangeness.append(torch.where(certain[side], 0, score / _threshold(score, weights[side])))
        return Overlap((weights[0], weights[1]), (strangeness[0], strangeness[1]))


def _demand(side: Side, pool: Tensor, choices: Tensor, chooser_weights: Tensor) -> Tensor:
    """How often cells like each cell are among the other side's nearest; 1 on average."""
    votes = chooser_weights.repeat_interleave(choices.shape[1])
    return side.smooth(sum_by(votes * (len(pool) / votes.sum()), choices.ravel(), len(pool)), pool)


def _thinned(weights: Tensor, at_least: int) -> Tensor:
    order = (torch.rand_like(weights) / weights).sort()
    return order.indices[: max(at_least, int((order.values < 1).sum()))]


def _threshold(scores: Tensor, weights: Tensor) -> Tensor:
    """Well past the spread of the cells that the other side does ask for."""
    usual = scores[weights >= weights.median()]
    spread = 1.48 * (usual - usual.median()).abs().median()
    return (usual.median() + THRESHOLD_DEVIATIONS * spread).clamp(min=MIN_THRESHOLD)
