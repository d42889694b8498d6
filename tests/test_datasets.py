import pickle

import mudata
import numpy as np
import pandas as pd
import pytest

from conaae import datasets
from tests.helpers import DATA, THREE, needs_data, served


def test_simulate_follows_its_arguments():
    mdata = datasets.simulate(900, THREE, n_types=[0.9, 0.1], n_batches=3, overlap=1 / 3, depth=200)
    assert mdata.n_obs == 900 and [x.shape for x in mdata.mod.values()] == [(500, 200), (500, 400), (500, 20)]
    rna = mdata["rna"]
    assert rna.obs["batch"].nunique() == 3 and (rna.obs["cell_type"] == "type 1").mean() == pytest.approx(0.1, abs=0.04)
    assert (rna.X.data % 1 == 0).all() and rna.X.sum() / 500 == pytest.approx(200, rel=0.1)
    assert (datasets.simulate(50)["rna"].X != datasets.simulate(50)["rna"].X).nnz == 0


@needs_data
@pytest.mark.parametrize("name", ["scicar_a549", "snare_cortex", "cite_pbmc"])
def test_a_loader_gives_the_reference_copy(name, tmp_path, monkeypatch):
    monkeypatch.setattr(pickle, "load", None)
    monkeypatch.setattr(pickle, "loads", None)
    with served(DATA / "upstream") as mirror:
        loaded = getattr(datasets, name)(tmp_path, mirror=mirror)
    for key, expected in mudata.read_h5mu(DATA / f"{name}.h5mu").mod.items():
        assert (loaded[key].X != expected.X).nnz == 0
        ours, theirs = (pd.factorize(x.obs["cell_type"])[0] for x in (loaded[key], expected))
        np.testing.assert_array_equal(ours, theirs)
    assert (tmp_path / name).is_dir()


def test_a_download_with_the_wrong_checksum_is_refused(tmp_path):
    (tmp_path / "cite_pbmc").mkdir()
    (tmp_path / "cite_pbmc" / "pbmc10k_harmo_rna.csv.gz").write_text("something else")
    with served(tmp_path) as mirror, pytest.raises(ValueError, match="SHA256"):
        datasets.cite_pbmc(tmp_path / "cache", mirror=mirror)
    assert not list((tmp_path / "cache").rglob("*.gz"))
