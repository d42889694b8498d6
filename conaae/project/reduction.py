"""Fit principal components and guided scores on the training cells."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conaae.core.chunks import Chunk, column_means, dense, to_tensor
from conaae.core.linear import TINY, eigen, weighted_mean
from conaae.kinds import Kind
from conaae.project.features import FeatureMatrix
from conaae.project.panels import Panel
from conaae.project.projection import Projection, fingerprints

N_COMPONENTS = 64
OVERSAMPLING = 16
POWER_ITERATIONS = 3
STRONG_COMPONENTS = 16
MIN_GUIDED_CELLS = 100
NOISE_SUBTRACTED = 0.9


@dataclass(frozen=True)
class Guide:
    """Guided scores: their loadings, each training cell's own part, and the scores without it."""

    loadings: Tensor
    own_parts: Tensor
    scores: Tensor


class Reduction:
    """One modality's training cells, reduced by randomised SVD."""

    def __init__(self, values: Chunk, kind: Kind, device: torch.device, n_components: int = N_COMPONENTS) -> None:
        self._kind, self._values = kind, values
        self.panel = Panel.fit(dense(values)) if kind.has_panels else None
        self.completed = values if self.panel is None else self.panel.complete(dense(values))
        self.features = FeatureMatrix(kind.signal(self.completed), kind, device)
        n_cells, n_features = self.features.shape
        rank = min(n_features if kind.is_reduced else n_components, n_features, n_cells - 1)
        self._basis, self._scores, variance = _truncated_svd(self.features, rank)
        self._drops_something = rank < n_features - 1 and not kind.is_reduced
        self._scales = _half_whitening(variance, NOISE_SUBTRACTED * variance[-1] if self._drops_something else 0)
        self.components = self._scores * self._scales

    @property
    def can_be_guided(self) -> bool:
        """Whether there is anything outside the components to recover, and enough cells to find it."""
        return self._drops_something and len(self.components) >= MIN_GUIDED_CELLS

    def guide(self, targets: Tensor, weights: Tensor) -> Guide:
        """Regress `targets` on all features, with weighted cells.

        Past the strong components the spectrum is nearly flat, so ridge regression there is one gradient step,
        and leaving a cell out of that step has a closed form.
        """
        basis, strong = self._basis[:, :STRONG_COMPONENTS], self._scores[:, :STRONG_COMPONENTS]
        weights = weights / weights.mean()
        centred, targets = strong - weighted_mean(strong, weights), targets - weighted_mean(targets, weights)
        gram = (centred.T * weights) @ centred
        gram += torch.diag(1e-3 * gram.diagonal() + TINY)
        slope = torch.linalg.solve(gram, (centred.T * weights) @ targets)
        residuals = (targets - centred @ slope) * weights[:, None]
        step = self.features.transposed_times(residuals)
        step -= basis @ (basis.T @ step)
        own_parts = (self.features.squared_lengths - strong.square().sum(1))[:, None] * residuals
        left_out = self.features.times(step) - own_parts
        length = ((left_out * residuals).sum(0) / (weights @ left_out.square()).clamp(min=TINY)).clamp(min=0)
        scores = strong @ slope + left_out * length
        variance, axes = eigen(scores.T @ scores / len(scores))
        mixing = axes * _half_whitening(variance, 0)
        return Guide((basis @ slope + step * length) @ mixing, own_parts * length @ mixing, scores @ mixing)

    def projection(self, guides: list[Guide]) -> Projection:
        """The map that gives any cell its components and these guided scores."""
        device = self.components.device
        loadings = torch.cat([self._basis * self._scales, *(guide.loadings for guide in guides)], 1)
        known_cells, own_parts = torch.empty(0, dtype=torch.float64, device=device), self.components[:0, :0]
        if guides:
            known_cells, order = torch.as_tensor(fingerprints(self._values), device=device).sort(stable=True)
            own_parts = torch.cat([guide.own_parts for guide in guides], 1)[order]
        usual = np.abs(column_means(self.completed))
        return Projection(
            kind=self._kind.name,
            panel=self.panel,
            mean=self.features.mean,
            deviation=self.features.deviation,
            weights=self.features.weights,
            count_shares=to_tensor(usual / max(usual.sum(), TINY), device),
            loadings=loadings * self.features.weights[:, None],
            component_scales=self._scales,
            known_cells=known_cells,
            own_parts=own_parts,
        )


def _truncated_svd(features: FeatureMatrix, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    n_cells, n_features = features.shape
    device, width = features.mean.device, rank + OVERSAMPLING
    if width >= n_features:
        basis = torch.eye(n_features, device=device)
    else:
        basis = torch.randn(n_features, min(width, n_cells), device=device)
        for _ in range(POWER_ITERATIONS + 1):
            basis = torch.linalg.qr(features.transposed_times(features.times(basis))).Q
    scores = features.times(basis)
    variance, axes = eigen(scores.double().T @ scores.double() / n_cells)
    axes = axes[:, :rank].float()
    return basis @ axes, scores @ axes, variance[:rank].float()


def _half_whitening(variance: Tensor, noise: Tensor | float) -> Tensor:
    """Scales that keep one large component from drowning the rest, fade those near the noise, and average to 1."""
    kept = (variance - noise).clamp(min=0).sqrt()
    scales = (kept / variance.clamp(min=1e-6 * variance[0] + TINY)).sqrt()
    return (scales / (scales.square() * variance).mean().clamp(min=TINY).sqrt()).clamp(min=TINY)
