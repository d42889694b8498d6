"""Whether each alignment can be trusted, judged without ground truth."""

import math
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from conaae.core.graph import islands
from conaae.core.neighbours import some, squared_distances
from conaae.couple.edges import Edge
from conaae.prepare import TrainingSet

ALL_CELLS = "(all)"
MIN_SCORED_CELLS = 5
MIN_SCORE = 0.6
MIN_MATCHED = 0.5
REFERENCE_CELLS = 2000
type Row = dict[str, Any]


def diagnose(data: TrainingSet, latent: dict[str, Tensor], classes: list[str]) -> list[Row]:
    """A row for every two modalities, then one for each label that a side of a coupled edge has."""
    island = islands(list(data.modalities), [edge.names for edge in data.edges if edge.is_supported])
    edges = {edge.names: edge for edge in data.edges}
    overall, by_label = [], []
    for names in combinations(data.modalities, 2):
        row: Row = {"modality_a": names[0], "modality_b": names[1], "label": ALL_CELLS, "evidence": "other modalities"}
        row |= {"p_value": math.nan, "n_cells": 0, "matched": math.nan, "n_held_out": 0, "held_out_score": math.nan}
        row["supported"] = island[names[0]] == island[names[1]]
        if edge := edges.get(names):
            row |= {"evidence": ", ".join(edge.p_values), "p_value": min(edge.p_values.values())}
            cells = [data.modalities[name].cells for name in names]
            labels, apart = (torch.cat([getattr(own, field) for own in cells]) for field in ("labels", "apart"))
            scores, scored_labels = _held_out_scores(data, edge, latent)
            row |= _summary(apart, scores)
            for number in labels[labels >= 0].unique().tolist():
                summary = _summary(apart[labels == number], scores[scored_labels == number])
                sound = summary["matched"] >= MIN_MATCHED and not summary["held_out_score"] < MIN_SCORE
                by_label.append(row | summary | {"label": classes[number], "supported": row["supported"] and sound})
        overall.append(row)
    return overall + by_label


def _summary(apart: Tensor, scores: Tensor) -> Row:
    score = float(scores.mean()) if len(scores) >= MIN_SCORED_CELLS else math.nan
    return {
        "n_cells": len(apart),
        "matched": 1 - float(apart.float().mean()),
        "n_held_out": len(scores),
        "held_out_score": score,
    }


def _held_out_scores(data: TrainingSet, edge: Edge, latent: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Per held-out cell, the share of strangers that lie farther than its partner or its fellows; and its label."""
    scores, labels = [], []
    for side in (0, 1):
        name, other = edge.names[side], edge.names[1 - side]
        ours, theirs = data.modalities[name].cells, data.modalities[other].cells
        reference = some(torch.arange(len(theirs.labels), device=ours.labels.device), REFERENCE_CELLS)
        pairs = edge.true_rows[:, ours.held_out[edge.true_rows[side]]]
        if pairs.shape[1] >= MIN_SCORED_CELLS or "labels" not in edge.p_values:
            rows, partners = pairs[side], pairs[1 - side]
            distances = squared_distances(latent[name][rows], latent[other][reference])
            own = (latent[name][rows] - latent[other][partners]).square().sum(1, keepdim=True)
            strangers = reference != partners[:, None]
            labels.append(ours.labels[rows].maximum(theirs.labels[partners]))
        else:
            rows = (ours.held_out & (ours.labels >= 0) & torch.isin(ours.labels, theirs.labels[reference])).nonzero()[
                :, 0
            ]
            distances = squared_distances(latent[name][rows], latent[other][reference])
            fellows = ours.labels[rows, None] == theirs.labels[reference]
            own = distances.masked_fill(~fellows, torch.nan).nanmedian(1, keepdim=True).values
            strangers = ~fellows & (theirs.labels[reference] >= 0)
            labels.append(ours.labels[rows])
        scores.append(((distances > own) & strangers).sum(1) / strangers.sum(1).clamp(min=1))
    return torch.cat(scores), torch.cat(labels)
