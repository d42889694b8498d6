"""One checked pass over a modality, keeping only what the caller asks of each chunk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData
from torch import Tensor

from conaae import keys
from conaae.core.chunks import Chunk, to_array
from conaae.core.messages import examples, logger
from conaae.fitted import Fitted, FittedModality
from conaae.project.batches import BatchCorrection
from conaae.project.full_features import FullFeatures
from conaae.project.projection import Projection
from conaae.read.files import quiet_mudata
from conaae.read.modality import Modality, open_modality
from conaae.read.options import Options, require_mudata
from conaae.read.passes import map_chunks
from conaae.read.values import CellFacts, check
from conaae.train.config import Config
from conaae.train.networks import Autoencoders

type Readout = Callable[[Tensor, Tensor], dict[str, Tensor]]


@dataclass(frozen=True)
class Rows:
    """Arrays with one row per cell. Where a cell has no measurement they hold zeros."""

    cells: pd.Index
    present: np.ndarray
    values: dict[str, np.ndarray]


@dataclass(frozen=True)
class Trained:
    """A trained model, without its scvi-tools front."""

    options: Options
    config: Config
    network: Autoencoders
    fitted: Fitted
    _said: set[str] = field(default_factory=set)

    def modality(self, name: str) -> FittedModality:
        """The fitted state of a modality that the user named."""
        if name not in self.fitted.modalities:
            raise ValueError(
                f"The model has no modality {name!r}. It was trained on {examples(self.fitted.modalities, 10)}."
            )
        return self.fitted.modalities[name]

    def require_aligned(self, source: str, target: str) -> None:
        """Refuse to go between modalities whose alignment the data did not support."""
        if self.modality(source).island != self.modality(target).island:
            raise ValueError(
                f"The data gave no support for aligning {source!r} with {target!r}, so this result would be arbitrary. "
                "See `diagnose()`, and train with better pairs, labels or links."
            )

    def wrap(self, data: MuData | AnnData, modality: str | None) -> MuData:
        """A MuData. A bare AnnData stands for the one modality that the call names."""
        if isinstance(data, AnnData) and modality is not None:
            return single_modality(modality, data)
        require_mudata(data)
        return data

    def held_by(self, mdata: MuData) -> list[str]:
        """The model's modalities of which the MuData has cells."""
        names = [name for name in self.fitted.modalities if name in mdata.mod and mdata.mod[name].n_obs]
        if not names:
            raise ValueError(
                f"The data has no cells of the model's modalities ({examples(self.fitted.modalities, 10)}); "
                f"it has {examples(mdata.mod, 10)}. Use the same names as in training."
            )
        return names

    def open(self, mdata: MuData, name: str) -> Modality:
        """A modality of the MuData, with its features matched to the model's by name."""
        columns = self.modality(name).columns
        if name not in mdata.mod or not mdata.mod[name].n_obs:
            raise ValueError(
                f"The data has no cells of modality {name!r}. Its modalities are {examples(mdata.mod, 10)}."
            )
        modality = open_modality(mdata, name, self.options, columns)
        layout = modality.matrix.layout
        n_shared, n_others = (~layout.absent).sum(), (layout.positions < 0).sum()
        if n_shared < len(columns) or n_others:
            ignored = f", and {n_others:,} others that are ignored" if n_others else ""
            self._say_once(
                f"{modality.matrix.where} has {n_shared:,} of the model's {len(columns):,} features{ignored}."
            )
        return modality

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.info(message)

    def encode(self, mdata: MuData, name: str, readout: Readout, *, announce_new_batches: bool = True) -> Rows:
        """`readout(scores, latent)` for every cell of a modality. Nothing is cached, so nothing can be stale."""
        modality, fitted = self.open(mdata, name), self.modality(name)
        absent = modality.matrix.layout.absent
        codes = fitted.correction.codes(modality.batches, len(modality.cells))
        has_batches = self.options.batch_key.get(name, keys.QUERY_BATCH) != keys.QUERY_BATCH
        if announce_new_batches and has_batches and (codes < 0).any():
            self._say_once(
                f"{(codes < 0).sum():,} {name} cells are in no batch that the model has seen, and are used as they "
                "are. `ConAAE.load_query_data` corrects them."
            )
        seen = torch.as_tensor(~absent | (fitted.projection.panel is not None), device=fitted.projection.mean.device)
        encoder = _Encoder(
            fitted.projection.without(absent),
            fitted.correction,
            self.network,
            fitted.number,
            seen if self.config.published else None,
        )
        facts, values = [], {}
        for rows, (part_facts, part) in map_chunks(partial(encoder, readout), modality.matrix, "Encoding", codes):
            facts.append(part_facts)
            for key, array in part.items():
                if key not in values:
                    values[key] = np.empty((len(codes), *array.shape[1:]), array.dtype)
                values[key][rows] = array
        all_facts = CellFacts.join(facts)
        check(all_facts, modality.matrix, modality.batches)
        for array in values.values():
            array[~all_facts.present] = 0
        return Rows(modality.cells, all_facts.present, values)


@dataclass(frozen=True)
class _Encoder:
    """The little that a chunk needs, which is all that travels to a cluster's workers."""

    projection: Projection
    correction: BatchCorrection
    network: Autoencoders
    number: int
    seen_features: Tensor | None  # set for a published model, which reads the features themselves

    @torch.no_grad()
    def __call__(self, readout: Readout, chunk: Chunk, batches: np.ndarray) -> tuple[CellFacts, dict[str, np.ndarray]]:
        facts = CellFacts.of(chunk, self.projection.panel is not None)
        # Bad values are reported after the pass, all together, so the arithmetic on them stays silent.
        with np.errstate(all="ignore"):
            inputs = scores = self.correction(self.projection(chunk).nan_to_num(0, 0, 0), batches)
            if self.seen_features is not None:
                features = FullFeatures.of(self.projection.completed(chunk), self.projection)
                inputs = features[torch.arange(len(scores), device=scores.device)] * self.seen_features
        return facts, {key: to_array(x) for key, x in readout(scores, self.network.encode(self.number, inputs)).items()}


def single_modality(name: str, adata: AnnData) -> MuData:
    """A MuData around one AnnData."""
    with quiet_mudata():
        return MuData({name: adata})
