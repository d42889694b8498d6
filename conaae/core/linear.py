"""Whitening, ridge CCA and weighted means."""

import torch
from torch import Tensor

TINY = 1e-12


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean row."""
    return weights @ values / weights.sum().clamp(min=TINY)


def sum_by(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """The sum of the rows in each group."""
    return values.new_zeros(n_groups, *values.shape[1:]).index_add_(0, groups, values)


def eigen(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues, largest first and never negative, and their vectors. Double precision always converges."""
    values, vectors = torch.linalg.eigh(symmetric.double())
    return values.flip(0).clamp(min=0).to(symmetric.dtype), vectors.flip(1).to(symmetric.dtype)


def whitener(centred: Tensor, weights: Tensor, ridge: float) -> Tensor:
    """The matrix that gives `centred` unit covariance, up to the ridge."""
    values, vectors = eigen((centred.T * weights) @ centred / weights.sum().clamp(min=TINY))
    return vectors / (values + ridge).sqrt()


def shared_axes(cross: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """The leading left vectors, right vectors and singular values of a cross-covariance."""
    left, strength, right = (part.to(cross.dtype) for part in torch.linalg.svd(cross.double(), full_matrices=False))
    return left[:, :rank], right[:rank].T, strength[:rank]


def canonical_weights(correlation: Tensor) -> Tensor:
    """The scale at which distance along canonical axes is a log-likelihood ratio."""
    return correlation / (1.001 - correlation.square()).clamp(min=1e-3).sqrt()
