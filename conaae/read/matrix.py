"""A user's matrix, in memory, on disk or in dask, read as row chunks in the model's feature order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata.abc import CSCDataset, CSRDataset

from conaae.core.chunks import Chunk
from conaae.kinds import Kind

SPARSE_CHUNK_ROWS = 4096
DENSE_CHUNK_VALUES = 2**23


@dataclass(frozen=True)
class Layout:
    """Turns rows as the user stored them into a chunk. It never writes to its input."""

    kind: Kind
    n_features: int
    positions: np.ndarray  # for each stored column, its place in the chunk, or -1 to drop it

    @property
    def absent(self) -> np.ndarray:
        """A mask of the model's features that the matrix lacks."""
        mask = np.ones(self.n_features, bool)
        mask[self.positions[self.positions >= 0]] = False
        return mask

    def arrange(self, stored: Any, unmeasured: np.ndarray | None) -> Chunk:
        """Absent features are zero, or NaN where a panel can be completed."""
        kept = np.flatnonzero(self.positions >= 0)
        if len(kept) < len(self.positions):
            stored = (sp.csr_matrix(stored) if sp.issparse(stored) else stored)[:, kept]
        if self.kind.is_sparse(self.n_features):
            return self._sparse(stored, self.positions[kept])
        chunk = np.full((stored.shape[0], self.n_features), np.nan if self.kind.has_panels else 0, np.float32)
        chunk[:, self.positions[kept]] = stored.toarray() if sp.issparse(stored) else stored
        if unmeasured is not None:
            chunk[unmeasured] = np.nan
        return chunk

    def _sparse(self, stored: Any, positions: np.ndarray) -> sp.csr_matrix:
        rows = sp.csr_matrix(stored if sp.issparse(stored) else np.asarray(stored, np.float32), dtype=np.float32)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        indices = positions.astype(np.int32).take(rows.indices)
        return sp.csr_matrix((rows.data, indices, rows.indptr), (rows.shape[0], self.n_features))


@dataclass(frozen=True)
class Matrix:
    """Cells by features. `where` names it in errors."""

    source: Any
    where: str
    cells: pd.Index
    layout: Layout
    # Per batch, the features to hide, and each cell's batch.
    hidden: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def open(cls, source: Any, where: str, cells: pd.Index, layout: Layout) -> Matrix:
        """Check that rows can be read from `source`."""
        if isinstance(source, CSCDataset):
            raise ValueError(
                f"{where} is stored on disk by column (CSC), so its rows cannot be streamed. "
                "Load it into memory, or save it again after `.tocsr()`."
            )
        if isinstance(source, pd.DataFrame):
            source = source.to_numpy()
        if sp.issparse(source):
            source = source.tocsr()
        if np.dtype(source.dtype).kind not in "biuf" or len(source.shape) != 2:
            raise ValueError(f"{where} must be a table of numbers, but it holds {source.dtype}. Convert it to floats.")
        return cls(source, where, cells, layout)

    def read_as(self, kind: Kind) -> Matrix:
        """The same values, taken for another kind."""
        return replace(self, layout=replace(self.layout, kind=kind), hidden=None)

    def slices(self) -> list[slice]:
        """The rows of each chunk."""
        stored = getattr(self.source, "_meta", self.source)  # a dask array tells its blocks' type there
        rows = SPARSE_CHUNK_ROWS
        if not (sp.issparse(stored) or isinstance(stored, CSRDataset)):
            rows = min(rows, max(1, DENSE_CHUNK_VALUES // self.source.shape[1]))
        n_cells = len(self.cells)
        return [slice(start, min(start + rows, n_cells)) for start in range(0, n_cells, rows)]

    def unmeasured(self, rows: slice) -> np.ndarray | None:
        """A mask of the values in those rows that the user declared unmeasured."""
        return None if self.hidden is None else self.hidden[0][self.hidden[1][rows]]
