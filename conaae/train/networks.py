"""An encoder and a decoder per modality, a discriminator per two modalities, and a classifier."""

from itertools import combinations, pairwise
from typing import cast

import torch
from scvi.module.base import BaseModuleClass
from torch import Tensor, nn
from torch.nn.functional import normalize

from conaae.train.config import Config


class Perceptron(nn.Module):
    """Hidden layers and a linear output. The default adds a linear path; published models use batch norm."""

    def __init__(self, widths: list[int], published: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in pairwise(widths[:-1]):
            layers += [
                nn.Linear(before, after),
                *([nn.BatchNorm1d(after), nn.LeakyReLU(0.1)] if published else [nn.GELU()]),
            ]
        self.hidden = nn.Sequential(*layers)
        self.output = nn.Linear(widths[-2], widths[-1])
        self.shortcut = None if published else nn.Linear(widths[0], widths[-1], bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """The output rows."""
        outputs = self.output(self.hidden(inputs))
        return outputs if self.shortcut is None else outputs + self.shortcut(inputs)


class Autoencoders(BaseModuleClass):
    """All trainable weights. Modalities go by their number."""

    def __init__(self, widths: list[int], n_classes: int, config: Config) -> None:
        super().__init__()
        self.on_sphere = config.on_sphere
        # Rows of unit length are scaled up to unit entries before any layer reads them.
        self.latent_scale = config.n_latent**0.5 if self.on_sphere else 1.0
        hidden = [[size or width for size in config.hidden] for width in widths]
        self.encoders = nn.ModuleList(
            Perceptron([width, *sizes, config.n_latent], config.published)
            for width, sizes in zip(widths, hidden, strict=True)
        )
        self.decoders = nn.ModuleList(
            Perceptron([config.n_latent, *(config.decoder_hidden or sizes[::-1]), width + 1], config.published)
            for width, sizes in zip(widths, hidden, strict=True)
        )
        self.classifier = nn.Linear(config.n_latent, max(1, n_classes))
        self.discriminators = nn.ModuleDict(
            {f"{a}-{b}": _discriminator(config.n_latent) for a, b in combinations(range(len(widths)), 2)}
        )

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.classifier.weight.device

    def encode(self, modality: int, inputs: Tensor) -> Tensor:
        """Latent rows."""
        latent = self.encoders[modality](inputs)
        return normalize(latent) if self.on_sphere else latent

    def decode(self, modality: int, latent: Tensor) -> Tensor:
        """The modality's inputs, and in one more column its standardised log scale factor."""
        return self.decoders[modality](latent * self.latent_scale)

    def decoder(self, modality: int) -> Perceptron:
        """One modality's decoder."""
        return cast(Perceptron, self.decoders[modality])

    @torch.no_grad()
    def start_from(self, modality: int, axes: Tensor) -> None:
        """Make an encoder nearly the linear map `axes`, so that few steps are needed."""
        encoder = cast(Perceptron, self.encoders[modality])
        assert encoder.shortcut is not None
        encoder.shortcut.weight.mul_(0.1)[: axes.shape[1]] = axes.T
        encoder.output.weight.mul_(0.1)
        encoder.output.bias.zero_()


def _discriminator(n_latent: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_latent, 50), nn.LeakyReLU(0.1), nn.Linear(50, 100), nn.LeakyReLU(0.1), nn.Linear(100, 1)
    )
