"""100,000 and 1,000,000 simulated cells from disk, each run in its own process. It needs 18 GB of disk."""

import json
import subprocess
import sys

import h5py
import mudata as md
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import sparse_dataset, write_elem

from benchmarks.common import CACHE, peak_gb, publish, timed
from conaae import ConAAE
from conaae.datasets import simulate

FEATURES = {"rna": 20_000, "atac": 100_000}
SHARES, RARE = [0.111] * 9 + [0.001], "type 9"
PART = 25_000


def write(n_cells, path):
    """Write the file in parts: the annotations with mudata, then each matrix by appending."""
    scratch, obs = path.with_suffix(".partial"), []
    with h5py.File(scratch, "w") as file:
        for draw in range(n_cells // PART):
            part = simulate(PART, FEATURES, n_types=SHARES, depth=1020, draw=draw)
            obs.append(part["rna"].obs)
            for name, adata in part.mod.items():
                if draw:
                    sparse_dataset(file[name]).append(adata.X)
                else:
                    write_elem(file, name, adata.X, dataset_kwargs={"indptr_dtype": "int64", "chunks": (2**14,)})
    frames = md.MuData({name: AnnData(obs=pd.concat(obs), var=adata.var) for name, adata in part.mod.items()})
    frames.write_h5mu(scratch.with_suffix(".frames"))
    with h5py.File(scratch, "a") as file, h5py.File(scratch.with_suffix(".frames")) as source:
        for key in source:
            source.copy(key, file)
        file.attrs.update(source.attrs)
        for name in FEATURES:
            file["mod"][name].pop("X", None)
            file.move(name, f"mod/{name}/X")
    scratch.with_suffix(".frames").unlink()
    scratch.rename(path)


def plain_pass(path):
    """Seconds to read both matrices in chunks of 5,000 cells and multiply each by 110 columns, with scipy."""
    seconds = {}
    with timed(seconds, "all"), h5py.File(path) as file:
        for name, n_features in FEATURES.items():
            matrix, columns = sparse_dataset(file["mod"][name]["X"]), np.ones((n_features, 110), np.float32)
            for start in range(0, matrix.shape[0], 5000):
                matrix[start : start + 5000] @ columns
    return seconds["all"]


def run(path, setting):
    """The costs, and the rare type's share of the cells that lie nearest to the centre of its RNA cells."""
    row, mdata = {}, md.read_h5mu(path, backed="r")
    with timed(row, "setup s"):
        ConAAE.setup_mudata(
            mdata, paired=setting == "paired", labels_key={"rna": "cell_type"} if setting == "linked" else None
        )
    with timed(row, "training s"):
        model = ConAAE(mdata)
        model.train()
    with timed(row, "embedding s"):
        rna, atac = (model.get_latent_representation(modality=name) for name in FEATURES)
    row["peak GB"] = peak_gb()
    rare = (mdata["rna"].obs["cell_type"] == RARE).to_numpy()
    for name, latent in (("RNA", rna), ("ATAC", atac)):
        row[f"rare type, {name}"] = float(rare[np.argsort(-latent @ rna[rare].mean(0))[: rare.sum()]].mean())
    return row


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(run(*sys.argv[1:])))
        sys.exit()
    CACHE.mkdir(exist_ok=True)
    rows = []
    for n_cells in (100_000, 1_000_000):
        if not (path := CACHE / f"simulated-{n_cells}.h5mu").exists():
            write(n_cells, path)
        baseline = plain_pass(path)
        for setting in ("paired", "linked"):
            row = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.scale", path, setting]))
            total = sum(value for key, value in row.items() if key.endswith(" s"))
            rows.append(
                {"cells": f"{n_cells:,}", "setting": setting}
                | row
                | {"plain pass s": baseline, "passes": total / baseline}
            )
        publish("scale", rows)
