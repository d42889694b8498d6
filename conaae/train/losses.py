"""The loss terms, each a pure function of tensors.

Every one is 0 for a minibatch that is too small to define it, and none branches on a tensor's values, which would make
a GPU wait for the host.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from conaae.core.neighbours import squared_distances

MMD_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)
_FAR = 1e9
_SMALL = 1e-8


def mean_square(prediction: Tensor, truth: Tensor) -> Tensor:
    """Reconstruction, cross-prediction, alignment, cycle and scale: the mean squared difference."""
    return F.mse_loss(prediction, truth) if prediction.numel() else prediction.sum()


def contrast(a: Tensor, b: Tensor, n_pairs: int, temperature: float) -> Tensor:
    """InfoNCE both ways. The first `n_pairs` rows go together; later rows serve as negatives only."""
    if not n_pairs:
        return a[:0].sum()
    logits = squared_distances(a, b) / (-2 * temperature)
    partners = torch.arange(n_pairs, device=a.device)
    return (F.cross_entropy(logits[:n_pairs], partners) + F.cross_entropy(logits[:, :n_pairs].T, partners)) / 2


def least_squares_adversary(first: Tensor, second: Tensor) -> Tensor:
    """How far a discriminator's outputs are from 1 on `first` and 0 on `second`. Swapped, it is the encoders' loss."""
    return (mean_square(first, torch.ones_like(first)) + mean_square(second, torch.zeros_like(second))) / 2


def triplet(latent: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Each labelled cell's farthest fellow must be nearer than its nearest stranger, by the margin."""
    if len(latent) < 2:
        return latent[:0].sum()
    distances = _distances(latent)
    both_known = (labels[:, None] >= 0) & (labels >= 0)
    alike = labels[:, None] == labels
    fellows = both_known & alike & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    strangers = both_known & ~alike
    excess = (distances * fellows).amax(1) - distances.masked_fill(~strangers, _FAR).amin(1) + margin
    return _masked_mean(excess.relu(), fellows.any(1) & strangers.any(1))


def classification(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over the labelled cells."""
    return F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum") / (labels >= 0).sum().clamp(min=1)


def mmd(a: Tensor, b: Tensor) -> Tensor:
    """Squared maximum mean discrepancy, with RBF kernels at five multiples of the mean squared distance."""
    if not (len(a) and len(b)):
        return a[:0].sum()
    both = torch.cat([a, b])
    distances = squared_distances(both, both)
    scaled = distances / (distances.detach().sum() / (len(both) * (len(both) - 1)) + _SMALL)
    kernel = torch.stack([(-scaled / bandwidth).exp() for bandwidth in MMD_BANDWIDTHS]).sum(0)
    signs = torch.cat([a.new_full((len(a),), 1 / len(a)), b.new_full((len(b),), -1 / len(b))])
    return signs @ kernel @ signs


def distance_gap(inputs: Tensor, latent: Tensor) -> Tensor:
    """The mean gap between cell-to-cell distances in the input and in the latent, each per dimension."""
    if len(latent) < 2:
        return latent[:0].sum()
    gaps = (_distances(inputs) / inputs.shape[1] ** 0.5 - _distances(latent) / latent.shape[1] ** 0.5).abs()
    return gaps.triu(1).sum() / (len(latent) * (len(latent) - 1) / 2)


def neighbour_gap(input_distances: Tensor, latent: Tensor, neighbours: Tensor) -> Tensor:
    """As `distance_gap`, to each cell's neighbours only: cells x k distances, and cells x k x latent positions."""
    if not input_distances.numel():
        return latent[:0].sum()
    return (input_distances - ((latent[:, None] - neighbours).square().mean(2) + _SMALL).sqrt()).abs().mean()


def _distances(rows: Tensor) -> Tensor:
    return (squared_distances(rows, rows) + _SMALL).sqrt()


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
