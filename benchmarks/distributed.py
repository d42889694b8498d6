"""When a second process pays: one pass with and without a dask cluster, and training with and without DDP."""

import os

from distributed import Client, LocalCluster

from benchmarks.common import publish, timed
from conaae import ConAAE
from conaae.datasets import simulate

if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    mdata, seconds = simulate(20_000, {"rna": 5000, "atac": 30_000}), {}
    ConAAE.setup_mudata(mdata)
    for title, options in (("one process", {}), ("two under DDP", {"devices": 2, "strategy": "ddp_notebook"})):
        model = ConAAE(mdata)
        with timed(seconds, f"training, {title}"):
            model.train(accelerator="cpu", **options)
    with timed(seconds, "embedding, one process"):
        model.get_latent_representation()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        model.get_latent_representation(mdata["rna"][:10_000], "rna")  # the workers import conaae
        with timed(seconds, "embedding, two dask workers"):
            model.get_latent_representation()
    publish("distributed", [{"run": key, "seconds": value} for key, value in seconds.items()])
