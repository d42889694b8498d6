"""The links that `links="auto"` finds."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from conaae.links.antibodies import antibodies_to_genes
from conaae.links.peaks import gene_coordinates, peaks_to_genes
from conaae.links.table import make_table

_METHYLATION = ("methyl", "mch", "mcg", "snmc", "5mc")
_SYMBOL_COLUMNS = ("gene_symbols", "gene_symbol", "gene_name", "gene_names", "symbol", "feature_name")


def equal_names(
    first: Iterable[str], second: Iterable[str], *, modalities: Sequence[str] = ("rna", "activity"), weight: float = 1.0
) -> pd.DataFrame:
    """Link features whose names are equal in any letter case, such as genes and their gene activity.

    Parameters
    ----------
    first
        One modality's feature names.
    second
        The other's.
    modalities
        The names of the two columns.
    weight
        Every link's weight: -1 for methylation.
    """
    by_name: dict[str, list[str]] = {}
    for name in second:
        by_name.setdefault(name.casefold(), []).append(name)
    return make_table(((a, b) for a in first for b in by_name.get(a.casefold(), ())), modalities, weight)


def between(features: Mapping[str, pd.DataFrame], kinds: Mapping[str, str]) -> pd.DataFrame:
    """Find links between two modalities by name, antibody or position.

    Equal names are linked with weight 1, or -1 if just one modality's name says that it is methylation. Names that are
    only numbered, such as ``0`` or ``PC_1``, and the columns of embeddings, are never linked.

    Parameters
    ----------
    features
        The two modalities' ``.var``, by name.
    kinds
        Each modality's kind.
    """
    (a, var_a), (b, var_b) = features.items()
    if "embedding" in (kinds[a], kinds[b]):
        return make_table([], (a, b))
    is_methylation = [
        name.casefold() in ("met", "meth", "mc") or any(x in name.casefold() for x in _METHYLATION) for name in (a, b)
    ]
    weight = -1.0 if sum(is_methylation) == 1 else 1.0
    named = [
        var.index[: 0 if _only_numbered(var.index) and kinds[name] not in ("rna", "protein") else None]
        for name, var in features.items()
    ]
    tables = [equal_names(*(x[~x.str.isdigit()] for x in named), modalities=(a, b), weight=weight)]
    for (other, var), (genes, gene_var) in (((a, var_a), (b, var_b)), ((b, var_b), (a, var_a))):
        if kinds[other] == "protein" and kinds[genes] != "protein":
            return _by_symbol(var.index, gene_var, (other, genes)).assign(weight=weight)
        if kinds[other] != "rna" and kinds[genes] == "rna" and gene_coordinates(gene_var) is not None:
            tables.append(peaks_to_genes(var, gene_var, modalities=(other, genes), weight=weight))
    return pd.concat(tables, ignore_index=True)


def _only_numbered(names: pd.Index) -> bool:
    return names.str.fullmatch(r"(?i)(pc|lsi|dim|v|x|factor|topic|feature|var|component)?[_ .-]?\d+").all()


def _by_symbol(antibodies: pd.Index, genes: pd.DataFrame, modalities: tuple[str, str]) -> pd.DataFrame:
    """Genes may go by their IDs, with their symbols in a column."""
    options = [genes.index, *(genes[column].astype(str) for column in _SYMBOL_COLUMNS if column in genes)]
    tables = []
    for symbols in options:
        table = antibodies_to_genes(antibodies, symbols, modalities=modalities)
        feature_of = dict(zip(symbols, genes.index, strict=True))
        tables.append(table.assign(**{modalities[1]: table[modalities[1]].map(feature_of)}))
    return max(tables, key=len)
