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
    labels: np.ndarray  # class numbers, -1 for none
    batches: pd.Categorical | None

    def __len__(self) -> int:
        return len(self.cell_ids)

    def serial_numbers(self) -> np.ndarray | None:
        """The number that ends each cell's name, if the names count the cells as `7` or `cell_7` do."""
        numbers = self.names.str.extract(r"([0-9]+)$", expand=False).astype(float)
        return numbers.to_numpy() if numbers.notna().all() and numbers.is_unique else None

    def paired_rows(self, other: Sample) -> np.ndarray:
        """Two lines: the rows here and the rows there of the cells that both hold."""
        return np.stack(np.intersect1d(self.cell_ids, other.cell_ids, assume_unique=True, return_indices=True)[1:])
