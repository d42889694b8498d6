"""Batch effects, removed as an offset per batch and cluster.

The clusters are kept diverse in batches as in Harmony (Korsunsky et al. 2019). Here the result is a function of one
cell and its batch, so it applies to new cells, and a new batch can be fitted while the others stay as they are.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from conaae.core.linear import TINY, sum_by
from conaae.core.neighbours import kmeans
from conaae.core.state import State

MAX_CLUSTERS = 50
CELLS_PER_CLUSTER = 30
ROUNDS = 10
SOFTNESS = 0.05
DIVERSITY = 2.0
PRIOR_CELLS = 10.0


@dataclass
class BatchCorrection(State):
    """Cluster means, and how far each batch lies from them."""

    names: list[str]
    n_components: int  # the leading scores, which decide a cell's clusters
    means: Tensor  # clusters x scores
    cluster_shares: Tensor
    preferences: Tensor  # batches x clusters
    shifts: Tensor  # batches x scores: the offset before the cluster is known
    offsets: Tensor  # batches x clusters x scores

    def codes(self, batches: pd.Categorical | None, n_cells: int) -> np.ndarray:
        """Each cell's batch number here; -1, which is left uncorrected, for a batch that was never fitted."""
        if batches is None:
            return np.full(n_cells, -1)
        return pd.Index(self.names, dtype=object).get_indexer(batches.categories)[batches.codes]

    def __call__(self, scores: Tensor, codes: np.ndarray) -> Tensor:
        """The corrected scores."""
        return self.assign(scores, codes)[0] if (codes >= 0).any() else scores

    def assign(self, scores: Tensor, codes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The corrected scores and the cells' shares in the clusters."""
        corrected, shares = scores.clone(), scores.new_zeros(len(scores), len(self.means))
        centres = normalize(self.means[:, : self.n_components])
        for code, rows in _rows_by_batch(codes, scores.device):
            own = scores[rows]
            moved = own - self.shifts[code]
            for _ in range(2):
                similarity = normalize(moved[:, : self.n_components]) @ centres.T
                share = (similarity / SOFTNESS + self.preferences[code]).softmax(1)
                moved = own - share @ self.offsets[code]
            corrected[rows], shares[rows] = moved, share
        return corrected, shares

    def with_new_batches(self, scores: Tensor, batches: pd.Categorical) -> BatchCorrection:
        """A copy that also knows these batches. The clusters and the other batches do not change."""
        new = _refine(_unfitted(self.means, self.cluster_shares, batches, self.n_components), scores, batches, True)
        joined: dict[str, Any] = {
            key: torch.cat([getattr(self, key), getattr(new, key)]) for key in ("preferences", "shifts", "offsets")
        }
        return replace(self, names=self.names + new.names, **joined)


class BatchFit:
    """The correction of the training cells, which extends to scores that are added later."""

    def __init__(self, components: Tensor, batches: pd.Categorical | None) -> None:
        n_clusters = int(np.clip(len(components) // CELLS_PER_CLUSTER, 1, MAX_CLUSTERS))
        self._batches = pd.Categorical.from_codes(np.zeros(len(components), int), [""]) if batches is None else batches
        self._names = [] if batches is None else [str(name) for name in batches.categories]
        centres = kmeans(normalize(components), n_clusters, rounds=4)
        self._fit = _unfitted(centres, torch.ones_like(centres[:, 0]), self._batches, components.shape[1])
        if len(self._names) > 1:
            self._fit = _refine(self._fit, components, self._batches, False)
        self._shares = self._fit.assign(components, self._batches.codes)[1]

    def correction(self, scores: Tensor) -> BatchCorrection:
        """The correction of scores whose first columns are the components."""
        fit = _offsets(self._fit, scores, self._shares, self._batches.codes, None)
        known = len(self._names)
        shifts = fit.shifts[:known] * (known > 1)
        return replace(
            fit, names=self._names, preferences=fit.preferences[:known], shifts=shifts, offsets=fit.offsets[:known]
        )

    def corrected(self, scores: Tensor) -> Tensor:
        """The training cells' scores, corrected as any cell of their batch will be."""
        return self.correction(scores)(scores, self._batches.codes) if len(self._names) > 1 else scores


def _rows_by_batch(codes: np.ndarray, device: torch.device) -> list[tuple[int, Tensor]]:
    groups = pd.Series(codes).groupby(codes).indices
    return [(int(code), torch.as_tensor(rows, device=device)) for code, rows in groups.items() if code >= 0]


def _unfitted(means: Tensor, shares: Tensor, batches: pd.Categorical, n_components: int) -> BatchCorrection:
    names = [str(name) for name in batches.categories]
    offsets = means.new_zeros(len(names), *means.shape)
    return BatchCorrection(names, n_components, means, shares, offsets[:, :, 0], offsets[:, 0], offsets)


def _refine(fit: BatchCorrection, scores: Tensor, batches: pd.Categorical, frozen: bool) -> BatchCorrection:
    codes = torch.as_tensor(batches.codes.astype(int), device=scores.device)
    for _ in range(ROUNDS):
        shares = fit.assign(scores, batches.codes)[1]
        fit = _offsets(fit, scores, shares, batches.codes, fit if frozen else None)
        observed = sum_by(shares, codes, len(fit.names))
        expected = observed.sum(1, keepdim=True) * fit.cluster_shares
        # Half steps: full ones overshoot, and the batches swap clusters from round to round.
        fit = replace(fit, preferences=(fit.preferences + DIVERSITY * ((expected + 1) / (observed + 1)).log()) / 2)
    return fit


def _offsets(
    fit: BatchCorrection, scores: Tensor, shares: Tensor, codes: np.ndarray, reference: BatchCorrection | None
) -> BatchCorrection:
    counts = scores.new_zeros(len(fit.names), shares.shape[1], 1)
    sums = scores.new_zeros(len(fit.names), shares.shape[1], scores.shape[1])
    for code, rows in _rows_by_batch(codes, scores.device):
        counts[code, :, 0], sums[code] = shares[rows].sum(0), shares[rows].T @ scores[rows]
    means = sums.sum(0) / counts.sum(0).clamp(min=TINY) if reference is None else reference.means
    cluster_shares = shares.mean(0) if reference is None else reference.cluster_shares
    gaps = sums - counts * means
    shifts = gaps.sum(1) / (counts.sum(1) + PRIOR_CELLS)
    offsets = (gaps + PRIOR_CELLS * shifts[:, None]) / (counts + PRIOR_CELLS)
    return replace(fit, means=means, cluster_shares=cluster_shares, shifts=shifts, offsets=offsets)
