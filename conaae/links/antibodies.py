"""Link antibodies, as panels spell them, to the genes of their targets."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files

import pandas as pd

from conaae.links.table import make_table

_CONTROL = re.compile(
    r"isotype|control|ctrl|hashtag|^hto|(?<![a-z])igg[1-4]|(mouse|rat|hamster|rabbit).?igg", re.IGNORECASE
)
_SEPARATOR = r"[\s_.:-]"
_PREFIX = re.compile(
    rf"^(adt|ab|prot|protein|cite|anti|hu|human|ms|mouse|rt|rat|hums|humsrt|msrt|[abc]\d{{4}}){_SEPARATOR}+",
    re.IGNORECASE,
)
_SUFFIX = re.compile(
    rf"{_SEPARATOR}+(total.?seq.?[a-d]?|adt|ab|prot|protein|cite|pabo|ahs\d+|[abc]\d{{4}}|human|mouse|recombinant)$",
    re.IGNORECASE,
)
_GREEK = str.maketrans({"α": "a", "β": "b", "γ": "g", "δ": "d", "ε": "e"})


def antibodies_to_genes(
    antibodies: Iterable[str], genes: Iterable[str], *, modalities: Sequence[str] = ("prot", "rna")
) -> pd.DataFrame:
    """Link antibodies to human or mouse genes.

    Names such as ``CD8a_TotalSeqB``, ``ADT_CD102_A0104`` and ``CD4-1`` are understood. Isotype controls and hashtags
    are left out, and so are antibodies whose gene is not among ``genes``.

    Parameters
    ----------
    antibodies
        The protein modality's feature names.
    genes
        Gene symbols, in any letter case.
    modalities
        The names of the two columns.
    """
    by_symbol = {gene.upper(): gene for gene in genes}
    pairs = []
    for antibody in antibodies:
        if not _CONTROL.search(antibody):
            pairs += [(antibody, by_symbol[symbol]) for symbol in _symbols(antibody, by_symbol)]
    return make_table(pairs, modalities)


def _symbols(antibody: str, genes: dict[str, str]) -> list[str]:
    """The genes of the first reading of the name that is a known target or a gene symbol."""
    for reading in _readings(antibody):
        if targets := _targets().get(_plain(reading)):
            return [symbol for symbol in targets if symbol in genes]
        if own := [symbol for symbol in (reading.upper(), _plain(reading)) if symbol in genes]:
            return own[:1]
    return []


def _readings(antibody: str) -> Iterator[str]:
    name, previous = antibody.strip().translate(_GREEK), None
    while name != previous:
        name, previous = _SUFFIX.sub("", _PREFIX.sub("", name)), name
    # The whole name, then what stands outside and inside its brackets, as in `CD115(CSF-1R)` or `CD279|PDCD1`.
    for part in (name, *re.split(r"[()|]", name)):
        yield part.strip(" _")
        yield re.sub(rf"{_SEPARATOR}\d$", "", part.strip(" _"))  # a second clone, or a name made unique
    if leading := re.match(r"(?i)CD\d+[a-z]{0,2}(?![a-z\d])|[^_:]+(?=[_:])", name):
        yield leading.group()


def _plain(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "", name.upper())


@cache
def _targets() -> dict[str, list[str]]:
    lines = files("conaae.links").joinpath("antibody_targets.txt").read_text("utf-8").splitlines()
    entries = [line.split(":") for line in lines if line and not line.startswith("#")]
    return {_plain(name): symbols.split() for names, symbols in entries for name in names.split()}
