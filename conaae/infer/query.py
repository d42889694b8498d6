"""Fit a query's new batches onto a trained model, changing nothing else."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from mudata import MuData

from conaae import keys
from conaae.core.chunks import to_tensor
from conaae.core.messages import examples, logger
from conaae.infer.encoding import Trained
from conaae.read.columns import find_column

NEW_BATCH = "query"


def name_batches(model: Trained, mdata: MuData) -> None:
    """Check the query's features. A modality with no batch column gets one, which calls all its cells one new batch."""
    names = model.held_by(mdata)
    for name in names:
        model.open(mdata, name)
    for name in names:
        key = _batch_key(model, name)
        if find_column(mdata, name, key) is None:
            taken = {batch for own in model.fitted.modalities.values() for batch in own.correction.names}
            batch = next(x for x in (NEW_BATCH, *(f"{NEW_BATCH}_{n + 2}" for n in range(len(taken)))) if x not in taken)
            mdata.mod[name].obs[key] = pd.Categorical([batch] * mdata.mod[name].n_obs)


def with_query_batches(model: Trained, mdata: MuData) -> Trained:
    """A model that also corrects the batches of this MuData."""
    if model.config.published:
        raise ValueError(
            "The published presets do not correct batches. Pass the query to the reference model's getters."
        )
    name_batches(model, mdata)
    batch_keys = {name: _batch_key(model, name) for name in model.held_by(mdata)}
    options = replace(model.options, batch_key=model.options.batch_key | batch_keys)
    model, modalities = replace(model, options=options), dict(model.fitted.modalities)
    for name in batch_keys:
        own, batches = modalities[name], model.open(mdata, name).batches
        assert batches is not None
        rows = model.encode(mdata, name, lambda scores, _: {"scores": scores}, announce_new_batches=False)
        new = np.flatnonzero(rows.present & (own.correction.codes(batches, len(batches)) < 0))
        if len(new):
            fresh = batches[new].remove_unused_categories()
            with torch.no_grad():
                scores = to_tensor(rows.values["scores"][new], own.projection.mean.device)
                modalities[name] = replace(own, correction=own.correction.with_new_batches(scores, fresh))
            logger.info(f"{name}: fitted {len(new):,} cells in new batches ({examples(fresh.categories)}).")
    return replace(model, fitted=replace(model.fitted, modalities=modalities))


def _batch_key(model: Trained, name: str) -> str:
    return model.options.batch_key.get(name, keys.QUERY_BATCH)
