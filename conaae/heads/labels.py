"""Label probabilities from a latent row."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from conaae.core.linear import TINY
from conaae.core.neighbours import nearest
from conaae.core.state import State
from conaae.heads.kernels import Landmarks

LANDMARKS = 128
PRIOR_STRENGTH = 0.05
RARITY_POWER = 0.25
ITERATIONS = 40


@dataclass
class SoftmaxLabels(State):
    """A calibrated softmax over the classes that this modality's cells had or were given."""

    landmarks: Landmarks
    weights: Tensor
    bias: Tensor

    @classmethod
    def fit(cls, latent: Tensor, targets: Tensor, held_out: Tensor) -> SoftmaxLabels:
        """`targets` has a row of class shares per cell, all zero for a cell with none."""
        known = targets.sum(1) > 0
        # A class of one may have been held out of the networks, but it must still be learned.
        unseen = targets[known & ~held_out].sum(0) == 0
        held_out = held_out & known & (targets[:, unseen].sum(1) == 0)
        train = known & ~held_out
        landmarks = Landmarks.pick(latent[train], LANDMARKS, 0.25)
        features = landmarks(latent)
        mean, sizes = features[train].mean(0), targets[train].sum(0)
        weights, bias = _logistic((features[train] - mean), targets[train] * (sizes + 1) ** -RARITY_POWER)
        bias = (bias - mean @ weights).masked_fill(sizes == 0, -1e4)
        sharpness = _sharpness(features[held_out] @ weights + bias, targets[held_out])
        return cls(landmarks, weights * sharpness, bias * sharpness)

    def __call__(self, latent: Tensor) -> Tensor:
        """Cells x classes."""
        return torch.addmm(self.bias, self.landmarks(latent), self.weights).softmax(1)


@dataclass
class NearestLabels(State):
    """The label of the nearest reference cell, as the published methods transfer it."""

    latent: Tensor
    labels: Tensor
    n_classes: int

    def __call__(self, latent: Tensor) -> Tensor:
        """Cells x classes, each row all on one class."""
        return one_hot(self.labels[nearest(latent, self.latent, 1)[1][:, 0]], self.n_classes).float()


def _logistic(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Softmax regression. Whitening the features first lets L-BFGS finish in a few dozen steps."""
    n_cells = len(features)
    targets = targets / targets.sum()
    variance, axes = torch.linalg.eigh((features.T @ features / n_cells).double())
    whitener = (axes / (variance.clamp(min=0) + 20 * PRIOR_STRENGTH / n_cells + 1e-3).sqrt()).float()
    white = features @ whitener
    weights = white.new_zeros(white.shape[1], targets.shape[1], requires_grad=True)
    bias = (targets.sum(0) + TINY).log().requires_grad_()
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=ITERATIONS, history_size=8, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = cross_entropy(torch.addmm(bias, white, weights), targets, reduction="sum")
        value = value + PRIOR_STRENGTH / n_cells * (whitener @ weights).square().sum()
        value.backward()
        return value

    with torch.enable_grad():
        optimizer.step(loss)
    return whitener @ weights.detach(), bias.detach()


def _sharpness(logits: Tensor, targets: Tensor) -> float:
    """The factor on the logits that suits the held-out cells best, drawn toward 1 when they are few."""
    factors = torch.logspace(-1, 0.3, 40, device=logits.device)
    errors = torch.stack([cross_entropy(logits * factor, targets, reduction="sum") for factor in factors])
    return float(factors[(errors + 2 * factors.log().square()).argmin()])
