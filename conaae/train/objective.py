"""Apply the loss terms to one minibatch, for any number of modalities."""

from collections.abc import Callable, Iterator
from itertools import combinations, permutations

import torch
from torch import Tensor
from torch.func import functional_call

from conaae.core.neighbours import nearest
from conaae.train import losses
from conaae.train.config import PAIR_TERMS, Config
from conaae.train.minibatches import Cells, Minibatches
from conaae.train.networks import Autoencoders

NEIGHBOURS = 10
_ALL = slice(None)


def active_terms(config: Config, minibatches: Minibatches) -> list[str]:
    """The weighted terms that the data supports."""
    missing = set() if minibatches.meetings else set(PAIR_TERMS)
    if not any(cells.has_labels for cells in minibatches.cells):
        missing |= {"triplet", "classifier"}
    return [term for term in config.weights if term not in missing]


class Neighbourhood:
    """Each cell's neighbours, found once, and the latent rows they last had, so that a step encodes no extra cell."""

    def __init__(self, cells: Cells, n_latent: int) -> None:
        self.rows = nearest(cells.scores, cells.scores, NEIGHBOURS + 1)[1][:, 1:]
        own = torch.arange(len(self.rows), device=self.rows.device)
        gaps = [
            (cells.inputs[part][:, None] - cells.inputs[self.rows[part].ravel()].unflatten(0, (len(part), -1)))
            .square()
            .mean(2)
            for part in own.split(64)
        ]
        self.distances = torch.cat(gaps).sqrt()
        self.latent = cells.scores.new_zeros(len(own), n_latent)
        self.rows = torch.where(cells.held_out[self.rows], own[:, None], self.rows)
        self.distances *= self.rows != own[:, None]


class Step:
    """One minibatch's latent rows. Each term is a method that yields its parts, which are averaged."""

    def __init__(
        self,
        network: Autoencoders,
        config: Config,
        minibatches: Minibatches,
        rows: list[Tensor],
        noise: float,
        neighbourhoods: list[Neighbourhood],
    ) -> None:
        self._network, self._config, self._minibatches = network, config, minibatches
        self._rows, self._neighbourhoods, self._few = rows, neighbourhoods, slice(config.costly_rows)
        self._inputs = [cells.inputs[own] for cells, own in zip(minibatches.cells, rows, strict=True)]
        noisy = [cells.with_noise(x, noise) for cells, x in zip(minibatches.cells, self._inputs, strict=True)]
        self._latent = [network.encode(modality, x) for modality, x in enumerate(noisy)]
        self._decodings: dict[tuple[int, int], Tensor] = {}

    def term(self, name: str) -> Tensor:
        """The value of a term in `TERMS`, or of the discriminators' own loss."""
        parts: Callable[[], Iterator[Tensor]] = getattr(self, f"_{name}")
        return torch.stack(list(parts())).mean()

    def _decoded(self, source: int, target: int) -> Tensor:
        if (source, target) not in self._decodings:
            self._decodings[source, target] = self._network.decode(target, self._latent[source])
        return self._decodings[source, target]

    def _paired(self) -> Iterator[tuple[int, slice, int, slice]]:
        for meeting in self._minibatches.meetings:
            yield meeting.modalities[0], meeting.rows[0], meeting.modalities[1], meeting.rows[1]

    def _rivals(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Rows whose distributions should match. Where there are pairs, only theirs: the rest may rightly differ."""
        everything = [(a, _ALL, b, _ALL) for a, b in combinations(range(len(self._latent)), 2)]
        for a, ours, b, theirs in list(self._paired()) or everything:
            scale = self._network.latent_scale
            yield f"{a}-{b}", self._latent[a][ours][self._few] * scale, self._latent[b][theirs][self._few] * scale

    def _labelled(self, rows: slice) -> tuple[Tensor, Tensor]:
        sides = zip(self._minibatches.cells, self._rows, self._latent, strict=True)
        known = [(latent[rows], cells.labels[own[rows]]) for cells, own, latent in sides if cells.has_labels]
        return torch.cat([latent for latent, _ in known]), torch.cat([labels for _, labels in known])

    def _reconstruction(self) -> Iterator[Tensor]:
        for modality, inputs in enumerate(self._inputs):
            yield losses.mean_square(self._decoded(modality, modality)[:, :-1], inputs)

    def _cross_prediction(self) -> Iterator[Tensor]:
        for a, ours, b, theirs in self._paired():
            yield losses.mean_square(self._decoded(a, b)[ours, :-1], self._inputs[b][theirs])
            yield losses.mean_square(self._decoded(b, a)[theirs, :-1], self._inputs[a][ours])

    def _scale(self) -> Iterator[Tensor]:
        for modality, (cells, rows) in enumerate(zip(self._minibatches.cells, self._rows, strict=True)):
            yield losses.mean_square(self._decoded(modality, modality)[:, -1], cells.sizes[rows])

    def _alignment(self) -> Iterator[Tensor]:
        for a, ours, b, theirs in self._paired():
            yield losses.mean_square(self._latent[a][ours], self._latent[b][theirs]) * self._network.latent_scale**2

    def _contrast(self) -> Iterator[Tensor]:
        apart = self._minibatches.apart_rows
        for a, ours, b, theirs in self._paired():
            sides = [
                torch.cat([self._latent[m][rows], self._latent[m][apart[m]]]) for m, rows in ((a, ours), (b, theirs))
            ]
            yield losses.contrast(sides[0], sides[1], ours.stop - ours.start, self._config.temperature)

    def _cycle(self) -> Iterator[Tensor]:
        for source, via in permutations(range(len(self._latent)), 2):
            returned = self._network.encode(via, self._decoded(source, via)[self._few, :-1])
            yield losses.mean_square(returned, self._latent[source][self._few]) * self._network.latent_scale**2

    def _adversarial(self) -> Iterator[Tensor]:
        for key, a, b in self._rivals():
            discriminator = self._network.discriminators[key]
            frozen = {name: weight.detach() for name, weight in discriminator.named_parameters()}
            verdicts = functional_call(discriminator, frozen, torch.cat([a, b]))
            yield losses.least_squares_adversary(verdicts[len(a) :], verdicts[: len(a)])

    def _discriminator(self) -> Iterator[Tensor]:
        for key, a, b in self._rivals():
            verdicts = self._network.discriminators[key](torch.cat([a, b]).detach())
            yield losses.least_squares_adversary(verdicts[: len(a)], verdicts[len(a) :])

    def _mmd(self) -> Iterator[Tensor]:
        for _, a, b in self._rivals():
            yield losses.mmd(a, b)

    def _triplet(self) -> Iterator[Tensor]:
        yield losses.triplet(*self._labelled(self._few), self._config.margin)

    def _classifier(self) -> Iterator[Tensor]:
        latent, labels = self._labelled(_ALL)
        yield losses.classification(self._network.classifier(latent * self._network.latent_scale), labels)

    def _distance(self) -> Iterator[Tensor]:
        for inputs, latent in zip(self._inputs, self._latent, strict=True):
            yield losses.distance_gap(inputs[self._few], latent[self._few] * self._network.latent_scale)

    def _neighbour(self) -> Iterator[Tensor]:
        for around, rows, latent in zip(self._neighbourhoods, self._rows, self._latent, strict=True):
            scaled = latent * self._network.latent_scale
            around.latent[rows] = scaled.detach()
            yield losses.neighbour_gap(around.distances[rows], scaled, around.latent[around.rows[rows]])
