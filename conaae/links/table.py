"""Make, read and check link tables."""

import csv
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from conaae.core.messages import examples

WEIGHT = "weight"
_SEPARATORS = (",", "\t", ";")


def make_table(pairs: Iterable[tuple[str, str]], modalities: Sequence[str], weight: float = 1.0) -> pd.DataFrame:
    """A table of distinct pairs."""
    return pd.DataFrame(list(dict.fromkeys(pairs)), columns=list(modalities), dtype=object).assign(weight=float(weight))


def read_table(path: str | PathLike, modalities: Sequence[str]) -> pd.DataFrame:
    """Read links from a UTF-8 text file, separated by commas, tabs or semicolons.

    Parameters
    ----------
    path
        The file. Its header is the first line that names two of the modalities.
    modalities
        The names of the modalities.

    Returns
    -------
    The table, with every value as text, so that a gene called ``NA`` or ``0610007`` keeps its name.
    """
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    known = {name.casefold(): name for name in (*modalities, WEIGHT)}
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            header = [known.get(cell.strip().casefold(), cell.strip()) for cell in _cells([line], separator)[0]]
            if len(set(header) & set(modalities)) >= 2:
                return _body(path, header, _cells(lines[number + 1 :], separator), number + 2)
    raise ValueError(
        f"No line of {path} names two of the modalities ({examples(modalities, 10)}); it starts with "
        f"{examples(lines[:1]) or 'nothing'}. Put the modalities' names in its header, separated by commas or tabs."
    )


def check_table(table: pd.DataFrame, modalities: Sequence[str]) -> pd.DataFrame:
    """Check a link table.

    Parameters
    ----------
    table
        Columns named after modalities, and an optional ``weight``. Others are ignored.
    modalities
        The names of the modalities.

    Returns
    -------
    Its modality columns and a finite ``weight``.
    """
    names = [name for name in table.columns if name in modalities]
    if len(names) < 2 or not table.columns[table.columns.isin([*names, WEIGHT])].is_unique:
        raise ValueError(
            f"A link table needs one column each for two or more of the modalities ({examples(modalities, 10)}), "
            f"but its columns are {examples(table.columns, 10)}. Rename them."
        )
    given = table[WEIGHT] if WEIGHT in table else pd.Series(1.0, table.index)
    weights = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~np.isfinite(weights)).any():
        raise ValueError(
            f"{bad.sum():,} link weights are not finite numbers: {examples(given[bad])}, first for "
            f"{examples(table[names].iloc[bad.argmax()])}. Write each as a number with a decimal point, like -0.5."
        )
    return table[names].astype(object).map(str, na_action="ignore").assign(weight=weights).reset_index(drop=True)


def _cells(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True)) or [[]]
    except csv.Error as error:
        raise ValueError(f"The link table cannot be read ({error}). Check its quotation marks.") from None


def _body(path: str | PathLike, header: list[str], rows: list[list[str]], first_line: int) -> pd.DataFrame:
    records = []
    for number, row in enumerate(rows, first_line):
        cells = [cell.strip() for cell in row]
        if any(cells[len(header) :]):
            raise ValueError(
                f"Line {number} of {path} has more values than its header: {examples(cells)}. Quote or remove them."
            )
        if sum(map(bool, cells)) > 1:
            records.append([cell or None for cell in cells[: len(header)]] + [None] * (len(header) - len(cells)))
    return pd.DataFrame(records, columns=header, dtype=object)
