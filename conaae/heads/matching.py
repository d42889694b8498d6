"""Probable partners of cells, from latent distances."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from conaae.core.neighbours import nearest, squared_distances

MIN_CALIBRATION_PAIRS = 10
# As shares of the largest candidate distance.
UNMATCHED_COST = 1.5
LEAST_RAISE = 0.004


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
    """A 1 for each pair of a nearly cheapest assignment among the stored candidates; a cell may be left without.

    It is Bertsekas' auction, with all free cells bidding at once. scipy's exact solver takes quadratic time.
    """
    lengths = np.diff(distances.indptr)
    is_candidate = np.arange(lengths.max() + 1) < lengths[:, None]
    costs, targets = np.full(is_candidate.shape, UNMATCHED_COST), np.full(is_candidate.shape, -1)
    costs[is_candidate], targets[is_candidate] = distances.data / max(distances.max(), 1e-12), distances.indices
    # The last entry stands for staying unmatched, whose price never rises.
    prices, owners = np.zeros(distances.shape[1] + 1), np.full(distances.shape[1], -1)
    free = np.flatnonzero(lengths)
    while len(free):
        totals, each = costs[free] + prices[targets[free]], np.arange(len(free))
        choice = totals.argmin(1)
        wanted, best = targets[free, choice], totals[each, choice]
        totals[each, choice] = np.inf
        raises = totals.min(1) - best + LEAST_RAISE
        bids = np.flatnonzero(wanted >= 0)
        bids = bids[np.argsort(-raises[bids], kind="stable")]
        sold, highest = np.unique(wanted[bids], return_index=True)
        outbid, owners[sold] = owners[sold], free[bids[highest]]
        prices[sold] += raises[bids[highest]]
        free = np.concatenate([free[np.delete(bids, highest)], outbid[outbid >= 0]])
    columns = np.flatnonzero(owners >= 0)
    return sp.csr_matrix((np.ones(len(columns), np.float32), (owners[columns], columns)), distances.shape)
