"""Every public call and the command, on simulated mosaic data of three sizes, or of those given."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
from mudata import MuData

from benchmarks.common import publish, timed
from conaae import ConAAE, links, metrics, pl
from conaae.datasets import simulate

FEATURES = {"rna": 3000, "atac": 15_000, "prot": 100}
ROUTE = {"source": "rna", "target": "prot"}


def command(*arguments):
    """Run Python in a new process."""
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def time_calls(n_cells, folder, accelerator="cpu"):
    """Seconds per call. Half of the cells have all three modalities; the others have one."""
    seconds = {}

    def clock(name, call, *arguments, **options):
        with timed(seconds, name):
            return call(*arguments, **options)

    cells = partial(simulate, n_cells, FEATURES, n_types=12, n_batches=4, overlap=0.5, seed=11)
    mdata = clock("datasets.simulate", cells)
    mdata.write_h5mu(folder / "in.h5mu")
    clock("links.peaks_to_genes", links.peaks_to_genes, mdata["atac"].var, mdata["rna"].var)
    clock("setup_mudata", ConAAE.setup_mudata, mdata, labels_key={"rna": "cell_type"}, batch_key="batch")
    model = ConAAE(mdata)
    clock("train", model.train, accelerator=accelerator)
    for name in ("get_latent_representation", "predict", "get_novelty", "diagnose"):
        clock(name, getattr(model, name))
    clock("translate, 100 proteins", model.translate, **ROUTE, interval=0.9)
    clock("translate, peaks by group", model.translate, source="rna", target="atac", groupby="cell_type")
    clock("translate, genes to zarr", model.translate, source="atac", target="rna", output=folder / "rna.zarr")
    clock("match", model.match, **ROUTE)
    clock("match, one to one", model.match, **ROUTE, one_to_one=True)
    clock("get_feature_associations", model.get_feature_associations, **ROUTE)
    clock("metrics.evaluate", metrics.evaluate, model, mdata)
    clock("save", model.save, folder / "model")
    clock("load", ConAAE.load, folder / "model")
    query = MuData({"rna": mdata["rna"].copy()})
    query["rna"].obs["batch"] = "new"
    clock("load_query_data", ConAAE.load_query_data, query, model)
    clock("write_to_mudata", model.write_to_mudata)
    clock("pl.embedding", pl.embedding, mdata, show=False)
    plt.close("all")
    options = ["--labels-key", "rna=cell_type", "--batch-key", "batch", "--accelerator", accelerator]
    clock(
        "conaae integrate",
        command,
        "-m",
        "conaae",
        "integrate",
        folder / "in.h5mu",
        "-o",
        folder / "out.h5mu",
        *options,
    )
    clock("conaae --help", command, "-m", "conaae", "--help")
    clock("import conaae", command, "-c", "import conaae")
    return seconds


def table(sizes, accelerator="cpu"):
    """A row per call and a column per size."""
    columns = {}
    for n_cells in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns[f"{n_cells:,} cells"] = time_calls(n_cells, Path(folder), accelerator)
    return [{"call": call} | {key: round(x[call], 2) for key, x in columns.items()} for call in [*columns.values()][0]]


if __name__ == "__main__":
    publish("timing", table([int(size) for size in sys.argv[1:]] or [1000, 10_000, 100_000]))
