"""Carry labels along the edges, and fit each modality's label and novelty heads."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from conaae.core.graph import spread
from conaae.core.pairs import Pairs
from conaae.couple.evidence import SIGNIFICANCE, labels_p_value
from conaae.heads.labels import NearestLabels, SoftmaxLabels
from conaae.heads.novelty import Novelty
from conaae.prepare import TrainingSet

type LabelHead = SoftmaxLabels | NearestLabels


def fit_label_heads(
    data: TrainingSet, latent: dict[str, Tensor], n_classes: int, by_nearest_cell: bool
) -> dict[str, tuple[LabelHead, Novelty]]:
    """Heads for each modality that has labels, or that supported edges tie to one that has."""
    labelled = [name for name in data.modalities if _has_usable_labels(data, name)]
    labelled.sort(key=lambda name: -float((data.modalities[name].cells.labels >= 0).float().mean()))
    order = spread(labelled, [edge.names for edge in data.edges if edge.is_supported])
    targets = {name: _given(data.modalities[name].cells.labels, n_classes) for name in order}
    novelty: dict[str, Tensor] = {}
    heads: dict[str, tuple[LabelHead, Novelty]] = {}
    for name in order:
        modality = data.modalities[name]
        cells = modality.cells
        targets[name], strangeness = _from_partners(data, name, targets, novelty)
        if not targets[name].any():
            # No cell of its own is tied to a label, but the latent is shared, so an earlier head applies.
            donor = next(iter(heads))
            targets[name] = heads[donor][0](latent[name])
        head = (
            _nearest_cell(data, latent, n_classes)
            if by_nearest_cell
            else SoftmaxLabels.fit(latent[name], targets[name], cells.held_out)
        )
        classes = torch.where(targets[name].any(1), targets[name].argmax(1), -1)
        scorer = Novelty.fit(modality.side, classes, strangeness, cells.held_out)
        heads[name], novelty[name] = (head, scorer), scorer(cells.scores)
        guessed = head(latent[name]) * (novelty[name] < 1)[:, None]
        targets[name] = torch.where(classes[:, None] >= 0, targets[name], guessed)
    return heads


def _has_usable_labels(data: TrainingSet, name: str) -> bool:
    """Where no alignment is supported, the modality's own labels may be the cause."""
    modality = data.modalities[name]
    is_aligned = any(edge.is_supported for edge in data.edges if name in edge.names)
    return modality.cells.has_labels and (is_aligned or labels_p_value(modality.side, modality.side) <= SIGNIFICANCE)


def _given(labels: Tensor, n_classes: int) -> Tensor:
    return one_hot(labels + 1, n_classes + 1)[:, 1:].float()


def _from_partners(
    data: TrainingSet, name: str, targets: dict[str, Tensor], novelty: dict[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """A cell's own label, else its true partner's, else its inferred partners'; and the evidence that it is new."""
    own = targets[name]
    n_cells, is_labelled = len(own), own.any(1)
    strangeness = torch.full_like(own[:, 0], torch.nan)
    for edge in data.edges:
        if name not in edge.names or edge.coupling is None or not edge.is_supported:
            continue
        side = edge.names.index(name)
        other = edge.names[1 - side]
        if other not in targets:
            continue
        for pairs in (Pairs.even(edge.true_rows), edge.coupling.pairs):
            if other not in novelty and pairs is edge.coupling.pairs:
                continue  # a side that has labels of its own learns from those before it takes inferred ones
            offered = pairs.partner_mean(side, n_cells, targets[other])
            share = offered.sum(1, keepdim=True)
            own = torch.where(own.any(1, keepdim=True) | (share < 0.5), own, offered / share.clamp(min=0.5))
        if other in novelty:
            inherited = edge.coupling.pairs.partner_mean(side, n_cells, (novelty[other] >= 1).float()[:, None])[:, 0]
            evidence = torch.where(inherited > 0.25, 2 * inherited, -torch.inf).maximum(edge.coupling.strangeness[side])
            has_evidence = (edge.coupling.pairs.mass(side, n_cells) > 0) | (evidence >= 1)
            strangeness = torch.fmin(strangeness, torch.where(has_evidence, evidence, torch.nan))
    return own, torch.where(is_labelled, -1, strangeness)


def _nearest_cell(data: TrainingSet, latent: dict[str, Tensor], n_classes: int) -> NearestLabels:
    labelled = [name for name, modality in data.modalities.items() if modality.cells.has_labels]
    name = max(labelled, key=lambda name: data.modalities[name].side.sample.kind.name == "rna")
    labels = data.modalities[name].cells.labels
    return NearestLabels(latent[name][labels >= 0], labels[labels >= 0], n_classes)
