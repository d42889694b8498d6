"""Ridge regression with a penalty per output, chosen by generalised cross-validation."""

import torch
from torch import Tensor

from conaae.core.chunks import Chunk, column_means, squared, to_array, to_tensor
from conaae.core.linear import TINY, eigen


class Ridge:
    """One decomposition of the inputs, for any number of outputs."""

    def __init__(self, inputs: Tensor) -> None:
        self._mean = inputs.mean(0)
        centred = inputs - self._mean
        energy, axes = eigen(centred.T @ centred)
        keep = energy > 1e-7 * energy[0] + TINY
        self._energy, self._to_basis = energy[keep], axes[:, keep] / energy[keep].sqrt()
        self._basis = centred @ self._to_basis
        self._penalties = torch.logspace(-6, 1.5, 16, device=inputs.device) * energy[0] + TINY

    def fit(self, outputs: Chunk) -> tuple[Tensor, Tensor]:
        """Slopes and intercepts. A sparse matrix of outputs stays sparse."""
        intercept, coordinates, shrinkage = self._solve(outputs)
        slopes = self._to_basis @ (coordinates * shrinkage)
        return slopes, intercept - self._mean @ slopes

    def left_out(self, outputs: Tensor) -> Tensor:
        """Each row's prediction from a fit to all other rows."""
        intercept, coordinates, shrinkage = self._solve(to_array(outputs))
        leverage = (self._basis.square() @ shrinkage + 1 / len(outputs)).clamp(max=0.99)
        return (self._basis @ (coordinates * shrinkage) + intercept - leverage * outputs) / (1 - leverage)

    def _solve(self, outputs: Chunk) -> tuple[Tensor, Tensor, Tensor]:
        n_rows, device, mean = outputs.shape[0], self._mean.device, column_means(outputs)
        total = to_tensor(n_rows * (column_means(squared(outputs.astype(float))) - mean**2).clip(0), device)
        intercept = to_tensor(mean, device)
        coordinates = to_tensor(outputs.T @ to_array(self._basis), device).T - torch.outer(
            self._basis.sum(0), intercept
        )
        options = self._energy / (self._energy + self._penalties[:, None])
        error = (total - (options * (2 - options)) @ coordinates.square()).clamp(min=0)
        # Degrees of freedom count 1.4 times: plain GCV sometimes picks a fit that interpolates.
        free = (n_rows - 1 - 1.4 * options.sum(1, keepdim=True)).clamp(min=1e-3)
        expected = ((error + 1e-6 * total + TINY) / free.square()).log()
        # One output's curve is noisy, so it is pooled with that of all outputs.
        pooled = expected[:, total > 0].mean(1, keepdim=True).nan_to_num()
        return intercept, coordinates, options[(expected + pooled).argmin(0)].T
