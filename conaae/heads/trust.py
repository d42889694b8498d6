"""Each predicted feature's error on held-out pairs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conaae.core.chunks import Chunk, dense
from conaae.core.state import State
from conaae.kinds import Kind

INTERVALS = (0.5, 0.8, 0.9, 0.95, 0.99)
COUNT_FACTOR_RANGE = (0.05, 20.0)
_BLOCK_FEATURES = 512


@dataclass(frozen=True)
class Truth:
    """Some target cells. `unmeasured` masks values that were only filled in."""

    counts: Chunk
    normalised: Chunk
    log_sizes: np.ndarray
    unmeasured: np.ndarray | None

    def rows(self, rows: np.ndarray) -> Truth:
        """A subset of the cells."""
        return Truth(*(None if field is None else field[rows] for field in vars(self).values()))  # type: ignore[arg-type]


@dataclass
class Trust(State):
    """Per feature, on the normalised scale; NaN where no held-out pair measured it."""

    correlation: Tensor
    rmse: Tensor
    mean_rmse: Tensor
    residuals: Tensor  # intervals x (lower, upper) x features

    @classmethod
    def unknown(cls, n_features: int) -> Trust:
        """For a translation that no true pair can check."""
        blank = torch.full((n_features,), torch.nan)
        return cls(blank, blank, blank, blank.expand(len(INTERVALS), 2, -1))


def assess(
    codes: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray, truth: Truth, kind: Kind
) -> tuple[Trust, Tensor]:
    """The trust in `codes @ slopes + intercepts`, and the factor per feature that makes its counts right on average."""
    by_feature = [x if isinstance(x, np.ndarray) else x.tocsc() for x in (truth.normalised, truth.counts)]
    parts = []
    for start in range(0, len(intercepts), _BLOCK_FEATURES):
        block = slice(start, start + _BLOCK_FEATURES)
        predicted = kind.bound((slopes[:, block].T @ codes.T).T + intercepts[block])
        seen = None if truth.unmeasured is None else ~truth.unmeasured[:, block]
        counts = [
            np.asarray(x.sum(0)).ravel() for x in (by_feature[1][:, block], kind.to_counts(predicted, truth.log_sizes))
        ]
        parts.append((*_errors(predicted, dense(by_feature[0][:, block]), seen), *counts))
    *errors, observed, expected = (
        torch.as_tensor(np.concatenate(x, -1), dtype=torch.float32) for x in zip(*parts, strict=True)
    )
    if not kind.is_counts:
        return Trust(*errors), torch.ones_like(observed)
    # A feature with few counts takes the factor of all features together.
    overall = (observed.sum() + 1) / (expected.sum() + 1)
    return Trust(*errors), overall * ((observed + 10) / (overall * expected + 10)).clamp(*COUNT_FACTOR_RANGE)


def _errors(predicted: np.ndarray, true: np.ndarray, seen: np.ndarray | None) -> tuple[np.ndarray, ...]:
    n_seen = np.full(true.shape[1], len(true)) if seen is None else seen.sum(0)

    def mean(values: np.ndarray) -> np.ndarray:
        return (values if seen is None else values * seen).sum(0) / n_seen

    with np.errstate(invalid="ignore", divide="ignore"):
        a, b = (x - mean(x).astype(np.float32) for x in (predicted, true))
        spread = np.sqrt(mean(b * b))
        correlation = mean(a * b) / (np.sqrt(mean(a * a)) * spread)
        residuals = true - predicted
        rmse = np.sqrt(mean(residuals * residuals))
    ranked = np.sort((residuals if seen is None else np.where(seen, residuals, np.nan)).T)
    # Split conformal ranks: between these two order statistics lies a new value with that probability.
    outside = np.rint(np.outer((1 - np.array(INTERVALS)) / 2, n_seen + 1) - 1).clip(0).astype(int)
    features = np.arange(len(ranked))
    bounds = np.stack([ranked[features, outside], ranked[features, n_seen - 1 - outside]], 1)
    return np.where(np.isfinite(correlation), correlation, np.nan), rmse, spread, bounds
