"""Everything that a trained model holds besides its networks, and how it is fitted."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any

import torch
from torch import Tensor

from conaae.core.graph import islands
from conaae.core.state import State
from conaae.heads.diagnosis import diagnose
from conaae.heads.fusion import Gate, fit_gates
from conaae.heads.matching import fit_temperature
from conaae.heads.novelty import Novelty
from conaae.heads.transfer import LabelHead, fit_label_heads
from conaae.heads.translation import Translator, fit_translator
from conaae.prepare import Prepared, TrainingSet
from conaae.project.batches import BatchCorrection
from conaae.project.projection import Projection
from conaae.train.config import Config
from conaae.train.networks import Autoencoders

_ENCODED_AT_ONCE = 2048


@dataclass
class FittedModality(State):
    """One modality. It has no label head if nothing supported ties it to labels."""

    number: int
    width: int
    columns: list[str]
    features: list[str]
    feature_kind: str
    island: int  # equal for modalities whose alignment is supported
    projection: Projection
    correction: BatchCorrection
    size_mean: float
    size_deviation: float
    gate: Gate
    labels: LabelHead | None
    novelty: Novelty | None
    translators: dict[str, Translator]
    temperatures: dict[str, float]


@dataclass
class Fitted(State):
    """All modalities, the class names and the diagnosis."""

    modalities: dict[str, FittedModality]
    classes: list[str]
    diagnosis: list[dict[str, Any]]


@torch.no_grad()
def fit_heads(
    data: TrainingSet,
    network: Autoencoders,
    config: Config,
    classes: list[str],
    names: dict[str, tuple[list[str], list[str]]],
) -> Fitted:
    """Fit every head on the trained networks. `names` gives each modality's projected columns and its features."""
    latent = {name: _encode_all(modality, network) for name, modality in data.modalities.items()}
    island = islands(list(data.modalities), [edge.names for edge in data.edges if edge.is_supported])
    label_heads = fit_label_heads(data, latent, len(classes), by_nearest_cell=config.published)
    gates = fit_gates(data, network, latent)
    modalities = {
        name: FittedModality(
            number=modality.number,
            width=modality.cells.inputs.shape[1],
            columns=names[name][0],
            features=names[name][1],
            feature_kind=modality.side.sample.feature_kind.name,
            island=island[name],
            projection=modality.projection,
            correction=modality.correction,
            size_mean=float(modality.log_sizes.mean()),
            size_deviation=float(modality.log_sizes.std()),
            gate=gates[name],
            labels=label_heads[name][0] if name in label_heads else None,
            novelty=label_heads[name][1] if name in label_heads else None,
            translators={},
            temperatures={},
        )
        for name, modality in data.modalities.items()
    }
    for source, target in permutations(modalities, 2):
        if island[source] == island[target]:
            a, b, both = data.modalities[source], data.modalities[target], (latent[source], latent[target])
            rows = torch.as_tensor(a.side.sample.paired_rows(b.side.sample), device=both[0].device)
            trained_at = 2 * config.temperature * float(both[0].square().sum(1).mean())
            modalities[source].temperatures[target] = fit_temperature(
                *both, rows[:, a.cells.held_out[rows[0]]], trained_at
            )
            modalities[source].translators[target] = fit_translator(a, b, both, network)
    return Fitted(modalities, classes, diagnose(data, latent, classes))


def _encode_all(modality: Prepared, network: Autoencoders) -> Tensor:
    cells = modality.cells
    parts = torch.arange(len(cells.labels), device=cells.labels.device).split(_ENCODED_AT_ONCE)
    return torch.cat([network.encode(modality.number, cells.inputs[rows]) for rows in parts])
