"""The arrays that the numerical stages start from. From here on nothing knows of MuData."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conaae.core.chunks import Chunk
from conaae.kinds import Kind


@dataclass(frozen=True)
class Sample:
    """One modality's training cells."""

    kind: Kind
    values: Chunk  # what is projected
    feature_kind: Kind
    feature_values: Chunk  # what links join and translations predict; `values` itself unless `use_rep` is set
    names: pd.Index
    cell_ids: np.ndarray  # equal in two modalities for a paired cell
    numbered_rows: np.ndarray | None  # the cells' stored rows, if their names are only numbers
    labels: np.ndarray  # class numbers, -1 for none
    batches: pd.Categorical | None

    def __len__(self) -> int:
        return len(self.cell_ids)

    def paired_rows(self, other: "Sample") -> np.ndarray:
        """Two lines: the rows here and the rows there of the cells that both hold."""
        return np.stack(np.intersect1d(self.cell_ids, other.cell_ids, assume_unique=True, return_indices=True)[1:])
