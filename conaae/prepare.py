"""Stages 2 and 3, run on the training cells: everything that the networks and the heads are fitted to."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from conaae.core.chunks import to_tensor
from conaae.core.linear import canonical_weights
from conaae.core.pairs import Canonical, Pairs
from conaae.couple.edges import Claim, Edge, build_edges
from conaae.project.batches import BatchCorrection
from conaae.project.full_features import FullFeatures
from conaae.project.projection import Projection
from conaae.project.sample import Sample
from conaae.project.side import Side
from conaae.train.config import Config
from conaae.train.minibatches import Cells, Minibatches
from conaae.train.networks import Autoencoders

HELD_OUT_SHARE = 0.08
MAX_HELD_OUT = 500
QUIET_COMPONENTS = 8
QUIET_AXES = 20
QUIET_RIDGE = 1.0
PRIVATE_NOISE = 1.7
FULL_NOISE_SCORES = 64


@dataclass(frozen=True)
class Prepared:
    """One modality after stages 2 and 3."""

    number: int
    side: Side
    projection: Projection
    correction: BatchCorrection
    cells: Cells
    log_sizes: Tensor


@dataclass(frozen=True)
class TrainingSet:
    """All modalities, and the edges between them."""

    modalities: dict[str, Prepared]
    edges: list[Edge]

    @property
    def device(self) -> torch.device:
        """Where the tensors are."""
        return next(iter(self.modalities.values())).cells.scores.device

    def minibatches(self, config: Config) -> Minibatches:
        """The minibatches of the cells that are not held out."""
        cells = [modality.cells for modality in self.modalities.values()]
        return Minibatches(cells, self.pairs(held_out=False) if config.uses_pairs else {}, config.batch_size)

    def pairs(self, *, held_out: bool) -> dict[tuple[int, int], Pairs]:
        """The true pairs that are held out, or else all pairs that touch no held-out cell."""
        found = {}
        for edge in self.edges:
            if edge.coupling is not None:
                a, b = (self.modalities[name] for name in edge.names)
                pairs = Pairs.even(edge.true_rows) if held_out else edge.coupling.pairs
                touched = a.cells.held_out[pairs.rows[0]] | b.cells.held_out[pairs.rows[1]]
                found[a.number, b.number] = pairs.where(touched == held_out)
        return found

    def new_network(self, n_classes: int, config: Config) -> Autoencoders:
        """Untrained networks. The default's encoders start as a linear alignment along a tree of the edges."""
        cells = [modality.cells for modality in self.modalities.values()]
        network = Autoencoders([own.inputs.shape[1] for own in cells], n_classes, config).to(self.device)
        if not config.published:
            for modality, axes in _linear_alignment(cells, self.pairs(held_out=False), config.n_latent).items():
                network.start_from(modality, axes)
        return network


def prepare(samples: dict[str, Sample], claims: list[Claim], config: Config, device: torch.device) -> TrainingSet:
    """Project, test the ties, couple, and set some cells aside."""
    sides = {name: Side(sample, device) for name, sample in samples.items()}
    edges = build_edges(sides, claims, infer=config.coupling, guided=config.guided_scores)
    held_out = _held_out(list(samples.values()), device)
    modalities = {}
    for number, (name, side) in enumerate(sides.items()):
        ends = [(edge.coupling, edge.names.index(name)) for edge in edges if edge.coupling and name in edge.names]
        guides = [guide for coupling, end in ends for guide in coupling.guides[end]]
        apart = torch.zeros_like(held_out[number])
        if ends:
            apart = torch.stack([coupling.strangeness[end] for coupling, end in ends]).amin(0) >= 1
        projection, scores = side.reduction.projection(guides), side.scores(guides)
        log_sizes = to_tensor(side.sample.feature_kind.log_size(side.completed_features), device)
        cells = Cells(
            inputs=FullFeatures.of(side.reduction.completed, projection) if config.published else scores,
            scores=scores,
            labels=side.labels,
            has_labels=bool((side.labels >= 0).any()),
            sizes=(log_sizes - log_sizes.mean()) / log_sizes.std().clamp(min=1e-6),
            held_out=held_out[number],
            noise_shape=None,
            apart=apart,
        )
        correction = side.batch_fit.correction(side.uncorrected_scores(guides))
        modalities[name] = Prepared(number, side, projection, correction, cells, log_sizes)
    data = TrainingSet(modalities, edges)
    return data if config.published else _with_shaped_noise(data)


def _with_shaped_noise(data: TrainingSet) -> TrainingSet:
    """More input noise along the directions that no partner shares: they are what an encoder would learn by heart."""
    cells = [modality.cells for modality in data.modalities.values()]
    shared = [[torch.eye(own.scores.shape[1], device=data.device)[:, :QUIET_COMPONENTS]] for own in cells]
    for both, pairs in data.pairs(held_out=False).items():
        if len(pairs):
            canonical = Canonical.fit((cells[both[0]].scores, cells[both[1]].scores), pairs, QUIET_AXES, QUIET_RIDGE)
            for number, axes in zip(both, canonical.axes, strict=True):
                shared[number].append(axes)
    modalities = {}
    for name, modality in data.modalities.items():
        basis = torch.linalg.qr(torch.cat(shared[modality.number], 1)).Q
        shape = PRIVATE_NOISE * torch.eye(len(basis), device=data.device) - (PRIVATE_NOISE - 1) * basis @ basis.T
        shape *= min(1.0, len(basis) / FULL_NOISE_SCORES)  # a few scores are hard to learn by heart
        modalities[name] = replace(modality, cells=replace(modality.cells, noise_shape=shape))
    return TrainingSet(modalities, data.edges)


def _held_out(samples: list[Sample], device: torch.device) -> list[Tensor]:
    """The same share of each combination of modalities. A paired cell is held out of all that hold it."""
    pattern = np.zeros(max(int(sample.cell_ids.max()) for sample in samples) + 1, int)
    for number, sample in enumerate(samples):
        pattern[sample.cell_ids] += 1 << number
    chosen = np.zeros(len(pattern), bool)
    for members in (np.flatnonzero(pattern == value) for value in np.unique(pattern)):
        chosen[
            members[torch.randperm(len(members))[: min(MAX_HELD_OUT, round(HELD_OUT_SHARE * len(members)))].numpy()]
        ] = True
    return [torch.as_tensor(chosen[sample.cell_ids], device=device) for sample in samples]


def _linear_alignment(cells: list[Cells], pairs: dict[tuple[int, int], Pairs], rank: int) -> dict[int, Tensor]:
    """CCA of the first edge; each further modality is regressed onto a neighbour that is already placed."""
    axes: dict[int, Tensor] = {}
    for (a, b), both in [item for item in pairs.items() if len(item[1])] * len(cells):
        if not axes:
            canonical = Canonical.fit((cells[a].scores, cells[b].scores), both, rank, 0.3)
            weights = canonical_weights(canonical.correlation)
            axes = {
                m: x * (2 * weights / weights.norm().clamp(min=1e-6))
                for m, x in zip((a, b), canonical.axes, strict=True)
            }
        elif (a in axes) != (b in axes):
            new, old, side = (b, a, 1) if a in axes else (a, b, 0)
            scores, mass = cells[new].scores, both.mass(side, len(cells[new].scores)) / both.weights.sum()
            targets = both.partner_mean(side, len(scores), cells[old].scores @ axes[old])
            gram = (scores.T * mass) @ scores + 0.3 * torch.eye(scores.shape[1], device=scores.device)
            axes[new] = torch.linalg.solve(gram, (scores.T * mass) @ targets)
    return axes
