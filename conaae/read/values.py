"""Checks on every value of a matrix, made from a few numbers per cell."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conaae.core.chunks import Chunk, row_sums, with_values
from conaae.core.messages import examples
from conaae.read.matrix import Matrix
from conaae.read.passes import map_chunks

LARGEST_VALUE = 1e15  # its square still fits a float32
LARGEST_LOG_VALUE = 20.0
FRACTIONAL_SHARE = 0.8
FRACTIONAL_CELLS = 0.01


class NotCountsError(ValueError):
    """Finite values that are not the counts which their kind needs."""


@dataclass
class CellFacts:
    """Per cell: enough to check its values, and to tell whether it was measured."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray
    fractional: np.ndarray
    gaps: np.ndarray  # packed bits: which of a panel's values are NaN

    @classmethod
    def of(cls, chunk: Chunk, has_panels: bool) -> CellFacts:
        """Summarise one chunk."""
        gaps = np.zeros((chunk.shape[0], 0), np.uint8)
        if has_panels:
            gaps = np.packbits(np.isnan(chunk), axis=1)
            chunk = np.where(np.isnan(chunk), np.float32(0), chunk)
        with np.errstate(invalid="ignore", over="ignore"):
            return cls(*_extremes(chunk), row_sums(chunk), _mostly_fractional(chunk), gaps)

    @classmethod
    def join(cls, parts: list[CellFacts]) -> CellFacts:
        """The facts of consecutive chunks."""
        return cls(*(np.concatenate(field) for field in zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def present(self) -> np.ndarray:
        """A cell whose values are all zero was not measured."""
        return (self.low != 0) | (self.high != 0)

    @property
    def finite(self) -> np.ndarray:
        """Whether the cell's values can be computed with."""
        return (self.low > -LARGEST_VALUE) & (self.high < LARGEST_VALUE)


def inspect(matrix: Matrix, batches: pd.Categorical | None) -> CellFacts:
    """Read the whole matrix and check it."""
    has_panels = matrix.layout.kind.has_panels
    parts = map_chunks(lambda chunk, _: CellFacts.of(chunk, has_panels), matrix, "Checking")
    facts = CellFacts.join([part for _, part in parts])
    check(facts, matrix, batches)
    return facts


def check(facts: CellFacts, matrix: Matrix, batches: pd.Categorical | None) -> None:
    """Raise an error that names the matrix, the first cells at fault, and the cure."""
    if not facts.finite.all():
        raise ValueError(
            f"{matrix.where} has NaN or infinite values in {_cells(matrix, ~facts.finite)}. "
            "Remove those cells or features, or fill in the values."
        )
    if matrix.layout.kind.has_panels:
        _check_gaps(facts, matrix, batches)
    if matrix.layout.kind.is_counts and (fault := _not_counts(facts, matrix)):
        raise NotCountsError(
            f"{matrix.where} must hold raw {matrix.layout.kind.name} counts, but {fault}. Point `layers=` at the "
            "counts; or, for values that are already normalised, set the modality to 'continuous' in `kinds=`; or "
            "give your own reduction in `use_rep=`. A query must hold the same kind of values as the training data."
        )


def _not_counts(facts: CellFacts, matrix: Matrix) -> str | None:
    if (facts.low < 0).any():
        return f"it has negative values in {_cells(matrix, facts.low < 0)}"
    if facts.fractional.mean() < FRACTIONAL_CELLS:
        return None
    totals = facts.total[facts.fractional]
    if facts.high[facts.fractional].max() < LARGEST_LOG_VALUE:
        return f"it looks log-normalised: small fractions fill {_cells(matrix, facts.fractional)}"
    if len(totals) > 2 and totals.std() < 1e-3 * totals.mean():
        return f"it looks normalised: every cell sums to {totals.mean():.6g}"
    return None


def _check_gaps(facts: CellFacts, matrix: Matrix, batches: pd.Categorical | None) -> None:
    if not facts.gaps.any():
        return
    codes = np.zeros(len(facts.gaps), int) if batches is None else batches.codes
    stray = np.zeros(len(codes), bool)
    for code in np.unique(codes[facts.present]):
        rows = (codes == code) & facts.present
        stray[rows] = (facts.gaps[rows] != np.bitwise_and.reduce(facts.gaps[rows])).any(1)
    if stray.any():
        raise ValueError(
            f"{matrix.where} has NaN in {_cells(matrix, stray)}. NaN marks a protein as unmeasured only when it fills "
            "a whole batch: name the batches in `batch_key=`, or remove those cells."
        )


def _cells(matrix: Matrix, mask: np.ndarray) -> str:
    return f"{mask.sum():,} of {len(mask):,} cells ({examples(matrix.cells[mask], 3)})"


def _extremes(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(chunk, np.ndarray):
        return chunk.min(1), chunk.max(1)
    low, high = np.zeros((2, chunk.shape[0]), np.float32)
    filled = np.diff(chunk.indptr) > 0
    starts = chunk.indptr[:-1][filled]
    low[filled], high[filled] = np.minimum.reduceat(chunk.data, starts), np.maximum.reduceat(chunk.data, starts)
    return low, high


def _mostly_fractional(chunk: Chunk) -> np.ndarray:
    # Quantifiers that share out ambiguous reads still leave many whole numbers; normalisation leaves almost none.
    values = chunk if isinstance(chunk, np.ndarray) else chunk.data
    is_fraction = values != np.rint(values)
    if not is_fraction.any():
        return np.zeros(chunk.shape[0], bool)
    fractions, non_zeros = (
        row_sums(mask if isinstance(chunk, np.ndarray) else with_values(chunk, mask.astype(np.float32)))
        for mask in (is_fraction, values != 0)
    )
    return fractions > FRACTIONAL_SHARE * non_zeros
