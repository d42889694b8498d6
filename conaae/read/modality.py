"""One modality of a MuData, opened for training or as a query."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from conaae import limits
from conaae.core.messages import examples
from conaae.kinds import KINDS, Kind
from conaae.read.columns import check_category_count, complete_batches, find_column
from conaae.read.matrix import Layout, Matrix
from conaae.read.options import Options

MIN_FEATURE_OVERLAP = 0.5


@dataclass(frozen=True)
class Modality:
    """Its cells, the matrix that is projected, and each cell's batch."""

    name: str
    cells: pd.Index
    matrix: Matrix
    columns: list[str]  # of the matrix, in the order in which the training data held them
    batches: pd.Categorical | None


def name_order(names: list[str]) -> np.ndarray:
    """For each name, its place in a chunk. Chunks hold features sorted by name, so their order never matters."""
    return np.array(names, object).argsort().argsort()


def open_modality(mdata: MuData, name: str, options: Options, expected: list[str] | None = None) -> Modality:
    """Check names and shapes, but no values yet. A query passes the columns that the model `expected`."""
    adata = mdata.mod[name]
    cells = _unique(adata.obs_names, name, "cell", "`obs_names_make_unique()`")
    if len(cells) > limits.MAX_CELLS:
        raise ValueError(f"Modality {name!r} has {len(cells):,} cells; the limit is {limits.MAX_CELLS:,}. Split it.")
    batches = None
    if name in options.batch_key and (column := find_column(mdata, name, options.batch_key[name])) is not None:
        check_category_count(column, name, options.batch_key[name], limits.MAX_BATCHES, "batches")
        batches = complete_batches(column, name, options.batch_key[name])
    if name in options.use_rep:
        matrix, columns = _open_rep(adata, name, options.use_rep[name], expected)
    else:
        matrix, columns = open_features(adata, name, options, batches, expected)
    return Modality(name, cells, matrix, columns, batches)


def open_features(
    adata: AnnData, name: str, options: Options, batches: pd.Categorical | None, expected: list[str] | None = None
) -> tuple[Matrix, list[str]]:
    """The matrix of measured features, and their names."""
    layer = options.layers.get(name)
    where = f"Modality {name!r} ({'.X' if layer is None else f'layer {layer!r}'})"
    source = adata.X if layer is None else adata.layers.get(layer)
    if source is None:
        layers = examples(key for key in adata.layers if key is not None) or "none"
        raise ValueError(f"{where} does not exist. Put the values there, or set `layers=`; its layers are: {layers}.")
    features = _unique(adata.var_names, name, "feature", "`var_names_make_unique()`")
    columns = [str(feature) for feature in features] if expected is None else expected
    matrix = Matrix.open(source, where, adata.obs_names, _layout(features, columns, KINDS[options.kinds[name]], where))
    if name in options.unmeasured:
        matrix = replace(matrix, hidden=_hidden(name, options, columns, batches, is_query=expected is not None))
    return matrix, columns


def _open_rep(adata: AnnData, name: str, key: str, expected: list[str] | None) -> tuple[Matrix, list[str]]:
    where = f"Modality {name!r} (obsm {key!r})"
    if key not in adata.obsm:
        raise ValueError(f"{where} does not exist, but `use_rep=` names it. It has: {examples(adata.obsm) or 'none'}.")
    source: Any = adata.obsm[key]
    columns = [f"{key}_{number:04d}" for number in range(source.shape[-1])]
    if expected is not None and len(columns) != len(expected):
        raise ValueError(f"{where} has {len(columns)} columns, but the model was trained on {len(expected)}.")
    layout = _layout(pd.Index(columns), columns, KINDS["embedding"], where)
    return Matrix.open(source, where, adata.obs_names, layout), columns


def _unique(names: pd.Index, modality: str, what: str, cure: str) -> pd.Index:
    if not names.is_unique:
        repeated = names[names.duplicated()].unique()
        raise ValueError(
            f"Modality {modality!r} has {len(repeated):,} duplicate {what} names ({examples(repeated)}). "
            f"Rename them, for example with {cure} on `mdata[{modality!r}]`, then call `mdata.update()`."
        )
    return names


def _layout(features: pd.Index, expected: list[str], kind: Kind, where: str) -> Layout:
    if not 0 < len(expected) <= kind.max_features:
        raise ValueError(
            f"{where} has {len(expected):,} features; {kind.name} data takes 1 to {kind.max_features:,}. "
            "Select features, or check its entry in `kinds=`."
        )
    found = pd.Index(expected).get_indexer(features)
    n_shared = int((found >= 0).sum())
    if n_shared < len(expected) * (1 if kind.is_reduced else MIN_FEATURE_OVERLAP):
        raise ValueError(
            f"{where} has only {n_shared:,} of the model's {len(expected):,} features. The model's include "
            f"{examples(pd.Index(expected).difference(features), 3)}; these data have "
            f"{examples(features[found < 0], 3) or 'no others'}. Use the same names (symbols or IDs) and peaks."
        )
    return Layout(kind, len(expected), np.where(found >= 0, name_order(expected)[found], -1))


def _hidden(
    name: str, options: Options, columns: list[str], batches: pd.Categorical | None, is_query: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    unmeasured = options.unmeasured[name]
    if not is_query:
        if batches is None or not KINDS[options.kinds[name]].has_panels:
            raise ValueError(f"`measured=` needs a protein modality and its `batch_key=`; {name!r} lacks one of them.")
        if unknown := [batch for batch in unmeasured if batch not in batches.categories]:
            raise ValueError(f"`measured[{name!r}]` has rows that are not its batches: {examples(unknown)}.")
    if batches is None:
        return None
    in_chunk = pd.Index(sorted(columns))
    return np.array([in_chunk.isin(unmeasured.get(batch, [])) for batch in batches.categories]), batches.codes
