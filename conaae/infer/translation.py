"""A translation as short codes per cell, expanded to features one block of cells at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp
import torch
from anndata import AnnData
from mudata import MuData
from torch import Tensor

from conaae.core.chunks import to_array
from conaae.core.messages import examples
from conaae.fitted import FittedModality
from conaae.heads.translation import Translator
from conaae.heads.trust import INTERVALS
from conaae.infer.encoding import Rows, Trained
from conaae.kinds import KINDS
from conaae.read.columns import find_groups
from conaae.read.modality import name_order
from conaae.train.networks import Autoencoders

SCALES = ("normalized", "counts")
BLOCK_VALUES = 2**22
USABLE_MEMORY = 0.8
PREDICTION = "X"


@dataclass(frozen=True)
class Request:
    """What to translate."""

    sources: list[str]
    target: str
    features: Sequence[str] | None = None
    scale: str = "normalized"
    interval: float | None = None


class Translation:
    """A checked request. No cell is read until `blocks` is."""

    def __init__(self, model: Trained, mdata: MuData, request: Request) -> None:
        self._model, self._mdata, self._request = model, mdata, request
        self._target = model.modality(request.target)
        self._kind = KINDS[self._target.feature_kind]
        self._translators = {source: translator(model, source, request.target) for source in request.sources}
        if request.scale not in SCALES or not request.sources:
            raise ValueError(f"Name a `source`, and a `scale` among {examples(SCALES)}; got {request.scale!r}.")
        features, self._columns = select_features(self._target, request.target, request.features)
        trusts = [own.trust for own in self._translators.values()]
        self._errors = {
            key: np.stack([self._own(getattr(trust, key)) for trust in trusts])
            for key in ("correlation", "rmse", "mean_rmse")
        }
        self._check_interval()
        self.cells = self._cells()
        # With several sources, a feature is described by the one that predicts it best.
        best = np.nan_to_num(self._errors["rmse"], nan=np.inf).argmin(0), np.arange(len(features))
        self.var = pd.DataFrame({key: values[best] for key, values in self._errors.items()}, features)
        self.layers = [PREDICTION, *(() if request.interval is None else ("lower", "upper"))]

    @property
    def n_bytes(self) -> int:
        """The size of the whole result."""
        return 4 * len(self.cells) * len(self.var) * len(self.layers)

    def blocks(self) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """Consecutive cells and their values, per layer. A cell with no measurement in any source is NaN."""
        codes = {source: self._encode(source) for source in self._translators}
        rows_of = {source: rows.cells.get_indexer(self.cells) for source, rows in codes.items()}
        readouts = {source: self._readout(own) for source, own in self._translators.items()}
        variance = self._errors["rmse"] ** 2 + 1e-12
        weights = np.where(np.isnan(variance).any(0), np.float32(1), variance.min(0) / variance)
        step = max(1, BLOCK_VALUES // len(self.var))
        for start in range(0, len(self.cells), step):
            block = slice(start, min(start + step, len(self.cells)))
            parts = [self._expand(readouts[source], rows, rows_of[source][block]) for source, rows in codes.items()]
            yield block, _weighted_mean(parts, weights)

    def in_memory(self) -> AnnData:
        """The whole result."""
        if self.n_bytes > USABLE_MEMORY * (free := psutil.virtual_memory().available):
            raise MemoryError(
                f"{len(self.cells):,} cells by {len(self.var):,} features take {self.n_bytes / 1e9:,.1f} GB, and "
                f"{free / 1e9:,.1f} GB are free. Choose `features=`, take means with `groupby=`, or write to disk with "
                "`output='result.zarr'`."
            )
        layers = {key: np.empty((len(self.cells), len(self.var)), np.float32) for key in self.layers}
        for block, values in self.blocks():
            for key, array in values.items():
                layers[key][block] = array
        return AnnData(layers.pop(PREDICTION), pd.DataFrame(index=self.cells), self.var, layers=layers)

    def means_by(self, key: str) -> AnnData:
        """The mean prediction in each group of an `obs` column."""
        columns = [x for source in self._translators if (x := find_groups(self._mdata, source, key)) is not None]
        if not columns or self._request.interval is not None:
            raise ValueError(f"`groupby={key!r}` needs that column in the source's `obs`, and no `interval`.")
        column = pd.concat(columns).dropna()
        groups = pd.Categorical(column[~column.index.duplicated()].reindex(self.cells))
        sums, sizes = np.zeros((len(groups.categories), len(self.var))), np.zeros(len(groups.categories), int)
        for block, values in self.blocks():
            codes = groups.codes[block]
            rows = np.flatnonzero((codes >= 0) & ~np.isnan(values[PREDICTION][:, 0]))
            members = sp.csr_matrix((np.ones(len(rows)), (codes[rows], rows)), (len(sizes), len(codes)))
            sums += members @ values[PREDICTION]
            sizes += members.getnnz(1)
        obs = pd.DataFrame({key: pd.Categorical(groups.categories), "n_cells": sizes}, groups.categories)[sizes > 0]
        return AnnData((sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32), obs, self.var)

    def _own(self, per_feature: Tensor) -> np.ndarray:
        return to_array(per_feature)[..., self._columns]

    def _check_interval(self) -> None:
        if self._request.interval not in (None, *INTERVALS):
            raise ValueError(f"`interval` is one of {INTERVALS}, not {self._request.interval!r}.")
        if self._request.interval is not None and np.isnan(self._errors["rmse"]).all(1).any():
            raise ValueError("Intervals come from held-out cells measured in both modalities, and training had none.")

    def _cells(self) -> pd.Index:
        cells = [self._model.open(self._mdata, source).cells for source in self._translators]
        joined = cells[0].append(cells[1:])
        if not self._model.options.paired and not joined.is_unique:
            raise ValueError("With `paired=False`, sources that share cell names cannot be joined. Use one at a time.")
        return joined.unique()

    def _encode(self, source: str) -> Rows:
        own = self._translators[source]
        return self._model.encode(
            self._mdata, source, partial(_read_out, own, self._model.network, self._target.number)
        )

    def _readout(self, own: Translator) -> dict[str, np.ndarray]:
        readout = {key: self._own(getattr(own, key)) for key in ("slopes", "intercepts", "count_factors")}
        if self._request.interval is not None:
            readout["lower"], readout["upper"] = self._own(own.trust.residuals[INTERVALS.index(self._request.interval)])
        return readout

    def _expand(
        self, readout: dict[str, np.ndarray], codes: Rows, rows: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        values = {PREDICTION: self._kind.bound(codes.values["code"][rows] @ readout["slopes"] + readout["intercepts"])}
        values |= {key: self._kind.bound(values[PREDICTION] + readout[key]) for key in self.layers[1:]}
        if self._request.scale == "counts":
            log_sizes = self._target.size_mean + self._target.size_deviation * codes.values["size"][rows].clip(-5, 5)
            values = {key: self._kind.to_counts(array, log_sizes) for key, array in values.items()}
            values[PREDICTION] *= readout["count_factors"]
        return (rows >= 0) & codes.present[rows], values


def translator(model: Trained, source: str, target: str) -> Translator:
    """The head from one modality to another."""
    if source == target:
        raise ValueError(f"`source` and `target` are both {source!r}. Name two different modalities.")
    model.require_aligned(source, target)
    return model.modality(source).translators[target]


def select_features(target: FittedModality, name: str, features: Sequence[str] | None) -> tuple[pd.Index, np.ndarray]:
    """The features asked for, and their places in the model's arrays."""
    known = pd.Index(target.features)
    wanted = (
        known if features is None else pd.Index([features] if isinstance(features, str) else list(features)).unique()
    )
    found = known.get_indexer(wanted)
    if not len(found) or (found < 0).any():
        raise ValueError(
            f"`features=` must name features of {name!r}, such as {examples(known, 3)}. "
            f"It has none called {examples(wanted[found < 0]) or 'for'}."
        )
    return wanted, name_order(target.features)[found]


def _read_out(own: Translator, network: Autoencoders, target: int, scores: Tensor, latent: Tensor) -> dict[str, Tensor]:
    with torch.no_grad():
        return {"code": own.code(scores, latent, network, target), "size": network.decode(target, latent)[:, -1]}


def _weighted_mean(parts: list[tuple[np.ndarray, dict[str, np.ndarray]]], weights: np.ndarray) -> dict[str, np.ndarray]:
    present, means = parts[0]
    if len(parts) > 1:
        shares = [has[:, None] * weight for (has, _), weight in zip(parts, weights, strict=True)]
        total, present = np.sum(shares, 0).clip(1e-30), np.any([has for has, _ in parts], 0)
        means = {
            key: sum(share * values[key] for share, (_, values) in zip(shares, parts, strict=True)) / total
            for key in means
        }
    for array in means.values():
        array[~present] = np.nan
    return means
