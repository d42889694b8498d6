"""The fitted map from a chunk of raw values to its scores."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from conaae.core.chunks import Chunk, dense, to_array, to_tensor, with_values
from conaae.core.state import State
from conaae.kinds import KINDS
from conaae.project.panels import Panel

FINGERPRINT_TOLERANCE = 1e-12
COMPLETION_RIDGE = 0.02


def fingerprints(values: Chunk) -> np.ndarray:
    """One number per cell that depends on its values alone, not on its name or how it is stored."""
    probe = 1 + np.modf(np.sqrt(np.arange(values.shape[1]) + np.pi) * 1e3)[0]
    if isinstance(values, np.ndarray):
        return abs(np.nan_to_num(values)) @ probe
    # `abs` on a sparse matrix would sort its indices, which costs more than the whole projection.
    return with_values(values, np.abs(values.data, dtype=float)) @ probe


@dataclass
class Projection(State):
    """Scores are `(signal - mean) @ loadings`: principal components first, then guided scores."""

    kind: str
    panel: Panel | None
    mean: Tensor
    deviation: Tensor
    weights: Tensor
    count_shares: Tensor
    loadings: Tensor
    component_scales: Tensor
    # A training cell helped to fit the guided loadings. Its own part is taken out again wherever it turns up,
    # or it would look more certain than a new cell.
    known_cells: Tensor
    own_parts: Tensor
    coverage: float = 1.0

    @property
    def n_components(self) -> int:
        """How many of the scores are principal components."""
        return len(self.component_scales)

    def __call__(self, values: Chunk) -> Tensor:
        """The scores of a chunk."""
        signal = KINDS[self.kind].signal(self.completed(values), self.coverage)
        if isinstance(signal, np.ndarray):
            scores = (to_tensor(signal, self.mean.device) - self.mean) @ self.loadings
        else:
            scores = to_tensor(signal, self.mean.device) @ self.loadings.contiguous() - self.mean @ self.loadings
        if len(self.known_cells):
            prints = torch.as_tensor(fingerprints(values), device=scores.device)
            found = torch.searchsorted(self.known_cells, prints * (1 - FINGERPRINT_TOLERANCE))
            found = found.clamp(max=len(self.known_cells) - 1)
            is_known = (self.known_cells[found] - prints).abs() <= FINGERPRINT_TOLERANCE * prints
            scores[:, self.n_components :] -= self.own_parts[found] * is_known[:, None]
        return scores

    def completed(self, values: Chunk) -> Chunk:
        """The chunk with unmeasured proteins filled in."""
        return values if self.panel is None else self.panel.complete(dense(values))

    def without(self, absent: np.ndarray) -> Projection:
        """The projection for data that lack those features, which are inferred from the components."""
        if not absent.any() or self.panel is not None:
            return self
        gone = torch.as_tensor(absent, device=self.mean.device)
        weights = self.weights[:, None]
        unweighted = torch.where(weights > 0, self.loadings / weights, 0)
        basis = unweighted[:, : self.n_components] / self.component_scales
        seen = basis * ~gone[:, None]
        gram = seen.T @ seen + COMPLETION_RIDGE * torch.eye(self.n_components, device=gone.device)
        inferred = seen @ torch.linalg.solve(gram, basis[gone].T @ unweighted[gone])
        loadings = (unweighted * ~gone[:, None] + inferred) * weights
        return replace(self, loadings=loadings, coverage=max(float(to_array(self.count_shares)[~absent].sum()), 1e-3))
