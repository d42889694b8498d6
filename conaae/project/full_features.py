"""What a published model reads in place of scores."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from conaae.core.chunks import Chunk, to_array, to_tensor
from conaae.kinds import KINDS
from conaae.project.projection import Projection


class _SparseRows:
    """A CSR matrix on the device. Picking rows takes the same shapes whichever they are, as a CUDA graph needs."""

    def __init__(self, matrix: sp.csr_matrix, device: torch.device) -> None:
        self.shape: tuple[int, int] = matrix.shape
        self._bounds, self._columns, self._values = (
            torch.as_tensor(part, device=device) for part in (matrix.indptr, matrix.indices, matrix.data)
        )
        self._steps = torch.arange(np.diff(matrix.indptr).max(), device=device)

    def __getitem__(self, rows: Tensor) -> Tensor:
        places = self._bounds[rows, None] + self._steps
        inside = places < self._bounds[rows + 1, None]
        places *= inside
        picked = self._values.new_zeros(len(rows), self.shape[1])
        return picked.scatter_add_(1, self._columns[places].long(), self._values[places].where(inside, 0))


@dataclass(frozen=True)
class FullFeatures:
    """Normalised features, made dense one minibatch at a time."""

    values: Tensor | _SparseRows
    mean: Tensor
    scale: Tensor

    @classmethod
    def of(cls, values: Chunk, projection: Projection) -> FullFeatures:
        """Centred, and standardised too where features have their own units."""
        kind, device = KINDS[projection.kind], projection.mean.device
        if projection.panel is None:
            signal, mean = kind.signal(values, projection.coverage), projection.mean
        else:
            # The decoder's output is the translation, so proteins come on that scale, with their background undamped.
            typical_cell = np.expm1(to_array(projection.panel.mean))[None]
            signal, mean = kind.normalise(values), to_tensor(kind.normalise(typical_cell), device)[0]
        rows = to_tensor(signal, device) if isinstance(signal, np.ndarray) else _SparseRows(signal, device)
        return cls(rows, mean, torch.ones_like(mean) if kind.is_counts else projection.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        """Cells and features."""
        return self.values.shape

    def __getitem__(self, rows: Tensor) -> Tensor:
        return (self.values[rows] - self.mean) * self.scale
