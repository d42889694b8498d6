"""Measured values on the scale of a translation, to compare with it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from mudata import MuData

from conaae.core.chunks import dense
from conaae.infer.encoding import Trained
from conaae.infer.translation import PREDICTION, Request, Translation, select_features
from conaae.kinds import KINDS
from conaae.read.modality import open_features
from conaae.read.passes import gather_rows


def predicted_and_observed(
    model: Trained, mdata: MuData, source: str, target: str, cells: pd.Index, features: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Both, for cells that both modalities hold."""
    translation = Translation(model, mdata, Request([source], target, features))
    rows = translation.cells.get_indexer(cells)
    predicted = np.empty((len(cells), len(features)), np.float32)
    for block, values in translation.blocks():
        inside = (rows >= block.start) & (rows < block.stop)
        predicted[inside] = values[PREDICTION][rows[inside] - block.start]
    return predicted, _observed(model, mdata, target, cells, features)


def _observed(model: Trained, mdata: MuData, name: str, cells: pd.Index, features: Sequence[str]) -> np.ndarray:
    """Those cells by those features, normalised; NaN where a value was not measured."""
    own, modality = model.modality(name), model.open(mdata, name)
    kind, matrix = KINDS[own.feature_kind], modality.matrix
    if name in model.options.use_rep and own.features != own.columns:
        matrix = open_features(mdata.mod[name], name, model.options, modality.batches, own.features)[0].read_as(kind)
    values = gather_rows(matrix, modality.cells.get_indexer(cells))
    columns = select_features(own, name, features)[1]
    completed = values if name in model.options.use_rep else own.projection.completed(values)
    normalised = dense(kind.normalise(completed)[:, columns])
    return np.where(np.isnan(dense(values[:, columns])) | matrix.layout.absent[columns], np.nan, normalised)
