"""Radial features around landmark cells."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conaae.core.linear import TINY
from conaae.core.neighbours import some, squared_distances
from conaae.core.state import State

LINEAR_SHARE = 0.1


@dataclass
class Landmarks(State):
    """A Gaussian kernel to some training cells."""

    points: Tensor
    width: float
    focus: Tensor  # per column, its weight in the kernel

    @classmethod
    def pick(cls, values: Tensor, at_most: int, relative_width: float, focus: Tensor | None = None) -> Landmarks:
        """Random rows; the kernel's width is a multiple of their mean squared distance."""
        points, focus = some(values, at_most), torch.ones_like(values[0]) if focus is None else focus
        spread = float(squared_distances(points * focus, points * focus).mean())
        return cls(points, relative_width * spread + TINY, focus)

    def __call__(self, values: Tensor) -> Tensor:
        """The values themselves, then their kernel to each landmark."""
        distances = squared_distances(values * self.focus, self.points * self.focus)
        return torch.cat([values, distances.div_(-self.width).clamp_(min=-30).exp_()], 1)

    def whitener(self) -> Tensor:
        """The map after which plain ridge regression on these features is kernel ridge regression (Nyström)."""
        n_values = self.points.shape[1]
        kernel = self(self.points)[:, n_values:].double()
        identity = torch.eye(len(kernel), dtype=kernel.dtype, device=kernel.device)
        inverse = torch.linalg.solve_triangular(torch.linalg.cholesky(kernel + 1e-3 * identity), identity, upper=False)
        return torch.block_diag(
            torch.eye(n_values, device=kernel.device) * (LINEAR_SHARE / self.width) ** 0.5, inverse.T.float()
        )
