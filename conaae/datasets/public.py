"""Public data sets, downloaded from pinned commits and checked against their checksums.

Every loader takes the same two arguments. Their defaults can be set by `CONAAE_CACHE` and `CONAAE_MIRROR`.
"""

import os
import pickletools
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from conaae.read.files import quiet_mudata

_ORIGIN = "https://raw.githubusercontent.com"


def scicar_a549(cache_dir: str | Path | None = None, *, mirror: str | None = None) -> MuData:
    """sci-CAR of 1,791 A549 cells after 0, 1 or 3 hours of dexamethasone (Cao et al. 2018), as Con-AAE used them.

    Parameters
    ----------
    cache_dir
        The folder for downloads; by default ``$CONAAE_CACHE``, or the system's cache folder.
    mirror
        An address that serves the files as ``<set>/<file>``; by default ``$CONAAE_MIRROR``, or GitHub.

    Returns
    -------
    ``rna`` (2,613 unnamed genes) and ``atac`` (815 motif counts), with the treatment time in ``.obs["cell_type"]`` and
    the Con-AAE authors' class in ``.obs["paper_label"]``.
    """
    paths = _fetch("scicar_a549", cache_dir, mirror)
    # The file is a pickled list of names. Its strings are read without unpickling it.
    names = pd.Index(
        [x for _, x, _ in pickletools.genops(paths["shared_cells.pkl"].read_bytes()) if isinstance(x, str)]
    )
    atac = pd.read_csv(paths["atac.csv"], index_col=0)
    rows = names.str.replace("-", ".").get_indexer(atac.index)
    hours = pd.read_csv(paths["GSM3271040_RNA_sciCAR_A549_cell.txt"], index_col=0)["treatment_time"][names[rows]]
    obs = pd.DataFrame({"cell_type": pd.Categorical([f"{x:.0f}h" for x in hours])}, names[rows])
    obs["paper_label"] = pd.read_csv(paths["label.csv"], index_col=0)["label"][atac.index].to_numpy()
    rna = sp.load_npz(paths["diff_expr_shared_cells.npz"]).T.tocsr()[rows]
    genes = [f"gene_{number}" for number in range(rna.shape[1])]
    return _join(rna=_counts(rna, obs, genes), atac=_counts(atac.to_numpy(), obs, list(atac.columns)))


def snare_cortex(cache_dir: str | Path | None = None, *, mirror: str | None = None) -> MuData:
    """SNARE-seq of 10,309 nuclei of adult mouse cortex (Chen, Lake and Zhang 2019), with scMoMaT's features.

    Parameters
    ----------
    cache_dir
        The folder for downloads; by default ``$CONAAE_CACHE``, or the system's cache folder.
    mirror
        An address that serves the files as ``<set>/<file>``; by default ``$CONAAE_MIRROR``, or GitHub.

    Returns
    -------
    ``rna`` (1,677 genes) and ``atac`` (25,734 mm10 peaks), with ``.obs["cell_type"]``, ``["cell_type_coarse"]`` and
    ``["batch"]``, and scMoMaT's peak-to-gene table in ``mdata.uns["links"]``.
    """
    paths = _fetch("snare_cortex", cache_dir, mirror)
    columns = {"Ident": "cell_type", "cluster (remapped)": "cell_type_coarse", "Batch": "batch"}
    obs = pd.read_csv(paths["meta_c1.csv"], index_col=0)[list(columns)].rename(columns=columns).astype("category")
    genes = paths["genes.txt"].read_text().split()
    peaks = ["{}:{}-{}".format(*name.rsplit("_", 2)) for name in paths["regions.txt"].read_text().split()]
    rna, atac, links = (sp.load_npz(paths[f"{name}.npz"]) for name in ("GxC1", "RxC1", "GxR"))
    mdata = _join(rna=_counts(rna.T, obs, genes), atac=_counts(atac.T, obs, peaks))
    gene_rows, peak_rows = links.nonzero()
    mdata.uns["links"] = pd.DataFrame({"atac": np.array(peaks)[peak_rows], "rna": np.array(genes)[gene_rows]})
    return mdata


def cite_pbmc(cache_dir: str | Path | None = None, *, mirror: str | None = None) -> MuData:
    """10x Genomics CITE-seq of 10,849 PBMCs, as filtered by Gayoso et al. 2021. One of two batches has RNA only.

    Parameters
    ----------
    cache_dir
        The folder for downloads; by default ``$CONAAE_CACHE``, or the system's cache folder.
    mirror
        An address that serves the files as ``<set>/<file>``; by default ``$CONAAE_MIRROR``, or GitHub.

    Returns
    -------
    ``rna`` (4,000 genes) and ``prot`` (14 antibodies, 6,855 cells), with ``.obs["batch"]``, and in
    ``.obs["cell_type"]`` the types that Wang et al. 2020 gated on protein, for 5,994 cells.
    """
    paths = _fetch("cite_pbmc", cache_dir, mirror)
    types = pd.read_csv(paths["truth_10X10k.csv"], index_col=0)["trueType"]
    types = types[types.str.casefold() != "unknown"].add_prefix("pbmc10k:")

    def read(assay: str, *batches: str) -> AnnData:
        tables = {
            x: pd.read_csv(paths[f"{x}_harmo_{assay}.csv.gz"], index_col=0).T.add_prefix(f"{x}:", 0) for x in batches
        }
        table = pd.concat(tables)
        obs = pd.DataFrame({"batch": table.index.get_level_values(0)}, table.index.get_level_values(1))
        return _counts(table.to_numpy(), obs.assign(cell_type=types).astype("category"), list(table.columns))

    return _join(rna=read("rna", "pbmc10k", "pbmc5k"), prot=read("pro", "pbmc10k"))


def _fetch(name: str, cache_dir: str | Path | None, mirror: str | None) -> dict[str, Path]:
    folder = Path(cache_dir or os.environ.get("CONAAE_CACHE") or pooch.os_cache("conaae")) / name
    mirror, paths = mirror or os.environ.get("CONAAE_MIRROR"), {}
    for line in files("conaae.datasets").joinpath("sources.tsv").read_text().splitlines():
        owner, source, checksum = line.split("\t")
        if owner == name:
            file = source.rpartition("/")[2]
            url = f"{mirror.rstrip('/')}/{name}/{file}" if mirror else f"{_ORIGIN}/{source}"
            paths[file] = Path(pooch.retrieve(url, f"sha256:{checksum}", file, folder, progressbar=True))
    return paths


def _counts(values: np.ndarray | sp.spmatrix, obs: pd.DataFrame, features: list[str]) -> AnnData:
    return AnnData(sp.csr_matrix(values, dtype=np.float32), obs.copy(), pd.DataFrame(index=features))


def _join(**modalities: AnnData) -> MuData:
    with quiet_mudata():
        return MuData(modalities)
