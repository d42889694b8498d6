"""Radial features around landmark cells."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conaae.core.linear import TINY
from conaae.core.neighbours import some, squared_distances
from conaae.core.state import State


@dataclass
class Landmarks(State):
    """A Gaussian kernel to some training cells."""

    points: Tensor
    width: float

    @classmethod
    def pick(cls, values: Tensor, at_most: int, relative_width: float) -> "Landmarks":
        """Random rows; the kernel's width is a multiple of their mean squared distance."""
        points = some(values, at_most)
        return cls(points, relative_width * float(squared_distances(points, points).mean()) + TINY)

    def __call__(self, values: Tensor) -> Tensor:
        """The values themselves, then their kernel to each landmark."""
        return torch.cat([values, squared_distances(values, self.points).div_(-self.width).clamp_(min=-30).exp_()], 1)

    def whitener(self) -> Tensor:
        """The map after which plain ridge regression on these features is kernel ridge regression (Nyström)."""
        n_values = self.points.shape[1]
        kernel = self(self.points)[:, n_values:].double()
        identity = torch.eye(len(kernel), dtype=kernel.dtype, device=kernel.device)
        inverse = torch.linalg.solve_triangular(torch.linalg.cholesky(kernel + 1e-3 * identity), identity, upper=False)
        return torch.block_diag(torch.eye(n_values, device=kernel.device) / self.width**0.5, inverse.T.float())
