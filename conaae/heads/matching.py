"""Probable partners of cells, from latent distances."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from torch import Tensor

from conaae.core.neighbours import nearest, squared_distances

MIN_CALIBRATION_PAIRS = 10


def fit_temperature(source: Tensor, target: Tensor, held_out_rows: Tensor, fallback: float) -> float:
    """The temperature under which held-out cells give their true partners the highest likelihood."""
    if held_out_rows.shape[1] < MIN_CALIBRATION_PAIRS:
        return fallback
    distances = squared_distances(source[held_out_rows[0]], target[held_out_rows[1]])
    options = torch.logspace(-2.5, 1, 50, device=source.device) * (distances.diagonal().mean() + 1e-6)
    likelihoods = torch.stack([(-distances / option).log_softmax(1).diagonal().sum() for option in options])
    return float(options[likelihoods.argmax()])


def best_partners(
    source: Tensor, target: Tensor, k: int, temperature: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each source cell's k nearest target cells, their probabilities among those k, and their squared distances."""
    distances, rows = nearest(source, target, k)
    return rows.cpu().numpy(), (-distances / temperature).softmax(1).cpu().numpy(), distances.cpu().numpy()


def assign_one_to_one(distances: sp.csr_matrix) -> sp.csr_matrix:
    """A 1 for each pair of the cheapest assignment among the stored candidates; a cell may be left without."""
    n_source, n_target = distances.shape
    if not distances.nnz:
        return distances
    # Whole-number costs: scipy's solver can cycle for a very long time on nearly tied floats.
    costs = distances.astype(float)
    costs.data = np.rint(1000 * costs.data / max(costs.data.max(), 1e-12)) + 1
    unmatched = sp.identity(n_source, format="csr") * 2002
    rows, columns = min_weight_full_bipartite_matching(sp.hstack([costs, unmatched], format="csr"))
    real = columns < n_target
    return sp.csr_matrix((np.ones(real.sum(), np.float32), (rows[real], columns[real])), distances.shape)
