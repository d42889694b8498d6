"""How near predictions are to measurements. Either may be sparse; a NaN in either leaves that value out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import average_precision_score

_BLOCK_VALUES = 2**22


def rmse(predicted: Any, observed: Any) -> float:
    """The root mean squared error over all values.

    Parameters
    ----------
    predicted
        Cells by features.
    observed
        The same shape.
    """
    squares, n_values = np.sum([(np.square(a - b).sum(), (~a.mask).sum()) for a, b in _blocks(predicted, observed)], 0)
    return float(np.sqrt(squares / n_values))


def feature_correlation(predicted: Any, observed: Any) -> np.ndarray:
    """Each feature's Pearson correlation: 0 for a constant prediction, NaN for a constant measurement.

    Parameters
    ----------
    predicted
        Cells by features.
    observed
        The same shape.
    """
    parts = []
    for a, b in _blocks(predicted, observed):
        correlation = (a.anom(0) * b.anom(0)).mean(0) / (a.std(0) * b.std(0))
        varies = [np.ma.filled(x.max(0) > x.min(0), False) for x in (a, b)]
        parts.append(np.where(varies[1], np.where(varies[0], correlation.filled(0), 0), np.nan))
    return np.concatenate(parts)


def auprc(predicted: Any, observed: Any, *, per_feature: bool = False) -> float | np.ndarray:
    """The area under the precision-recall curve for finding the values above 0, such as open peaks.

    Parameters
    ----------
    predicted
        Cells by features; higher means more likely open.
    observed
        The same shape.
    per_feature
        Whether to give one area per feature, NaN for one that is never open, in place of one over all values.
    """
    if per_feature:
        columns = (pair for a, b in _blocks(predicted, observed) for pair in zip(a.T, b.T, strict=True))
        return np.array(
            [
                average_precision_score(b.compressed() > 0, a.compressed()) if (b.compressed() > 0).any() else np.nan
                for a, b in columns
            ]
        )
    # Precision is needed at the positives' scores only, so the far more common negatives are just counted, by block.
    scores = np.concatenate([a.compressed()[b.compressed() > 0] for a, b in _blocks(predicted, observed)])
    if not len(scores):
        return np.nan
    thresholds, positives = np.unique(scores, return_counts=True)
    called = np.zeros(len(thresholds))
    for a, _ in _blocks(predicted, observed):
        values = np.sort(a.compressed())
        called += len(values) - np.searchsorted(values, thresholds)
    return float((positives * positives[::-1].cumsum()[::-1] / called).sum() / len(scores))


def _blocks(predicted: Any, observed: Any) -> Iterator[tuple[np.ma.MaskedArray, np.ma.MaskedArray]]:
    both: list[Any] = [x.tocsc() if sp.issparse(x) else np.asarray(x) for x in (predicted, observed)]
    if both[0].shape != both[1].shape or both[0].ndim != 2 or 0 in both[0].shape:
        raise ValueError(
            f"Give two tables of cells by features with one shape, not {both[0].shape} and {both[1].shape}."
        )
    step = max(1, _BLOCK_VALUES // both[0].shape[0])
    for start in range(0, both[0].shape[1], step):
        a, b = (
            np.asarray(x.toarray() if sp.issparse(x) else x, float) for x in (x[:, start : start + step] for x in both)
        )
        gaps = np.isnan(a) | np.isnan(b)
        yield np.ma.array(a, mask=gaps), np.ma.array(b, mask=gaps)
