import os
import pickle

import mudata
import numpy as np
import pandas as pd
import pytest
import torch

from conaae import ConAAE
from conaae.write.saved import FORMAT
from tests.formats.make import outputs
from tests.helpers import ROOT, fit


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_opens_whole_without_its_data(model, saved, new_cells, capsys):
    assert torch.load(saved / "model.pt", weights_only=True)["conaae_format"] == FORMAT
    loaded = ConAAE.load(saved)
    for key, values in outputs(model, new_cells).items():
        np.testing.assert_array_equal(outputs(loaded, new_cells)[key], values)
    pd.testing.assert_frame_equal(loaded.diagnose(), model.diagnose())
    assert repr(loaded) == repr(model) and loaded.get_var_names() == model.get_var_names()
    loaded.view_anndata_setup(), ConAAE.view_setup_args(saved)
    assert capsys.readouterr().out.count("n_vars_rna") == 2
    loaded.save(saved, overwrite=True)
    with pytest.raises(ValueError, match="loaded without data"):
        loaded.predict()


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_every_released_format_gives_the_outputs_it_gave(number):
    folder = ROOT / "tests" / "formats" / str(number)
    model = ConAAE.load(folder)
    found = outputs(model, model.adata)
    with np.load(folder / "outputs.npz") as expected:
        assert set(expected) == set(found)
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, rtol=1e-3, atol=1e-3, err_msg=key)


def test_data_a_prefix_and_training_again(small, tmp_path):
    model = fit(small, epochs=2, labels_key="cell_type")
    model.save(tmp_path / "both", prefix="a_", save_anndata=True)
    loaded = ConAAE.load(tmp_path / "both", prefix="a_")
    assert isinstance(loaded.adata, mudata.MuData)
    np.testing.assert_array_equal(loaded.get_latent_representation(), model.get_latent_representation())
    loaded.train(2, accelerator="cpu")
    np.testing.assert_array_equal(loaded.get_latent_representation(), model.get_latent_representation())


def test_a_failed_save_leaves_the_old_model(model, saved, monkeypatch):
    def disk_fills(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = (saved / "model.pt").read_bytes()
    with pytest.raises(ValueError, match="overwrite=True"):
        model.save(saved)
    monkeypatch.setattr(torch, "save", disk_fills)
    with pytest.raises(OSError, match="No space"):
        model.save(saved, overwrite=True)
    assert os.listdir(saved) == ["model.pt"] and (saved / "model.pt").read_bytes() == before


@pytest.mark.parametrize("damage", ["truncated", "one byte"])
def test_a_damaged_file(saved, damage):
    content = bytearray((saved / "model.pt").read_bytes())
    content[content.index(ConAAE.load(saved).module.classifier.weight.cpu().detach().numpy().tobytes())] ^= 0xFF
    (saved / "model.pt").write_bytes(content[:5000] if damage == "truncated" else content)
    with pytest.raises(ValueError, match="truncated or damaged"):
        ConAAE.load(saved)


def test_a_newer_format(saved):
    torch.save({"conaae_format": FORMAT + 1, "conaae_version": "9.0"}, saved / "model.pt")
    with pytest.raises(ValueError, match="conaae 9.0.*Upgrade"):
        ConAAE.load(saved)


@pytest.mark.parametrize("dump", [torch.save, pickle.dump])
@pytest.mark.parametrize("call", [ConAAE.load, ConAAE.load_registry, ConAAE.view_setup_args])
def test_a_pickle_runs_no_code(tmp_path, dump, call):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with (tmp_path / "model.pt").open("wb") as file:
        dump({"conaae_format": FORMAT, "model": MakesFolder()}, file)
    with pytest.raises(ValueError, match="pickled objects"):
        call(tmp_path)
    assert not (tmp_path / "ran").exists()
