"""Score a model on held-out cells in one call."""

# Without it, `inspect.signature` would look up `ConAAE`, which is not imported because scvi-tools is slow to load.
from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, permutations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from mudata import MuData
from sklearn.metrics import f1_score

from conaae.infer.observed import predicted_and_observed
from conaae.metrics import alignment, embedding, prediction
from conaae.read.columns import find_column
from conaae.read.dataset import read_labels

if TYPE_CHECKING:
    from conaae.model import ConAAE

MAX_CELLS = 5000
MAX_FEATURES = 2000
type Score = tuple[str, str, str, float, int]


def evaluate(model: ConAAE, mdata: MuData, labels_key: str | None = None) -> pd.DataFrame:
    """Score a model on cells that it was not trained on.

    Each modality is embedded alone. Scores that need pairs or labels appear where the data has them. Large data is
    scored on a fixed sample of 5,000 cells, and translations on one of 2,000 features.

    Parameters
    ----------
    model
        A trained model.
    mdata
        The held-out cells. Equal names mean one cell, also for a model that was trained without pairs.
    labels_key
        The column of true labels; by default the one used in training.

    Returns
    -------
    Columns ``metric``, ``source``, ``target``, ``value`` and ``n_cells``.
    """
    mdata = model._model().wrap(mdata, None)
    mdata = mdata[_sample(mdata.n_obs, MAX_CELLS)] if mdata.n_obs > MAX_CELLS else mdata
    latent, labels = {}, {}
    for name in model._model().held_by(mdata):
        rows = pd.DataFrame(model.get_latent_representation(mdata, name), mdata.mod[name].obs_names)
        latent[name] = rows[rows.any(axis=1)]
        column = (
            read_labels(mdata, name, model._model().options)
            if labels_key is None
            else find_column(mdata, name, labels_key)
        )
        labels[name] = pd.Series(dtype=object) if column is None else column[latent[name].index].dropna()
    if labels_key is not None and not any(map(len, labels.values())):
        raise ValueError(f"`labels_key={labels_key!r}` names no column with labels in these data.")
    scores = [score for name in latent for score in _label_scores(model, mdata, name, latent[name], labels[name])]
    for a, b in combinations(latent, 2):
        scores += _alignment_scores(a, b, latent, labels)
    for source, target in permutations(latent, 2):
        cells = latent[source].index.intersection(latent[target].index)
        if len(cells) > 1 and target in model._model().modality(source).translators:
            scores += _translation_scores(model, mdata, source, target, cells)
    return pd.DataFrame(scores, columns=["metric", "source", "target", "value", "n_cells"])


def _sample(n_items: int, at_most: int) -> np.ndarray:
    """Some positions, drawn with a fixed seed: an even stride could fall in step with the data's order."""
    return np.sort(np.random.default_rng(0).permutation(n_items)[:at_most])


def _label_scores(model: ConAAE, mdata: MuData, name: str, latent: pd.DataFrame, labels: pd.Series) -> Iterator[Score]:
    if 1 < labels.nunique() < len(labels):
        conservation = embedding.label_conservation(latent.loc[labels.index], labels)
        yield "label_conservation", name, name, conservation, len(labels)
    if len(labels) and model._model().fitted.classes:
        truth, guess = labels.to_numpy(str), model.predict(mdata, name)[labels.index].to_numpy(str)
        yield "label_accuracy", name, name, float((truth == guess).mean()), len(truth)
        yield "label_macro_f1", name, name, f1_score(truth, guess, labels=np.unique(truth), average="macro"), len(truth)


def _alignment_scores(a: str, b: str, latent: dict[str, pd.DataFrame], labels: dict[str, pd.Series]) -> Iterator[Score]:
    sides = [latent[a], latent[b]]
    modalities = np.repeat([a, b], [len(side) for side in sides])
    yield "modality_mixing", a, b, embedding.modality_mixing(np.vstack(sides), modalities), len(modalities)
    cells = latent[a].index.intersection(latent[b].index)
    if len(cells) > 1:
        both = latent[a].loc[cells], latent[b].loc[cells]
        yield "foscttm", a, b, alignment.foscttm(*both), len(cells)
        for k in (10, 50):
            yield f"recall_at_{k}", a, b, alignment.recall_at_k(*both, k), len(cells)
    if len(labels[a]) and len(labels[b]):
        query, reference = labels[b], labels[a]
        accuracy = alignment.nearest_label_accuracy(
            latent[b].loc[query.index], latent[a].loc[reference.index], query, reference
        )
        yield "nearest_label_accuracy", b, a, accuracy, len(query)


def _translation_scores(model: ConAAE, mdata: MuData, source: str, target: str, cells: pd.Index) -> Iterator[Score]:
    own = model._model().modality(target)
    features = [own.features[place] for place in _sample(len(own.features), MAX_FEATURES)]
    predicted, observed = predicted_and_observed(model._model(), mdata, source, target, cells, features)
    yield "rmse", source, target, prediction.rmse(predicted, observed), len(cells)
    correlations = prediction.feature_correlation(predicted, observed)
    yield "mean_correlation", source, target, float(np.nanmean(correlations)), len(cells)
    if own.feature_kind == "atac":
        yield "auprc", source, target, float(prediction.auprc(predicted, observed)), len(cells)
    rows, columns = (mdata.mod[name].obs_names.get_indexer(cells) for name in (source, target))
    matches = model.match(mdata, source=source, target=target)[rows]
    yield "matching_score", source, target, alignment.matching_score(matches, columns), len(cells)
