"""The GPU tests, then training and embedding on the GPU beside the CPU. It needs no data."""

import sys

import pytest
import torch

from benchmarks.common import HERE, publish, timed
from conaae import ConAAE, metrics
from conaae.datasets import simulate

FEATURES = {"rna": 5000, "atac": 30_000}


def run(mdata, test, accelerator, batch_size):
    """One row."""
    row = {"accelerator": accelerator, "batch size": batch_size}
    model = ConAAE(mdata)
    with timed(row, "training s"):
        model.train(accelerator=accelerator, batch_size=batch_size)
    with timed(row, "embedding s"):
        model.get_latent_representation()
    return row | {"FOSCTTM": metrics.foscttm(*(model.get_latent_representation(test, name) for name in FEATURES))}


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    status, rows = pytest.main(["-m", "gpu", str(HERE.parent / "tests" / "test_gpu.py")]), []
    for setting, overlap in (("paired", 1), ("linked", 0)):
        mdata, test = simulate(100_000, FEATURES, overlap=overlap), simulate(2000, FEATURES, draw=1)
        ConAAE.setup_mudata(mdata)
        rows += [{"setting": setting} | run(mdata, test, *x) for x in (("cpu", 256), ("gpu", 256), ("gpu", 2048))]
    publish("gpu", rows)
    sys.exit(status)
