"""Clusters and DDP, on loopback."""

import os
import subprocess
import sys

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster

from conaae import ConAAE
from conaae.datasets import simulate
from tests.helpers import ROOT, fit, foscttm

pytestmark = pytest.mark.filterwarnings("ignore:Port 8787")

DDP_SCRIPT = """
import sys
import torch
from conaae.datasets import simulate
from tests.helpers import fit

model = fit(simulate(600), train={"devices": int(sys.argv[1]), "strategy": sys.argv[2]})
model.save(f"rank{model.trainer.global_rank}")
"""


def test_passes_run_on_a_cluster_and_survive_a_dying_worker(tmp_path, monkeypatch):
    monkeypatch.setattr("conaae.read.matrix.SPARSE_CHUNK_ROWS", 100)
    mdata, marker = simulate(600), str(tmp_path / "died")
    alone = fit(mdata, labels_key="cell_type")
    expected = alone.get_latent_representation(), alone.translate(source="rna", target="atac").X

    def read(block, block_id=None):
        if block_id[0] == 3 and os.path.exists(f"{marker}.armed") and not os.path.exists(marker):
            os.mkdir(marker)
            os._exit(1)
        return block

    mdata = simulate(600)
    dense = dask.array.from_array(mdata["rna"].X.toarray(), (100, -1))
    mdata["rna"].X = dense.map_blocks(read, meta=np.empty((0, 0), np.float32))
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        model = fit(mdata, labels_key="cell_type")
        os.mkdir(f"{marker}.armed")
        latent = model.get_latent_representation()
        model.translate(source="rna", target="atac", output=tmp_path / "atac.zarr")
    assert os.path.exists(marker)
    np.testing.assert_allclose(latent, expected[0], atol=1e-4)
    np.testing.assert_allclose(dask.array.from_zarr(tmp_path / "atac.zarr" / "X"), expected[1], atol=1e-4)


def train_by_script(folder, devices, strategy):
    (folder / "train.py").write_text(DDP_SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "train.py", str(devices), strategy], cwd=folder, env=environment, check=True, timeout=300
    )
    return ConAAE.load(folder / "rank0")


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """With the same threads as the two processes: another count rounds differently, which can flip a latent axis."""
    return train_by_script(tmp_path_factory.mktemp("alone"), 1, "auto")


@pytest.mark.parametrize("strategy", ["ddp", "ddp_notebook"])
def test_two_processes_train_one_model_as_good_as_one_process_does(tmp_path, strategy, alone):
    new, shared = simulate(300, draw=1), train_by_script(tmp_path, 2, strategy)
    assert len(shared.history["train_loss"]) == 8
    assert foscttm(shared, new) == pytest.approx(foscttm(alone, new), abs=0.004)
    ours, theirs = shared.get_latent_representation(new), alone.get_latent_representation(new)
    assert np.mean((ours * theirs).sum(1)) > 0.95 and not np.array_equal(ours, theirs)
    if strategy == "ddp":
        np.testing.assert_array_equal(ConAAE.load(tmp_path / "rank1").get_latent_representation(new), ours)
    assert {path.name for path in tmp_path.iterdir()} <= {"train.py", "rank0", "rank1"}
