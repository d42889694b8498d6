"""The cells that every method sees, and the truth that is held back from all of them."""

from dataclasses import dataclass
from pathlib import Path

import mudata as md
import numpy as np
import pandas as pd
from anndata import AnnData

SCORED_CELLS = 2000


@dataclass
class Task:
    """RNA and one other modality. Where the truth is paired, `test_rna` and `test_other` share their rows."""

    setting: str
    other_name: str
    rna: AnnData
    other: AnnData
    test_rna: AnnData
    test_other: AnnData
    links: pd.DataFrame | None = None
    other_labels: np.ndarray | None = None
    partner_rows: np.ndarray | None = None


def bare(adata, columns=()):
    """A copy without the annotations that a method must not see."""
    return AnnData(adata.X.copy(), obs=adata.obs[list(columns)].copy(), var=adata.var[[]].copy())


def load_task(folder: Path, setting: str, name: str) -> Task:
    """`paired`: 80% train as pairs. `batch`: the last batch is held out. `linked`: no pairs, labels on RNA."""
    mdata = md.read_h5mu(folder / f"{name}.h5mu")
    other_name = next(key for key in mdata.mod if key != "rna")
    rna, other = mdata["rna"], mdata[other_name]
    both = rna.obs_names.intersection(other.obs_names)
    if len(both):
        rna, other = rna[both].copy(), other[both].copy()
    rng = np.random.default_rng(0)
    if setting == "linked":
        order = rng.permutation(other.n_obs)
        shuffled = bare(other[order])
        shuffled.obs_names = [f"other_{i}" for i in range(len(order))]
        labelled = bare(rna, ["cell_type"])
        links = pd.read_csv(folder / f"{name}.links.csv")
        truth = other.obs["cell_type"].to_numpy(object)[order]
        partners = np.argsort(order) if len(both) else None
        return Task(setting, other_name, labelled, shuffled, labelled, shuffled, links, truth, partners)
    if setting == "batch":
        held_out = (rna.obs["batch"] == max(rna.obs["batch"].unique())).to_numpy()
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    else:
        train, test = np.split(rng.permutation(rna.n_obs), [int(0.8 * rna.n_obs)])
    return Task(setting, other_name, bare(rna[train]), bare(other[train]), bare(rna[test]), bare(other[test]))
