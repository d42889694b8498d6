"""Whether a joint embedding mixes modalities and keeps biology."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score, silhouette_score

from conaae.core.neighbours import nearest

MAX_SILHOUETTE_CELLS = 10_000


def modality_mixing(embedding: ArrayLike, modalities: ArrayLike, k: int = 30) -> float:
    """The share of a cell's neighbours that are of another modality, over the share at perfect mixing; at most 1.

    Parameters
    ----------
    embedding
        All modalities' rows, stacked.
    modalities
        Each row's modality.
    k
        The number of neighbours.
    """
    codes, points = pd.factorize(np.asarray(modalities, object))[0], torch.as_tensor(np.array(embedding, float))
    sizes = np.bincount(codes)
    if len(sizes) < 2 or len(codes) != len(points):
        raise ValueError("Give one modality for each row, and at least two modalities.")
    k, n_foreign = min(k, len(codes) - 1), 0
    for code in range(len(sizes)):
        own, others = points[codes == code], points[codes != code]
        # A cell of the same modality wins a tie.
        distances = [nearest(own, own, k + 1)[0][:, 1:], nearest(own, others, k)[0] * (1 + 1e-9) + 1e-12]
        n_foreign += int((torch.cat(distances, 1).topk(k, largest=False).indices >= distances[0].shape[1]).sum())
    return float(min(1.0, n_foreign / (k * (sizes * (len(codes) - sizes)).sum() / (len(codes) - 1))))


def label_conservation(embedding: ArrayLike, labels: ArrayLike) -> float:
    """The labels' mean silhouette width, scaled to lie from 0 to 1 as in scIB, on up to 10,000 labelled cells.

    Parameters
    ----------
    embedding
        Cells by dimensions.
    labels
        One per cell; missing values are left out.
    """
    codes = pd.factorize(np.asarray(labels, object))[0]
    points = np.asarray(embedding)[codes >= 0]
    return float(silhouette_score(points, codes[codes >= 0], sample_size=MAX_SILHOUETTE_CELLS, random_state=0) + 1) / 2


def cell_cycle_conservation(
    before: ArrayLike, after: ArrayLike, scores: ArrayLike, batches: ArrayLike | None = None
) -> float:
    """How alike the shares of variance are that cell-cycle scores explain before and after; 1 is unchanged, as in scIB.

    Parameters
    ----------
    before
        Principal components of the RNA.
    after
        The joint embedding of the same cells.
    scores
        Cells by scores, such as ``S_score`` and ``G2M_score`` from ``scanpy.tl.score_genes_cell_cycle``.
    batches
        If given, each batch is scored alone and the mean is taken.
    """
    cycle = np.asarray(scores, float).reshape(len(np.asarray(before)), -1)
    groups = np.zeros(len(cycle)) if batches is None else pd.factorize(np.asarray(batches, object))[0]
    results = []
    for rows in (groups == group for group in np.unique(groups)):
        old, new = (
            r2_score(x, LinearRegression().fit(cycle[rows], x).predict(cycle[rows]), multioutput="variance_weighted")
            for x in (np.asarray(before, float)[rows], np.asarray(after, float)[rows])
        )
        results.append(max(0.0, 1 - abs(new - old) / max(old, 1e-12)))
    return float(np.mean(results))
