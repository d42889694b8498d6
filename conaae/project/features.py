"""A weighted, centred matrix on the device that stays sparse."""

import numpy as np
import torch
from torch import Tensor

from conaae.core.chunks import Chunk, column_means, squared, to_tensor
from conaae.kinds import Kind


class FeatureMatrix:
    """`(signal - mean) * weights`, known only through its products with thin matrices."""

    def __init__(self, signal: Chunk, kind: Kind, device: torch.device) -> None:
        mean = column_means(signal)
        self.mean = to_tensor(mean, device)
        # A dense matrix is centred now: values far from zero would lose their digits in float32 products.
        is_dense = isinstance(signal, np.ndarray)
        signal = signal - mean.astype(np.float32) if is_dense else signal
        left_over, squares = column_means(signal), squared(signal)
        variance = (column_means(squares) - left_over**2).clip(0)
        varies = variance > 1e-12 * mean**2
        weights = np.zeros(len(mean))
        weights[varies] = (variance[varies] + kind.weight_floor * variance.mean()) ** -kind.weight_power
        self.shape: tuple[int, int] = signal.shape
        self.weights, self.deviation = to_tensor(weights, device), to_tensor(np.sqrt(variance), device)
        self._left_over = to_tensor(left_over, device)
        self._rows = to_tensor(signal, device)
        self._columns = self._rows.T if isinstance(signal, np.ndarray) else to_tensor(signal.T.tocsr(), device)
        centre = (left_over * weights**2).astype(np.float32)
        lengths = squares @ (weights**2).astype(np.float32) - 2 * (signal @ centre) + left_over @ centre
        self.squared_lengths = to_tensor(lengths, device)

    def times(self, loadings: Tensor) -> Tensor:
        """Cells by k, from features by k."""
        weighted = (loadings * self.weights[:, None]).contiguous()
        return self._rows @ weighted - self._left_over @ weighted

    def transposed_times(self, scores: Tensor) -> Tensor:
        """Features by k, from cells by k."""
        product = self._columns @ scores.contiguous()
        return product.addr_(self._left_over, scores.sum(0), alpha=-1).mul_(self.weights[:, None])
