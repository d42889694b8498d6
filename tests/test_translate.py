from itertools import permutations
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest

from conaae import metrics
from conaae.datasets import simulate
from conaae.kinds import KINDS
from tests.helpers import CITE, THREE, clr, fit, join, with_values


def normalised(adata, name):
    counts = adata.X.toarray()
    return {"rna": np.log1p(1e4 * counts / counts.sum(1, keepdims=True)), "atac": 1.0 * (counts > 0)}.get(
        name, clr(adata.X)
    )


@pytest.mark.parametrize(("source", "target"), list(permutations(THREE, 2)))
def test_every_direction_beats_the_mean_on_the_documented_scale(model, new_cells, source, target):
    result, truth = model.translate(new_cells, source=source, target=target), normalised(new_cells[target], target)
    assert result.obs_names.equals(new_cells[source].obs_names) and list(result.var_names) == list(
        new_cells[target].var_names
    )
    errors = np.sqrt(np.square(result.X - truth).mean(0))
    assert errors.mean() < 0.98 * truth.std(0).mean()
    assert result.var["rmse"].mean() == pytest.approx(errors.mean(), rel=0.05)
    assert result.var["mean_rmse"].mean() == pytest.approx(truth.std(0).mean(), rel=0.05)
    correlation = metrics.feature_correlation(result.X, truth)
    assert result.var["correlation"].mean() == pytest.approx(np.nanmean(correlation), abs=0.03)
    counts = model.translate(new_cells, source=source, target=target, scale="counts").X
    assert counts.min() >= 0 and counts.mean() == pytest.approx(new_cells[target].X.mean(), rel=0.12)


@pytest.mark.parametrize("name", ["rna", "protein"])
def test_counts_invert_the_normalisation(name):
    counts, kind = simulate(20, {"rna": 30})["rna"].X, KINDS[name]
    values = kind.normalise(counts)
    back = kind.to_counts(values if name == "protein" else values.toarray(), kind.log_size(counts))
    np.testing.assert_allclose(back, counts.toarray(), rtol=1e-4, atol=1e-4)


def test_two_sources_beat_either(model, new_cells):
    def error(source):
        return metrics.rmse(model.translate(new_cells, source=source, target="prot").X, clr(new_cells["prot"].X))

    assert error(["rna", "atac"]) < min(error("rna"), error("atac"))


def test_translation_after_unpaired_training_works_but_claims_no_trust():
    model, new = fit(simulate(2000, CITE, overlap=0), labels_key="cell_type"), simulate(300, CITE, draw=1)
    result, truth = model.translate(new, source="rna", target="prot"), clr(new["prot"].X)
    assert metrics.rmse(result.X, truth) < 0.8 * truth.std(0).mean() and result.var.isna().all(axis=None)
    with pytest.raises(ValueError, match="training had none"):
        model.translate(new, source="rna", target="prot", interval=0.9)


def test_intervals_cover_what_they_promise(model, new_cells):
    result, truth = model.translate(new_cells, source="rna", target="prot", interval=0.9), clr(new_cells["prot"].X)
    assert 0.88 < np.mean((result.layers["lower"] <= truth) & (truth <= result.layers["upper"])) < 0.92


def test_features_groups_and_files_agree_with_the_whole(model, new_cells, tmp_path, monkeypatch):
    call = {"source": "atac", "target": "rna"}
    whole = model.translate(new_cells, **call, interval=0.8)
    monkeypatch.setattr("conaae.infer.translation.BLOCK_VALUES", 7000)
    some = model.translate(new_cells, **call, features=["Gene9", "Gene100"])
    np.testing.assert_allclose(some.X, whole[:, ["Gene9", "Gene100"]].X, atol=1e-3)
    means = whole.to_df().groupby(new_cells["atac"].obs["cell_type"].astype(str)).mean()
    np.testing.assert_allclose(model.translate(new_cells, **call, groupby="cell_type").X, means, atol=1e-3)
    for name, read in (("out.h5ad", anndata.read_h5ad), ("out.zarr", anndata.read_zarr)):
        model.translate(new_cells, **call, interval=0.8, output=tmp_path / name)
        stored = read(tmp_path / name)
        np.testing.assert_allclose(stored.X, whole.X, atol=1e-3)
        np.testing.assert_allclose(stored.layers["upper"], whole.layers["upper"], atol=1e-3)
        assert list(stored.obs_names) == list(whole.obs_names) and list(stored.var["rmse"]) == list(whole.var["rmse"])
        with pytest.raises(FileExistsError):
            model.translate(new_cells, **call, output=tmp_path / name)


def test_a_request_past_the_free_memory_is_refused_with_the_cures(model, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1e6))
    with pytest.raises(MemoryError, match="2,000 cells by 400 features.*features=.*groupby=.*output="):
        model.translate(source="rna", target="atac")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"features": ["CD0"]}, "none called 'CD0'"),
        ({"scale": "log"}, "'normalized', 'counts'"),
        ({"target": "rna"}, "two different"),
        ({"target": "adt"}, "trained on 'rna', 'atac', 'prot'"),
        ({"interval": 90}, "0.9"),
    ],
)
def test_bad_requests(model, call, message):
    with pytest.raises(ValueError, match=message):
        model.translate(**{"source": "rna", "target": "prot"} | call)


def test_an_unmeasured_protein_is_predicted_and_a_true_zero_stays_one():
    cells = simulate(1200, CITE, n_batches=2, batch_effect=0)
    counts, lacking = cells["prot"].X.toarray(), (cells["prot"].obs["batch"] == "batch 1").to_numpy()

    def predicted(filler, **setup):
        values = counts.copy()
        values[lacking, :3] = filler
        model = fit(join(rna=cells["rna"], prot=with_values(cells["prot"], values)), batch_key="batch", **setup)
        return model.translate(source="rna", target="prot").X[lacking, :3]

    mask = pd.DataFrame(False, ["batch 1"], cells["prot"].var_names[:3])
    from_nan, truth = predicted(np.nan), clr(cells["prot"].X)[lacking, :3]
    np.testing.assert_array_equal(predicted(0, measured={"prot": mask}), from_nan)
    assert metrics.rmse(from_nan, truth) < 0.8 * truth.std(0).mean()
    assert predicted(0).mean() < truth.mean() - 1


def test_associations_find_the_gene_behind_a_protein():
    cells, rng = simulate(2000, CITE, depth=2000), np.random.default_rng(0)
    genes, proteins = cells["rna"].X.toarray(), cells["prot"].X.toarray()
    level = rng.lognormal(0, 1, 2000)
    genes[:, 150], proteins[:, 4] = rng.poisson(8 * level), rng.poisson(100 * level)
    mdata = join(rna=with_values(cells["rna"], genes), prot=with_values(cells["prot"], proteins))
    table = fit(mdata, links=None).get_feature_associations("rna", "prot", ["Gene4_ADT"], n_top=3)
    assert list(table["rank"]) == [1, 2, 3] and table["source_feature"][0] == "Gene150" and table["effect"][0] > 0
