"""Paired and mosaic data, through the public API."""

import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData
from scvi.model.base import BaseModelClass
from scvi.train import Trainer
from sklearn.metrics import adjusted_rand_score

import conaae
from conaae import ConAAE
from conaae.datasets import simulate
from conaae.train.config import PRESETS
from conaae.write.files import write_mudata
from tests.helpers import CITE, THREE, accuracy, fit, foscttm, join, with_values


def test_it_is_an_scvi_tools_model(model, capsys):
    assert isinstance(model, BaseModelClass) and isinstance(model.trainer, Trainer) and model.is_trained
    assert model.registry_["setup_args"]["labels_key"] == {"rna": "cell_type"}
    assert model.summary_stats["n_vars_atac"] == 400
    model.view_anndata_setup()
    assert "n_cells_prot" in capsys.readouterr().out
    model.to_device("cpu")
    assert str(model.device) == "cpu"


def test_history_has_every_term_and_the_loss_falls(model):
    terms = [*PRESETS["default"].weights, "discriminator"]
    assert {"adversarial", "cycle", "contrast", "triplet"} < set(terms)
    assert set(model.history) == {"train_loss", "validation_error", *(f"{term}_loss" for term in terms)}
    for key in ("train_loss", "validation_error"):
        assert model.history[key][key].iloc[-1] < 0.9 * model.history[key][key].iloc[0]


def test_it_shows_what_it_understood(model):
    for fact in ("trained, on cpu", "rna (rna): 2,000 cells, 200 features, 5 labels", "rna and prot: 2,000 pairs"):
        assert fact in repr(model)


@pytest.mark.parametrize("other", ["atac", "prot"])
def test_new_cells_align_and_get_labels(model, new_cells, other):
    assert foscttm(model, new_cells, "rna", other) < 0.08
    assert accuracy(model, new_cells, other) > 0.9


def test_a_chain_aligns_modalities_that_share_no_cell(new_cells):
    cells = simulate(1600, THREE)
    chain = fit(join(rna=cells["rna"], atac=cells["atac"][:800], prot=cells["prot"][800:]), epochs=None, links=None)
    assert foscttm(chain, new_cells, "atac", "prot") < 0.1
    assert chain.diagnose()["supported"].all()


def test_continuous_data_and_embeddings_in_any_units():
    cells = simulate(500, {"rna": 60, "atac": 80, "prot": 12})
    logged = {name: np.log1p(cells[name].X.toarray()) for name in cells.mod}
    units = np.geomspace(1e-3, 1e4, 12)
    mdata = join(
        ephys=with_values(cells["prot"], (logged["prot"] - 50) * units),
        lsi=AnnData(sc.pp.pca(logged["atac"], n_comps=10), cells["atac"].obs),
    )
    model = fit(mdata, kinds={"ephys": "continuous", "lsi": "embedding"})
    assert foscttm(model, mdata, "ephys", "lsi") < 0.2
    predicted = model.translate(source="lsi", target="ephys").X
    np.testing.assert_allclose(predicted.mean(0), mdata["ephys"].X.mean(0), rtol=1e-2)


def test_layers_and_use_rep(small):
    expected = fit(small.copy()).get_latent_representation()
    small["rna"].layers["counts"] = small["rna"].X.copy()
    sc.pp.log1p(small["rna"])
    np.testing.assert_array_equal(fit(small, layers={"rna": "counts"}).get_latent_representation(), expected)
    small["rna"].obsm["X_pca"] = sc.pp.pca(small["rna"].X.toarray(), n_comps=10)
    model = fit(small, use_rep={"rna": "X_pca"})
    assert foscttm(model, small) < 0.15
    predicted = model.translate(source="atac", target="rna").X
    assert predicted.mean() == pytest.approx(small["rna"].X.mean(), rel=0.02)


def test_the_fused_row_leans_on_the_modality_that_tells_more_about_that_cell():
    cells, rng = simulate(1500), np.random.default_rng(0)
    for name, rows in (("rna", slice(0, 300)), ("atac", slice(300, 600))):
        counts = cells[name].X.toarray()
        counts[rows] = rng.poisson(counts.mean(0), counts[rows].shape)
        cells[name].X = sp.csr_matrix(counts)
    model = fit(cells, epochs=None)
    fused = model.get_latent_representation()
    to_rna, to_atac = (np.linalg.norm(fused - model.get_latent_representation(modality=x), axis=1) for x in cells.mod)
    assert np.mean(to_atac[:300] < to_rna[:300]) > 0.85 and np.mean(to_rna[300:600] < to_atac[300:600]) > 0.85


def test_write_to_mudata_fills_the_documented_slots_and_scanpy_goes_on(tmp_path):
    mdata = simulate(600, CITE, overlap=0.5)
    labels = mdata["rna"].obs["cell_type"].copy()
    model = conaae.integrate(mdata, labels_key={"rna": "cell_type"}, n_latent=12, max_epochs=20)
    pd.testing.assert_series_equal(mdata["rna"].obs["cell_type"], labels)
    write_mudata(mdata, tmp_path / "result.h5mu")
    mdata = mudata.read_h5mu(tmp_path / "result.h5mu")
    assert mdata.uns["conaae"]["params"]["n_latent"] == 12 and mdata.uns["conaae"]["version"] == conaae.__version__
    for name, holder in ((None, mdata), *mdata.mod.items()):
        np.testing.assert_array_equal(holder.obsm["X_conaae"], model.get_latent_representation(mdata, name))
        assert list(holder.obs["conaae_label"]) == list(model.predict(mdata, name))
        assert list(holder.obs["conaae_novelty"]) == list(model.get_novelty(mdata, name))
        assert holder.obs["conaae_confidence"].between(0, 1).all()
    predicted, layer = model.translate(source="rna", target="prot").to_df(), mdata["prot"].to_df("conaae_from_rna")
    np.testing.assert_array_equal(mdata["rna"].obsm["conaae_prot"], predicted)
    np.testing.assert_array_equal(layer, predicted.reindex(layer.index))
    assert layer.isna().all(axis=1).sum() == 150
    sc.pp.neighbors(mdata, use="obsm.X_conaae")
    sc.tl.leiden(mdata, flavor="igraph", resolution=0.2)
    assert adjusted_rand_score(mdata.obs["leiden"][labels.index], labels) > 0.9


def test_a_written_label_can_be_grouped_by_though_the_fused_one_differs(model, new_cells):
    model.write_to_mudata(new_cells)
    new_cells.obs["conaae_label"] = "fused"
    means = model.translate(new_cells, source="rna", target="prot", groupby="conaae_label")
    assert means.obs["n_cells"]["type 0"] == (new_cells["rna"].obs["conaae_label"] == "type 0").sum()


def test_getters_write_nothing(model, new_cells):
    def slots():
        return [[*x.obs, *x.obsm, *x.uns] for x in (new_cells, *new_cells.mod.values())]

    before = slots()
    model.predict(new_cells), model.translate(new_cells, source="rna", target="prot")
    assert slots() == before


def test_a_translation_too_large_to_write_back_is_skipped_with_the_call_to_make(model, new_cells, monkeypatch, capsys):
    monkeypatch.setattr("conaae.write.results.MAX_TRANSLATION_BYTES", 100_000)
    model.write_to_mudata(new_cells)
    assert "conaae_from_rna" in new_cells["prot"].layers and "conaae_from_rna" not in new_cells["atac"].layers
    assert "model.translate(source='rna', target='atac')" in capsys.readouterr().err


def test_results_of_an_earlier_model_do_not_linger(small):
    conaae.integrate(small, labels_key="cell_type", max_epochs=1)
    conaae.integrate(small, max_epochs=1)
    assert "conaae_label" not in small["rna"].obs


def test_a_written_label_that_was_corrected_in_one_place_is_not_trained_on(small):
    small["rna"].obs["conaae_label"] = small["rna"].obs["cell_type"].to_numpy()
    small.obs["conaae_label"] = small["rna"].obs["cell_type"].cat.rename_categories({"type 0": "corrected"})
    with pytest.raises(ValueError, match="'conaae_label' differs between `mdata.obs` and modality 'rna'"):
        ConAAE.setup_mudata(small, labels_key="conaae_label")


def test_training_on_transferred_labels_keeps_them(small):
    small["rna"].obs["conaae_label"] = small["rna"].obs["cell_type"].to_numpy()[::-1]
    conaae.integrate(small, labels_key={"rna": "conaae_label"}, max_epochs=1)
    assert list(small["rna"].obs["conaae_label"]) == list(small["rna"].obs["cell_type"])[::-1]
    assert "conaae_label_predicted" in small["rna"].obs


def test_calls_out_of_order_name_the_call_to_make(small):
    with pytest.raises(ValueError, match="setup_mudata"):
        ConAAE(small)
    ConAAE.setup_mudata(small)
    with pytest.raises(RuntimeError, match=r"model\.train\(\)"):
        ConAAE(small).predict()
    with pytest.raises(ValueError, match="labels_key"):
        fit(small, epochs=1).predict()
