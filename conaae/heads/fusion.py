"""How much a modality tells about one cell, for the fused row of a paired cell.

A latent row is worth more if the decoders recover more of everything measured in that cell from it, and if the cell's
own values bear it out, which those of a noisy cell do not. Both are known for paired training cells, and a gate learns
to predict them from the one modality.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conaae.core.linear import TINY
from conaae.core.neighbours import some_rows
from conaae.core.state import State
from conaae.prepare import Prepared, TrainingSet
from conaae.train.networks import Autoencoders

MAX_PAIRS = 2000
LEADING_SCORES = 8
LARGEST_LOGIT = 3.0


@dataclass
class Gate(State):
    """A cell's weight, relative to the same cell's other modalities."""

    slope: Tensor
    bias: float

    def __call__(self, scores: Tensor, latent: Tensor) -> Tensor:
        """One positive weight per cell."""
        return (_clues(scores, latent) @ self.slope + self.bias).clamp(-LARGEST_LOGIT, LARGEST_LOGIT).exp()


def fit_gates(data: TrainingSet, network: Autoencoders, latent: dict[str, Tensor]) -> dict[str, Gate]:
    """A gate per modality; it is even where a modality has no pairs."""
    clues = {name: [_clues(modality.cells.scores[:0], latent[name][:0])] for name, modality in data.modalities.items()}
    advantages = {name: [latent[name][:0, 0]] for name in data.modalities}
    for edge in (edge for edge in data.edges if edge.true_rows.shape[1]):
        rows = edge.true_rows[:, some_rows(edge.true_rows.shape[1], MAX_PAIRS, edge.true_rows.device)]
        both = [(data.modalities[name], own) for name, own in zip(edge.names, rows, strict=True)]
        sources = [latent[name][own] for name, own in zip(edge.names, rows, strict=True)]
        errors = torch.stack([_errors(network, sources, *target) for target in both]).sum(0).add(1e-6).log()
        for side, (name, (modality, own)) in enumerate(zip(edge.names, both, strict=True)):
            clues[name].append(_clues(modality.cells.scores[own], latent[name][own]))
            decoded = normalize(network.decode(modality.number, sources[side])[:, :-1])
            support = (decoded * modality.cells.inputs[own]).sum(1).square().add(1).log()
            advantages[name].append(errors[1 - side] - errors[side] + support - support.mean())
    return {name: _regress(torch.cat(clues[name]), torch.cat(advantages[name])) for name in clues}


def _errors(network: Autoencoders, sources: list[Tensor], target: Prepared, rows: Tensor) -> Tensor:
    """Sources x cells. A column counts by the share of it that both sources recover, so that noise does not."""
    truth = target.cells.inputs[rows]
    squares = torch.stack([(network.decode(target.number, x)[:, :-1] - truth).square() for x in sources])
    return squares @ (1 - squares.mean(1).amax(0) / truth.square().mean(0).clamp(min=TINY)).clamp(min=0)


def _clues(scores: Tensor, latent: Tensor) -> Tensor:
    """Where the cell lies, and how much of it is structure rather than noise."""
    energies = [part.square().sum(1, keepdim=True).add(0.1).log() for part in (scores[:, :LEADING_SCORES], scores)]
    return torch.cat([latent, *energies], 1)


def _regress(clues: Tensor, values: Tensor) -> Gate:
    if not len(clues):
        return Gate(clues.new_zeros(clues.shape[1]), 0.0)
    centred = clues - clues.mean(0)
    gram = centred.T @ centred + 5 * torch.eye(clues.shape[1], device=clues.device)
    slope = torch.linalg.solve(gram, centred.T @ values)
    return Gate(slope, float(values.mean() - clues.mean(0) @ slope))
