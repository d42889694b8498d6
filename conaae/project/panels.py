"""Proteins that a batch did not measure, filled in from those that it did."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conaae.core.chunks import to_array
from conaae.core.state import State

ROUNDS = 8
RIDGE = 0.05


def gap_patterns(gaps: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of a mask, with the numbers of the rows that equal it."""
    packed = np.ascontiguousarray(np.packbits(gaps, axis=1))
    _, first, pattern_of = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return [(gaps[row], np.flatnonzero(pattern_of == pattern)) for pattern, row in enumerate(first)]


@dataclass
class Panel(State):
    """A Gaussian model of log counts."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def fit(cls, counts: np.ndarray) -> Panel:
        """Estimate and fill in by turns."""
        logged, gaps = np.log1p(counts), np.isnan(counts)
        filled = np.where(gaps, np.nansum(logged, 0) / np.maximum((~gaps).sum(0), 1), logged)
        for _ in range(ROUNDS if gaps.any() else 1):
            covariance = np.atleast_2d(np.cov(filled.T))
            panel = cls(*(torch.as_tensor(x, dtype=torch.float32) for x in (filled.mean(0), covariance)))
            filled = np.log1p(panel.complete(counts))
        return panel

    def complete(self, counts: np.ndarray) -> np.ndarray:
        """The counts, with each NaN replaced by its expectation given the cell's measured proteins."""
        gaps = np.isnan(counts)
        if not gaps.any():
            return counts
        mean, covariance, counts = to_array(self.mean), to_array(self.covariance).astype(float), counts.copy()
        ridge = RIDGE * covariance.diagonal().mean() + 1e-9
        for missing, rows in gap_patterns(gaps):
            seen = ~missing
            slope = np.linalg.solve(
                covariance[seen][:, seen] + ridge * np.eye(seen.sum()), covariance[seen][:, missing]
            )
            expected = mean[missing] + (np.log1p(counts[rows][:, seen]) - mean[seen]) @ slope
            counts[np.ix_(rows, missing)] = np.expm1(expected.clip(0))
        return counts
