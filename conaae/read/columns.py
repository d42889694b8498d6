"""Label and batch columns, found wherever the user keeps them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from mudata import MuData

from conaae import keys
from conaae.core.messages import examples

type ColumnKey = str | Mapping[str, str] | None
# What `astype(str)` leaves of a missing value, and an empty spreadsheet cell.
MISSING_TEXT = ("", "nan", "<NA>", "None")


def as_text(column: pd.Series) -> pd.Series:
    """Values as text, with whole numbers written without a point and NaN where one is missing."""
    codes, values = pd.factorize(column)
    texts = [str(int(x)) if isinstance(x, float | np.floating) and float(x).is_integer() else str(x) for x in values]
    lookup = np.array([*(np.nan if text.strip() in MISSING_TEXT else text for text in texts), np.nan], object)
    return pd.Series(lookup[codes], column.index, dtype=object)


def find_column(mdata: MuData, modality: str, key: str) -> pd.Series | None:
    """One modality's values of a column that is in its own `obs`, in `mdata.obs`, or there with its prefix."""
    obs = mdata.mod[modality].obs
    own = as_text(obs[key]) if key in obs else None
    shared, prefixed = (_from_mudata(mdata, name, obs.index) for name in (key, f"{modality}:{key}"))
    # mudata's prefixed column is a copy that goes stale, so it never overrules or contradicts the original.
    own = prefixed if own is None else own
    if own is None or shared is None:
        return shared if own is None else own
    clash = own.notna() & shared.notna() & (own != shared)
    if clash.any():
        raise ValueError(
            f"Column {key!r} differs between `mdata.obs` and modality {modality!r} in {clash.sum():,} cells "
            f"({examples(obs.index[clash], 3)}). Delete or rename the one that is out of date."
        )
    return own.where(own.notna(), shared)


def find_groups(mdata: MuData, modality: str, key: str) -> pd.Series | None:
    """As `find_column`, to group or colour by. A modality's predicted labels rightly differ from the fused ones."""
    obs = mdata.mod[modality].obs
    is_own_result = key in obs and key in (keys.LABEL, keys.beside_given(keys.LABEL))
    return as_text(obs[key]) if is_own_result else find_column(mdata, modality, key)


def resolve_keys(mdata: MuData, modalities: list[str], key: ColumnKey, argument: str) -> dict[str, str]:
    """For each modality that has it, the column that the user means."""
    if key is None:
        return {}
    if isinstance(key, str):
        prefix, _, rest = key.partition(":")
        if prefix in modalities and rest and key not in mdata.mod[prefix].obs:
            key = {prefix: rest}
    wanted = dict.fromkeys(modalities, key) if isinstance(key, str) else dict(key)
    found = {name: column for name, column in wanted.items() if find_column(mdata, name, column) is not None}
    if not found or (not isinstance(key, str) and len(found) < len(wanted)):
        columns = {*mdata.obs.columns, *(column for name in modalities for column in mdata.mod[name].obs.columns)}
        raise ValueError(
            f"`{argument}={key!r}` names no column of `mdata.obs` or of the modality's own `obs`. "
            f"The columns are: {examples(sorted(map(str, columns)), 20) or 'none'}."
        )
    return found


def check_category_count(column: pd.Series, modality: str, key: str, limit: int, what: str) -> None:
    """Refuse a column with too many values, such as cell IDs."""
    n_values, n_cells = column.nunique(), column.notna().sum()
    if n_values > limit or (n_values > 20 and n_values > 0.9 * n_cells):
        raise ValueError(
            f"Column {key!r} of modality {modality!r} has {n_values:,} different values in {n_cells:,} cells "
            f"({examples(column.dropna(), 3)}), which are too many {what}: the limit is {limit:,}, shared among "
            "cells. Is it a cell ID or a measurement? Name a column of categories."
        )


def complete_batches(column: pd.Series, modality: str, key: str) -> pd.Categorical:
    """The batch of every cell."""
    if column.isna().any():
        raise ValueError(
            f"Batch column {key!r} is missing for {column.isna().sum():,} cells of modality {modality!r} "
            f"({examples(column.index[column.isna()], 3)}). Give them a batch, or remove them."
        )
    return pd.Categorical(column, sorted(column.unique()))


def _from_mudata(mdata: MuData, key: str, cells: pd.Index) -> pd.Series | None:
    if key not in mdata.obs:
        return None
    column = as_text(mdata.obs[key])
    column = column[~column.index.duplicated()].reindex(cells)
    return column if column.notna().any() else None
