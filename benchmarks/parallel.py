"""When a dask cluster or DDP pays: two processes of one thread each beside one, on two idle cores."""

import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import zarr
from anndata.experimental import read_elem_lazy
from anndata.io import write_elem
from distributed import Client

from benchmarks.common import publish, timed
from conaae import ConAAE
from conaae.datasets import simulate

FEATURES = {"rna": 5000, "atac": 30_000}
N_CELLS = 200_000


@contextmanager
def two_workers():
    """A cluster on loopback. Its start, and the workers' imports, stay off the clock."""
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        client.run(exec, "import conaae.model")
        yield


def time_embedding(model, mdata, job):
    """One row."""
    row = {"job": job}
    for column, processes in (("one process", nullcontext), ("two processes", two_workers)):
        with processes(), timed(row, column):
            model.get_latent_representation(mdata)
    return row


if __name__ == "__main__":
    mdata, training = simulate(N_CELLS, FEATURES, depth=1000), {"job": "training under DDP"}
    ConAAE.setup_mudata(mdata)
    for column, options in (("two processes", {"devices": 2, "strategy": "ddp_notebook"}), ("one process", {})):
        model = ConAAE(mdata)
        with timed(training, column):
            model.train(accelerator="cpu", **options)
    rows = [time_embedding(model, mdata, "embedding from memory")]
    with tempfile.TemporaryDirectory() as folder:
        store = zarr.open_group(Path(folder) / "matrices.zarr", mode="w")
        for name, adata in mdata.mod.items():
            write_elem(store, name, adata.X)
            adata.X = read_elem_lazy(store[name])
        rows.append(time_embedding(model, mdata, "embedding from zarr, as dask arrays"))
    publish("parallel", [*rows, training])
