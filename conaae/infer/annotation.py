"""Embeddings, labels and novelty, per modality and fused."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from mudata import MuData
from torch import Tensor

from conaae import keys
from conaae.core.messages import examples
from conaae.heads.fusion import Gate
from conaae.heads.novelty import Novelty
from conaae.heads.transfer import LabelHead
from conaae.infer.encoding import Rows, Trained

LATENT, LABELS = "latent", "labels"
# Of a cell that cannot be judged: it has no measurement, or only ones that nothing supported ties to labels.
UNJUDGED_NOVELTY = 100.0


@dataclass(frozen=True)
class Annotation:
    """What was asked for, for some cells."""

    rows: Rows
    classes: list[str]

    @property
    def latent(self) -> np.ndarray:
        """Cells x dimensions."""
        return self.rows.values[LATENT]

    @property
    def novelty(self) -> pd.Series:
        """Past 1, a cell is unknown."""
        values = np.where(self._judged, self.rows.values["novelty"], np.float32(UNJUDGED_NOVELTY))
        return pd.Series(values, self.rows.cells, name=keys.NOVELTY)

    @property
    def probabilities(self) -> pd.DataFrame:
        """Even for a cell that cannot be judged."""
        values = np.where(self._judged[:, None], self.rows.values["probabilities"], np.float32(1 / len(self.classes)))
        return pd.DataFrame(values, self.rows.cells, self.classes)

    @property
    def labels(self) -> pd.Series:
        """The most probable class, or unknown."""
        names = list(dict.fromkeys([*self.classes, keys.UNKNOWN]))
        codes = np.where(self.novelty >= 1, names.index(keys.UNKNOWN), self.rows.values["probabilities"].argmax(1))
        return pd.Series(pd.Categorical.from_codes(codes, names), self.rows.cells, name=keys.LABEL)

    @property
    def confidence(self) -> pd.Series:
        """The probability of the label; 0 for unknown."""
        values = np.where(self.novelty >= 1, np.float32(0), self.rows.values["probabilities"].max(1))
        return pd.Series(values, self.rows.cells, name=keys.CONFIDENCE)

    @property
    def _judged(self) -> np.ndarray:
        return self.rows.values["label_weight"] > 0


def annotate(model: Trained, mdata: MuData, modality: str | None, wanted: Collection[str]) -> Annotation:
    """One modality's cells, or with none, a fused row for each cell of the MuData."""
    if LABELS in wanted and not model.fitted.classes:
        raise ValueError("The model was trained without labels. Pass `labels_key=` to `setup_mudata` and train again.")
    if modality is not None:
        return Annotation(_encode(model, mdata, modality, wanted), model.fitted.classes)
    if reason := why_not_fused(model, mdata):
        raise ValueError(f"{reason} Pass `modality=` to get each modality's own rows.")
    return fuse(model, mdata, [_encode(model, mdata, name, wanted) for name in model.held_by(mdata)])


def why_not_fused(model: Trained, mdata: MuData) -> str | None:
    """The reason, if a row of the MuData is not one cell."""
    cells = [mdata.mod[name].obs_names for name in model.held_by(mdata)]
    if not model.options.paired and not cells[0].append(cells[1:]).is_unique:
        return "With `paired=False`, equal names are different cells, but the MuData merges their rows."
    return None


def fuse(model: Trained, mdata: MuData, parts: list[Rows]) -> Annotation:
    """The weighted mean of each cell's modalities."""
    cells, totals = mdata.obs_names, {}
    for part in parts:
        rows = cells.get_indexer(part.cells) if cells.is_unique else np.array([-1])
        if (rows < 0).any():
            raise ValueError(
                "`mdata.obs_names` is out of date: it repeats names or lacks "
                f"{examples(part.cells.difference(cells), 3)}. Call `mdata.update()`."
            )
        for key, values in part.values.items():
            if key not in totals:
                totals[key] = np.zeros((len(cells), *values.shape[1:]), np.float32)
            totals[key][rows] += values if key.endswith("weight") else (values.T * part.values[_weight_of(key)]).T
    for key, values in totals.items():
        if not key.endswith("weight"):
            values.T[...] /= totals[_weight_of(key)].clip(1e-12)
    if LATENT in totals and model.config.on_sphere:
        totals[LATENT] /= np.linalg.norm(totals[LATENT], axis=1, keepdims=True).clip(1e-12)
    return Annotation(Rows(cells, totals["weight"] > 0, totals), model.fitted.classes)


def _weight_of(key: str) -> str:
    return "weight" if key == LATENT else "label_weight"


def _encode(model: Trained, mdata: MuData, name: str, wanted: Collection[str]) -> Rows:
    own = model.modality(name)
    return model.encode(
        mdata, name, partial(_read_out, wanted, own.gate, own.labels, own.novelty, len(model.fitted.classes))
    )


def _read_out(
    wanted: Collection[str],
    gate: Gate,
    labels: LabelHead | None,
    novelty: Novelty | None,
    n_classes: int,
    scores: Tensor,
    latent: Tensor,
) -> dict[str, Tensor]:
    values = {"weight": gate(scores, latent)}
    if LATENT in wanted:
        values[LATENT] = latent
    if LABELS in wanted:
        nothing = torch.zeros_like(values["weight"])
        values["label_weight"] = nothing if labels is None else values["weight"]
        values["probabilities"] = latent.new_zeros(len(latent), n_classes) if labels is None else labels(latent)
        values["novelty"] = nothing if novelty is None else novelty(scores)
    return values
