"""Training data, read and checked."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from mudata import MuData

from conaae import limits
from conaae.core.messages import examples, logger
from conaae.kinds import KINDS
from conaae.read.columns import check_category_count, find_column
from conaae.read.matrix import Matrix
from conaae.read.modality import Modality, open_features, open_modality
from conaae.read.options import Options
from conaae.read.values import NotCountsError, inspect


@dataclass(frozen=True)
class Measured:
    """A training modality. With `use_rep`, its measured features are not the matrix that is projected."""

    modality: Modality
    feature_matrix: Matrix
    features: list[str]
    labels: pd.Series
    present: np.ndarray
    totals: np.ndarray

    @property
    def cells(self) -> pd.Index:
        """The cells that have a measurement."""
        return self.modality.cells[self.present]

    @property
    def classes(self) -> list[str]:
        """The labels in use."""
        return sorted(self.labels[self.present].dropna().unique())


def read_modalities(mdata: MuData, options: Options) -> dict[str, Measured]:
    """Check names and columns first, since that is quick, and then every value."""
    opened = {name: open_modality(mdata, name, options) for name in options.kinds}
    labels = {name: read_labels(mdata, name, options) for name in opened}
    for modality in opened.values():
        _require_cells(modality.name, len(modality.cells))
    return {name: _measure(mdata, modality, labels[name], options) for name, modality in opened.items()}


def read_labels(mdata: MuData, name: str, options: Options) -> pd.Series:
    """Text by cell name, and NaN for an unlabelled cell."""
    column = find_column(mdata, name, options.labels_key[name]) if name in options.labels_key else None
    if column is None:
        return pd.Series(np.nan, mdata.mod[name].obs_names, dtype=object)
    check_category_count(column, name, options.labels_key[name], limits.MAX_CLASSES, "classes")
    return column.where(column != options.unlabeled_category)


def signature(mdata: MuData, options: Options) -> dict[str, str]:
    """A digest of each modality's cell names, feature names, labels and batches, in their order."""
    digests = {}
    for name in (name for name in options.kinds if name in mdata.mod):
        keys = [columns[name] for columns in (options.labels_key, options.batch_key) if name in columns]
        parts = [mdata.mod[name].obs_names, mdata.mod[name].var_names, *(find_column(mdata, name, key) for key in keys)]
        hashes = [pd.util.hash_array(np.asarray(part, object), categorize=False) for part in parts if part is not None]
        digests[name] = hashlib.sha256(np.concatenate(hashes).tobytes()).hexdigest()
    return digests


def reopen(mdata: MuData, measured: Measured, options: Options) -> Measured:
    """The same modality, pointing at the matrices that the MuData holds now."""
    modality = open_modality(mdata, measured.modality.name, options)
    feature_matrix = modality.matrix
    if measured.feature_matrix is not measured.modality.matrix:
        feature_matrix, _ = open_features(mdata.mod[modality.name], modality.name, options, modality.batches)
        if (kind := measured.feature_matrix.layout.kind) is not feature_matrix.layout.kind:
            feature_matrix = feature_matrix.read_as(kind)
    return replace(measured, modality=modality, feature_matrix=feature_matrix)


def _measure(mdata: MuData, modality: Modality, labels: pd.Series, options: Options) -> Measured:
    facts = inspect(modality.matrix, modality.batches)
    _require_cells(modality.name, int(facts.present.sum()))
    if facts.gaps.size and (never := np.unpackbits(np.bitwise_and.reduce(facts.gaps[facts.present]))).any():
        names = np.array(sorted(modality.columns))[np.flatnonzero(never)]
        raise ValueError(
            f"{modality.matrix.where} has proteins that no batch measured: {examples(names)}. Remove them."
        )
    adata, feature_matrix, features = mdata.mod[modality.name], modality.matrix, modality.columns
    has_features = adata.n_vars > 0 and (modality.name in options.layers or adata.X is not None)
    if modality.name in options.use_rep and has_features:
        feature_matrix, features = open_features(adata, modality.name, options, modality.batches)
        try:
            inspect(feature_matrix, modality.batches)
        except NotCountsError:
            logger.info(f"{feature_matrix.where} is not counts, so it is predicted in its own units.")
            feature_matrix = feature_matrix.read_as(KINDS["continuous"])
    return Measured(modality, feature_matrix, features, labels, facts.present, facts.total)


def _require_cells(name: str, n_cells: int) -> None:
    if n_cells < limits.MIN_CELLS:
        raise ValueError(
            f"Modality {name!r} has {n_cells} cells with a measurement; training needs {limits.MIN_CELLS}. "
            "Check `layers=`, or leave it out of `modalities=`."
        )
