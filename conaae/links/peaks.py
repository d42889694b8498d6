"""Link peaks to the genes whose body or promoter they overlap."""

from collections.abc import Iterable, Sequence
from os import PathLike

import numpy as np
import pandas as pd

from conaae.core.messages import examples
from conaae.links.table import make_table

_INTERVAL = r"^(?P<chrom>.+)[:_-](?P<start>\d+)[_-](?P<end>\d+)$"
_COLUMN_NAMES = {
    "chrom": ("chrom", "chr", "chromosome", "seqnames", "seqname", "chromosome_name"),
    "start": ("start", "chromstart", "start_position", "gene_start"),
    "end": ("end", "chromend", "end_position", "gene_end"),
    "strand": ("strand",),
}


def peaks_to_genes(
    peaks: Iterable[str] | pd.DataFrame,
    genes: Iterable[str] | pd.DataFrame,
    *,
    gtf: str | PathLike | None = None,
    promoter: int = 2000,
    modalities: Sequence[str] = ("atac", "rna"),
    weight: float = 1.0,
) -> pd.DataFrame:
    """Link each peak to every gene whose body or promoter it overlaps.

    Parameters
    ----------
    peaks
        Names such as ``chr1:1-2``, ``chr1-1-2`` or ``1_1_2``, or a ``.var`` with such names or with coordinates.
    genes
        Gene symbols or IDs, or a ``.var``. Without ``gtf``, it needs columns for chromosome, start, end and, if known,
        strand, or Cell Ranger's ``interval``.
    gtf
        A gene annotation of the peaks' genome build, plain or gzipped.
    promoter
        The bases upstream of a gene that count as its own; on both sides where the strand is unknown.
    modalities
        The names of the two columns.
    weight
        Every link's weight: -1 for methylation.
    """
    import bioframe

    peaks, genes = (x if isinstance(x, pd.DataFrame) else pd.DataFrame(index=pd.Index(list(x))) for x in (peaks, genes))
    bodies = gene_coordinates(genes) if gtf is None else _from_gtf(gtf, genes.index)
    if bodies is None:
        raise ValueError(f"The genes have no coordinates among their columns ({examples(genes.columns)}). Pass `gtf=`.")
    regions = _parse(peaks.index.to_series())
    if regions.empty and (stated := gene_coordinates(peaks)) is not None:
        regions = stated
    bodies = bodies.assign(
        start=(bodies["start"] - promoter * (bodies["strand"] != "-")).clip(lower=0),
        end=bodies["end"] + promoter * (bodies["strand"] != "+"),
    )
    if regions.empty or bodies.empty:
        return make_table([], modalities)
    found = bioframe.overlap(regions, bodies, how="inner", suffixes=("", "_gene"))
    return make_table(zip(found["name"], found["name_gene"], strict=True), modalities, weight)


def gene_coordinates(var: pd.DataFrame) -> pd.DataFrame | None:
    """The coordinates that a `.var` holds, if any."""
    present = {str(column).casefold(): column for column in var.columns}
    found = {key: var[present[name]] for key, names in _COLUMN_NAMES.items() for name in names[::-1] if name in present}
    if {"chrom", "start", "end"} <= found.keys():
        return _tidy(pd.DataFrame(found))
    return _parse(var[present["interval"]]) if "interval" in present else None


def _parse(intervals: pd.Series) -> pd.DataFrame:
    return _tidy(intervals.astype(str).str.extract(_INTERVAL))


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    ends = table[["start", "end"]].astype(object).apply(pd.to_numeric, errors="coerce")
    keep = (ends.notna().all(axis=1) & table["chrom"].notna()).to_numpy()
    table, ends = table[keep], ends[keep].to_numpy(np.int64)
    strand = table["strand"].astype(str) if "strand" in table else pd.Series(".", table.index)
    columns = {
        "chrom": table["chrom"].astype(str).str.replace(r"(?i)^chr|\.0$", "", regex=True).to_numpy(object),
        "start": ends.min(1),
        "end": ends.max(1),
        "strand": strand.replace({"1": "+", "1.0": "+", "-1": "-", "-1.0": "-"}).to_numpy(object),
        "name": table.index.to_numpy(object),
    }
    return pd.DataFrame(columns).astype({"chrom": object})


def _from_gtf(path: str | PathLike, genes: pd.Index) -> pd.DataFrame:
    columns = {0: "chrom", 2: "feature", 3: "start", 4: "end", 6: "strand", 8: "attributes"}
    parts = pd.read_csv(path, sep="\t", comment="#", header=None, usecols=list(columns), dtype=str, chunksize=500_000)
    # Some annotations, UCSC's among them, list transcripts but no genes.
    records = pd.concat(part[part[2].isin(["gene", "transcript"])] for part in parts).rename(columns=columns)
    wanted = pd.Series(genes, genes.str.replace(r"^(ENS\w+)\.\d+$", r"\1", regex=True).str.casefold())
    wanted = wanted[~wanted.index.duplicated()]
    names = [
        records["attributes"].str.extract(pattern)[0].str.casefold().map(wanted)
        for pattern in (r'gene_name "([^"]+)"', r'gene_id "(ENS[^".]+|[^"]+)')
    ]
    named = records.set_index(names[0].where(names[0].notna(), names[1]).rename(None))
    if named.index.isna().all():
        raise ValueError(f"{path} has none of the genes, such as {examples(genes, 3)}, as a gene_name or gene_id.")
    spans = _tidy(named[named.index.notna()]).groupby(["name", "chrom", "strand"], as_index=False)
    return spans.agg(start=("start", "min"), end=("end", "max")).astype({"chrom": object})
