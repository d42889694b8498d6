"""Put a model's results into a MuData."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
import psutil
from mudata import MuData

from conaae import keys
from conaae.core.messages import logger
from conaae.infer.annotation import LABELS, LATENT, Annotation, annotate, fuse, why_not_fused
from conaae.infer.encoding import Trained
from conaae.infer.translation import Request, Translation

MAX_TRANSLATION_BYTES = 500_000_000
MAX_TABLE_COLUMNS = 2000  # HDF5 keeps a DataFrame's column names in one attribute of limited size
_COLUMNS = {keys.LABEL: "labels", keys.CONFIDENCE: "confidence", keys.NOVELTY: "novelty"}
type Change = Callable[[], None]


def write_results(model: Trained, mdata: MuData) -> None:
    """Everything is computed before anything is written, so an error leaves the MuData as it was."""
    names = model.held_by(mdata)
    if mdata.is_view or any(mdata.mod[name].is_view for name in names):
        raise ValueError("Results written to a view would be lost. Make a copy first: `mdata = mdata.copy()`.")
    wanted = [LATENT, LABELS] if model.fitted.classes else [LATENT]
    parts = {name: annotate(model, mdata, name, wanted) for name in names}
    changes = [change for name, part in parts.items() for change in _annotations(model, mdata.mod[name], part)]
    if reason := why_not_fused(model, mdata):
        logger.info(f"{reason} Results are written to each modality only.")
    else:
        changes += _annotations(model, mdata, fuse(model, mdata, [part.rows for part in parts.values()]))
    for source, target in permutations(model.fitted.modalities, 2):
        if source in names and target in model.modality(source).translators:
            changes += _translations(model, mdata, source, target)
    _forget_earlier_results(model, mdata, names)
    for change in changes:
        change()
    mdata.uns[keys.RECORD] = {"version": version("conaae"), "params": _parameters(model)}


def result_column(model: Trained, key: str) -> str:
    """Where a result goes. The labels that the model was trained on may themselves be called `conaae_label`."""
    return keys.beside_given(key) if key in model.options.labels_key.values() else key


def _annotations(model: Trained, holder: Any, annotation: Annotation) -> list[Change]:
    changes: list[Change] = [partial(holder.obsm.__setitem__, keys.EMBEDDING, annotation.latent)]
    for key, field in _COLUMNS.items() if model.fitted.classes else ():
        changes.append(partial(holder.obs.__setitem__, result_column(model, key), getattr(annotation, field).values))
    return changes


def _forget_earlier_results(model: Trained, mdata: MuData, names: list[str]) -> None:
    """Another model's results must not pass for this one's."""
    if keys.RECORD not in mdata.uns:
        return
    for holder in (mdata, *(mdata.mod[name] for name in names)):
        holder.obsm.pop(keys.EMBEDDING, None)
        for other in mdata.mod:
            holder.obsm.pop(keys.translation_table(other), None)
            if holder is not mdata:
                holder.layers.pop(keys.translation_layer(other), None)
        if keys.CONFIDENCE in holder.obs and not model.fitted.classes:
            holder.obs = holder.obs.drop(columns=list(_COLUMNS), errors="ignore")


def _translations(model: Trained, mdata: MuData, source: str, target: str) -> list[Change]:
    cells, features = mdata.mod[source].obs_names, model.modality(target).features
    holder = mdata.mod.get(target)
    rows = cells.get_indexer(holder.obs_names) if holder is not None and model.options.paired else np.array([], int)
    n_shared = int((rows >= 0).sum())
    as_layer = n_shared > 0 and holder.var_names.isin(features).any()
    as_table = n_shared < len(cells)
    budget = min(MAX_TRANSLATION_BYTES, psutil.virtual_memory().available // 8)
    too_large = 4 * len(features) * max(len(cells), len(rows)) > budget
    too_wide = len(features) > MAX_TABLE_COLUMNS or any("/" in name for name in features)
    if too_large or (as_table and too_wide):
        logger.info(
            f"{target} from {source} ({len(cells):,} cells by {len(features):,} features) does not fit in the MuData"
            f"{'' if too_large else ' as a table'}. Get it with "
            f"`model.translate(source={source!r}, target={target!r})`, adding `features=` or `output=` if it is large."
        )
    as_table = as_table and not too_wide
    if too_large or not (as_layer or as_table):
        return []
    values = Translation(model, mdata, Request([source], target)).in_memory().X
    changes: list[Change] = []
    if as_table:
        table = pd.DataFrame(values, cells, features)
        changes.append(partial(mdata.mod[source].obsm.__setitem__, keys.translation_table(target), table))
    if as_layer:
        columns = pd.Index(features).get_indexer(holder.var_names)
        layer = values.take(rows, 0).take(columns, 1)
        layer[rows < 0], layer[:, columns < 0] = np.nan, np.nan
        changes.append(partial(holder.layers.__setitem__, keys.translation_layer(source), layer))
    return changes


def _parameters(model: Trained) -> dict[str, Any]:
    setup = {key: getattr(model.options, key) for key in ("kinds", "layers", "use_rep", "labels_key", "batch_key")}
    settings = {key: getattr(model.config, key) for key in ("preset", "n_latent", "batch_size", "learning_rate")}
    return (
        {key: dict(value) for key, value in (setup | {"weights": model.config.weights}).items()}
        | settings
        | {"paired": model.options.paired}
    )
