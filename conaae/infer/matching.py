"""Match the cells of two modalities."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from mudata import MuData

from conaae.core.chunks import to_tensor
from conaae.heads.matching import assign_one_to_one, best_partners
from conaae.infer.annotation import LATENT, annotate
from conaae.infer.encoding import Trained
from conaae.infer.translation import translator
from conaae.read.columns import complete_batches, find_groups

MAX_PARTNERS = 1000


def match(
    model: Trained, mdata: MuData, source: str, target: str, k: int, within: str | None, one_to_one: bool
) -> sp.csr_matrix:
    """Source cells x target cells. A cell with no measurement, or no candidate in its group, has an empty row."""
    translator(model, source, target)
    if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_PARTNERS:
        raise ValueError(f"`k` must be a whole number from 1 to {MAX_PARTNERS:,}, not {k!r}.")
    sides = [annotate(model, mdata, name, [LATENT]) for name in (source, target)]
    groups = [
        _groups(mdata, name, within, side.rows.present) for name, side in zip((source, target), sides, strict=True)
    ]
    shared = [group for group in groups[0] if group in groups[1]]
    if not shared:
        raise ValueError(
            f"{source!r} and {target!r} have no measured cells with the same value of `within={within!r}`."
        )
    device: torch.device = model.modality(source).projection.mean.device
    rows, columns, values = [], [], []
    for ours, theirs in ((groups[0][group], groups[1][group]) for group in shared):
        latent = to_tensor(sides[0].latent[ours], device), to_tensor(sides[1].latent[theirs], device)
        partners, probabilities, distances = best_partners(*latent, int(k), model.modality(source).temperatures[target])
        rows.append(ours.repeat(partners.shape[1]))
        columns.append(theirs[partners.ravel()])
        values.append((distances + 1e-9 if one_to_one else probabilities).ravel())
    shape = (len(sides[0].latent), len(sides[1].latent))
    matrix = sp.csr_matrix((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))), shape)
    return assign_one_to_one(matrix) if one_to_one else matrix


def _groups(mdata: MuData, name: str, within: str | None, present: np.ndarray) -> dict[str, np.ndarray]:
    rows = np.flatnonzero(present)
    if within is None:
        return {"": rows} if len(rows) else {}
    column = find_groups(mdata, name, within)
    if column is None:
        raise ValueError(f"`within={within!r}` names no column of `mdata.obs` or of modality {name!r}.")
    groups = np.asarray(complete_batches(column, name, within))[rows]
    return {str(group): rows[members] for group, members in pd.Series(rows).groupby(groups).indices.items()}
