"""A shared space from feature links alone."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conaae.core.linear import TINY, shared_axes, sum_by, weighted_mean, whitener
from conaae.core.pairs import Both
from conaae.project.side import Side

RANK = 32
RIDGE = 0.1


@dataclass(frozen=True)
class Links:
    """`features[0, k]` of the first modality rises with `features[1, k]` of the second, or falls if negative."""

    features: Tensor
    weights: Tensor

    def profiles(
        self, sides: tuple[Side, Side], whitened: Both, cell_weights: Both, *, size_blind: bool = False
    ) -> Both:
        """How the linked features follow each side's scores: one row per feature of the side that has fewer.

        A gene's number of peaks says something of it even if they are the wrong peaks; `size_blind` takes that out.
        """
        groups = min((column.unique(return_inverse=True)[1] for column in self.features), key=lambda x: int(x.max()))
        sizes = torch.bincount(groups)[:, None]
        rows = []
        for side, scores, weights, features in zip(sides, whitened, cell_weights, self.features, strict=True):
            loadings = side.features.transposed_times(scores * (weights / weights.sum())[:, None])[features]
            variance = (side.features.deviation * side.features.weights)[features].square()
            # Between a correlation and a pure direction: a sparse but specific marker still counts.
            rows.append(loadings / ((loadings.square().sum(1) + variance) / 2).clamp(min=TINY).sqrt()[:, None])
        strength = (self.weights.abs() / self.weights.abs().mean()).sqrt()[:, None]
        signs = self.weights.sign()[:, None]
        # The sign goes to the side that varies within a group, where opposite links must not cancel.
        varying = 0 if len(self.features[0].unique()) > len(sizes) else 1
        rows = [x * strength for x in rows]
        rows[varying] *= signs
        if size_blind and len(groups) > 2 * len(sizes):
            rows[varying] -= rows[varying].mean(0)
        a, b = (sum_by(x, groups, len(sizes)) for x in rows)
        return a / sizes**0.75, b / sizes**0.75

    def embed(self, sides: tuple[Side, Side], scores: Both, cell_weights: Both) -> Both:
        """Unit rows in which cells with alike linked features lie close."""
        whitened = whiten(scores, cell_weights)
        a, b = self.profiles(sides, whitened, cell_weights)
        left, right, strength = shared_axes(a.T @ b, min(RANK, len(a)))
        scale = (strength / strength[0].clamp(min=TINY)) ** 0.2
        return normalize(whitened[0] @ left * scale), normalize(whitened[1] @ right * scale)


def whiten(scores: Both, cell_weights: Both) -> Both:
    """Each side centred and whitened on its weighted cells."""
    centred = [x - weighted_mean(x, weights) for x, weights in zip(scores, cell_weights, strict=True)]
    a, b = (x @ whitener(x, weights, RIDGE) for x, weights in zip(centred, cell_weights, strict=True))
    return a, b
