"""How near cells lie to their partners and their fellows in another modality."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from conaae.core.neighbours import distance_blocks

_TIE = 1e-12


def partner_ranks(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Count, for each cell, the cells of the other modality that lie at least as near as its partner.

    Parameters
    ----------
    a
        One modality's embedding.
    b
        The other's, with each cell in the same row.

    Returns
    -------
    The counts of the cells of ``a``, then those of ``b``. 0 is best.
    """
    ours, theirs, tie = _embeddings(a, b)
    if ours.shape != theirs.shape or len(ours) < 2:
        raise ValueError(
            f"Both embeddings need the same two or more cells, but have {len(ours)} and {len(theirs)} rows."
        )
    own = (ours - theirs).square().sum(1) + tie
    ranks = torch.full((2, len(ours)), -1)
    for rows, block in distance_blocks(ours, theirs):
        ranks[0, rows] += (block <= own[rows, None]).sum(1)
        ranks[1] += (block <= own).sum(0)
    return ranks.ravel().numpy()


def foscttm(a: ArrayLike, b: ArrayLike) -> float:
    """The fraction of samples closer than the true match, both ways. 0 is best and 0.5 is chance.

    Parameters
    ----------
    a
        One modality's embedding.
    b
        The other's, with each cell in the same row.
    """
    ranks = partner_ranks(a, b)
    return float(ranks.mean() / (len(ranks) / 2 - 1))


def recall_at_k(a: ArrayLike, b: ArrayLike, k: int = 10) -> float:
    """The share of cells whose partner is among their ``k`` nearest, both ways.

    Parameters
    ----------
    a
        One modality's embedding.
    b
        The other's, with each cell in the same row.
    k
        The number of neighbours.
    """
    return float((partner_ranks(a, b) < k).mean())


def nearest_label_accuracy(
    query: ArrayLike, reference: ArrayLike, query_labels: ArrayLike, reference_labels: ArrayLike
) -> float:
    """The share of query cells whose nearest reference cell has their label. Unlabelled cells are left out.

    Parameters
    ----------
    query
        An embedding.
    reference
        An embedding of other cells, or of another modality.
    query_labels
        One per query cell.
    reference_labels
        One per reference cell.
    """
    ours, theirs, tie = _embeddings(query, reference)
    codes = torch.as_tensor(
        pd.factorize(np.r_[np.asarray(query_labels, object), np.asarray(reference_labels, object)])[0]
    )
    if len(codes) != len(ours) + len(theirs):
        raise ValueError("Give one label for each row of each embedding.")
    asked, given = codes[: len(ours)], codes[len(ours) :]
    ours, theirs, asked, given = ours[asked >= 0], theirs[given >= 0], asked[asked >= 0], given[given >= 0]
    if not (len(ours) and len(theirs)):
        raise ValueError("Both sides need labelled cells.")
    n_right = 0
    for rows, block in distance_blocks(ours, theirs):
        alike = asked[rows, None] == given
        n_right += int(
            (block.masked_fill(~alike, torch.inf).amin(1) + tie < block.masked_fill(alike, torch.inf).amin(1)).sum()
        )
    return n_right / len(ours)


def matching_score(probabilities: ArrayLike | sp.spmatrix, partners: ArrayLike | None = None) -> float:
    """The mean probability on the true partner, after each row is scaled to sum to 1.

    Parameters
    ----------
    probabilities
        Source by target cells, as from :meth:`~conaae.ConAAE.match`.
    partners
        Each row's true column; by default its own number.
    """
    matrix = sp.csr_matrix(probabilities)
    rows = np.arange(matrix.shape[0])
    on_partner = np.asarray(matrix[rows, rows if partners is None else np.asarray(partners)]).ravel()
    return float((on_partner / np.asarray(matrix.sum(1)).ravel().clip(1e-30)).mean())


def _embeddings(a: ArrayLike, b: ArrayLike) -> tuple[Tensor, Tensor, float]:
    """Both in double precision around one centre, and the gap in squared distance that is only rounding."""
    ours, theirs = (torch.as_tensor(np.array(x, float)) for x in (a, b))
    if ours.ndim != 2 or ours.shape[1:] != theirs.shape[1:] or not (ours.isfinite().all() and theirs.isfinite().all()):
        raise ValueError("Give two finite embeddings, cells by dimensions, of the same width.")
    ours, theirs = ours - ours.mean(0), theirs - ours.mean(0)
    return ours, theirs, _TIE * float(torch.cat([ours, theirs]).square().sum(1).max())
