"""Data as users really bring it: the right result, or an error that names the cause and the cure."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData

import conaae
from conaae import ConAAE, limits
from conaae.datasets import simulate
from conaae.write.files import write_mudata
from tests.helpers import CITE, accuracy, fit, foscttm, join, with_values

pytestmark = pytest.mark.filterwarnings("ignore:.*(not unique|Duplicated|Cannot join|are duplicated)")


def renamed(adata, names):
    adata = adata.copy()
    adata.obs_names = list(names)
    return adata


def test_cells_in_another_order_or_partly_absent_are_joined_by_name():
    cells = simulate(600)
    model = fit(join(rna=cells["rna"][50:], atac=cells["atac"][:550][::-1]), links=None)
    assert "500 pairs" in repr(model) and foscttm(model, simulate(200, draw=1)) < 0.06


@pytest.mark.parametrize(("pattern", "sort"), [("{}", False), ("AAAC{}-1", False), ("{}", True), ("cell_{}", True)])
def test_unrelated_cells_that_share_names_are_never_pairs(pattern, sort):
    sides = {name: simulate(500, draw=draw)[name] for draw, name in enumerate(["rna", "atac"])}
    sides = {name: x[x.obs["cell_type"].argsort().to_numpy()] if sort else x for name, x in sides.items()}
    mdata = join(**{name: renamed(x, map(pattern.format, range(500))) for name, x in sides.items()})
    with pytest.raises(ValueError, match="no better than shuffled.*paired=False"):
        fit(mdata)
    model = conaae.integrate(mdata, paired=False, labels_key={"rna": "cell_type"}, max_epochs=10)
    assert accuracy(model, mdata, "atac") > 0.9
    assert "X_conaae" in mdata["atac"].obsm and "X_conaae" not in mdata.obsm


def test_true_pairs_with_numbers_for_names_are_accepted(small):
    order = small["rna"].obs["cell_type"].argsort().to_numpy()
    mdata = join(**{name: renamed(small[name][order], map(str, range(200))) for name in small.mod})
    assert fit(mdata, epochs=1, links=None).diagnose()["supported"].all()


def test_barcodes_that_differ_by_a_suffix(small):
    mdata = join(rna=renamed(small["rna"], small["rna"].obs_names + "-1"), atac=small["atac"])
    with pytest.raises(ValueError, match="200 cell names differ only by a suffix.*'cell0_0-1' and 'cell0_0'"):
        ConAAE.setup_mudata(mdata, links=None)


@pytest.mark.parametrize(("axis", "what"), [("obs_names", "cell"), ("var_names", "feature")])
def test_duplicate_names(small, axis, what):
    setattr(small["atac"], axis, ["twin", "twin", *getattr(small["atac"], axis)[2:]])
    with pytest.raises(ValueError, match=f"'atac' has 1 duplicate {what} names .'twin'"):
        ConAAE.setup_mudata(small)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("name", ["rna", "prot"])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinite"), (-1, "negative")])
def test_one_bad_value_in_the_last_row(model, new_cells, storage, name, value, cause):
    values = new_cells[name].X.toarray()
    values[-1, -1] = value
    new_cells[name].layers["counts"] = storage(values)
    with pytest.raises(ValueError, match=f"'{name}' .layer 'counts'.*{cause}.*'cell1_399'"):
        ConAAE.setup_mudata(new_cells, layers={name: "counts"})
    assert not new_cells.uns
    new_cells[name].X = storage(values)
    with pytest.raises(ValueError, match=f"{cause}.*'cell1_399'"):
        model.write_to_mudata(new_cells)
    assert all("X_conaae" not in adata.obsm for adata in new_cells.mod.values())


@pytest.mark.parametrize(
    "steps", [["log1p"], ["normalize_total"], ["normalize_total", "log1p"], ["normalize_total", "log1p", "scale"]]
)
def test_normalised_values_are_never_normalised_twice(model, new_cells, steps):
    new_cells["rna"].X = new_cells["rna"].X.toarray()
    for step in steps:
        getattr(sc.pp, step)(new_cells["rna"])
    for call in (ConAAE.setup_mudata, model.predict):
        with pytest.raises(ValueError, match="raw rna counts.*layers=.*kinds=.*use_rep="):
            call(new_cells)


def test_fractional_counts_from_a_quantifier_work(model, new_cells):
    values = new_cells["rna"].X.data
    values *= np.random.default_rng(0).choice([1, 1, 0.5, 0.83], len(values)).astype(np.float32)
    assert accuracy(model, new_cells, "rna") > 0.95


def test_zero_padded_cells_are_absent_but_not_dropped(small):
    expected = fit(join(rna=small["rna"], atac=small["atac"][:150]))
    padded = sp.vstack([small["atac"].X[:150], sp.csr_matrix((50, 150))], format="csr")
    mdata = join(rna=small["rna"], atac=with_values(small["atac"], padded))
    model = fit(mdata)
    np.testing.assert_allclose(model.get_latent_representation(), expected.get_latent_representation(), atol=1e-4)
    assert not model.get_latent_representation(modality="atac")[150:].any()
    assert np.isnan(model.translate(source="atac", target="rna").X[150:]).all()
    assert model.match(source="rna", target="atac")[:, 150:].nnz == 0


@pytest.mark.parametrize("case", ["zero feature", "a million", "one protein", "30 cells", "257 cells"])
def test_extremes_give_finite_and_sensible_results(case):
    cells = simulate({"30 cells": 30, "257 cells": 257}.get(case, 300), CITE, n_types=3)
    genes, proteins = cells["rna"].X.toarray(), cells["prot"]
    if case == "one protein":
        proteins = proteins[:, np.log1p(proteins.X.toarray()).std(0).argmax()]
    if case == "zero feature":
        genes[:, 0] = 0
    if case == "a million":
        genes[0, 0] = 1e6
    mdata = join(rna=with_values(cells["rna"], genes), prot=proteins)
    model = conaae.integrate(mdata, labels_key={"rna": "cell_type"})
    assert np.isfinite(mdata.obsm["X_conaae"]).all() and accuracy(model, mdata, "rna") > 0.9
    assert foscttm(model, mdata, "rna", "prot") < (0.33 if case == "one protein" else 0.15)
    for source, target in (("rna", "prot"), ("prot", "rna")):
        assert np.isfinite(model.translate(source=source, target=target, scale="counts").X).all()


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ([0, 1, 2, 3, 4], "0 1 2 3 4"),
        ([0.0, 1.0, 2.0, np.nan, 4.0], "0 1 2 4"),
        (["a", "b", None, "", "todo"], "a b"),
        (["a", "unknown", "c", "d/e", "f"], "a c d/e f unknown"),
    ],
)
def test_labels_of_any_type_work_and_can_be_written(small, tmp_path, names, classes):
    labels = pd.Categorical([names[code] for code in small["rna"].obs["cell_type"].cat.codes])
    small["rna"].obs["label"] = labels.add_categories(["unused" if isinstance(names[0], str) else 99])
    model = conaae.integrate(small, labels_key="label", unlabeled_category="todo", max_epochs=10)
    assert list(model.predict(soft=True).columns) == classes.split()
    first = small["rna"].obs["cell_type"] == "type 0"
    assert (small["atac"].obs["conaae_label"][first] == classes[0]).mean() > 0.85
    write_mudata(small, tmp_path / "result.h5mu")


def test_a_class_of_one(small):
    small["rna"].obs["label"] = ["lone", *small["rna"].obs["cell_type"][1:]]
    model = fit(small, labels_key="label")
    assert "lone" in model.predict(soft=True) and accuracy(model, small, "atac") > 0.85


@pytest.mark.parametrize(
    ("respell", "message"),
    [(str.upper, "'type 0' and 'TYPE 0'"), ("{} ".format, "'type 0' and 'type 0 '"), ("x{}".format, "share no label")],
)
def test_labels_spelled_differently(respell, message):
    mdata = simulate(100, overlap=0)
    mdata["atac"].obs["cell_type"] = mdata["atac"].obs["cell_type"].map(respell)
    with pytest.raises(ValueError, match=message):
        ConAAE.setup_mudata(mdata, labels_key="cell_type")


@pytest.mark.parametrize(
    ("place", "column", "key"),
    [
        (None, "label", "label"),
        (None, "rna:label", "label"),
        (None, "rna:label", "rna:label"),
        ("rna", "label", "rna:label"),
    ],
)
def test_a_column_is_found_wherever_it_is(small, place, column, key):
    mdata = join(rna=small["rna"], atac=small["atac"][::-1])
    (mdata[place] if place else mdata).obs[column] = small["rna"].obs["cell_type"]
    assert accuracy(fit(mdata, labels_key=key), mdata, "rna") > 0.95


def test_a_conflict_a_missing_batch_and_a_typo(small):
    small.obs["donor"] = "a"
    small["rna"].obs["donor"] = ["b"] * 3 + ["a"] * 197
    with pytest.raises(ValueError, match="differs between `mdata.obs` and modality 'rna' in 3 cells"):
        ConAAE.setup_mudata(small, batch_key="donor")
    small["atac"].obs["lane"] = [None] * 7 + ["a"] * 193
    with pytest.raises(ValueError, match="missing for 7 cells"):
        ConAAE.setup_mudata(small, batch_key="lane")
    with pytest.raises(ValueError, match="names no column.*'cell_type'"):
        ConAAE.setup_mudata(small, labels_key="celltype")


def test_a_query_with_features_reordered_extra_or_missing(model, new_cells, capsys):
    rna, order = new_cells["rna"], np.random.default_rng(0).permutation(200)
    expected = model.get_latent_representation(rna, "rna")
    extra = AnnData(
        sp.hstack([rna.X[:, order], rna.X[:, :5]]), var=pd.DataFrame(index=[*rna.var_names[order], *"abcde"])
    )
    np.testing.assert_allclose(model.get_latent_representation(extra, "rna"), expected, atol=1e-4)
    partial = model.get_latent_representation(rna[:, order[:180]], "rna")
    assert np.mean((partial * expected).sum(1)) > 0.97
    assert "180 of the model's 200 features" in capsys.readouterr().err
    rna.var_names = [f"ENSG{number}" for number in range(200)]
    with pytest.raises(ValueError, match="only 0 of the model's 200.*'Gene0'.*'ENSG0'"):
        model.predict(rna, "rna")


@pytest.mark.parametrize("change", ["rows", "labels", "values"])
def test_a_change_between_setup_and_training_is_noticed(small, change):
    ConAAE.setup_mudata(small, labels_key={"rna": "cell_type"})
    model = ConAAE(small)
    if change == "rows":
        small.mod["atac"] = small["atac"][::-1].copy()
    elif change == "labels":
        small["rna"].obs["cell_type"] = small["rna"].obs["cell_type"].to_numpy()[::-1]
    else:
        sc.pp.log1p(small["rna"])
    with pytest.raises(ValueError, match="changed after setup"):
        model.train()


def test_a_change_after_training_never_gives_stale_rows(small):
    model = fit(small, epochs=1)
    before = model.get_latent_representation(modality="atac")
    small.mod["atac"] = small["atac"][::-2].copy()
    np.testing.assert_allclose(model.get_latent_representation(modality="atac"), before[::-2], atol=1e-4)
    small.mod["atac"] = renamed(small["atac"], small["atac"].obs_names + "_new")
    with pytest.raises(ValueError, match=r"mdata\.update\(\)"):
        model.get_latent_representation()


def test_calls_meant_for_other_models_show_the_call_to_make(small):
    with pytest.raises(TypeError, match=r"modalities=\['rna', 'atac'\]"):
        ConAAE.setup_mudata(small, modalities={"rna_layer": "rna", "atac_layer": "atac"})
    for call in (ConAAE.setup_mudata, ConAAE.setup_anndata, ConAAE):
        with pytest.raises(TypeError, match="mudata.MuData"):
            call(small["rna"])
    with pytest.raises(ValueError, match="but got 1.*mudata.MuData"):
        ConAAE.setup_mudata(small, ["rna"])
    with pytest.raises(ValueError, match="kinds=.'other'"):
        ConAAE.setup_mudata(join(rna=small["rna"], other=small["atac"]))


@pytest.mark.parametrize("argument", ["labels_key", "batch_key"])
def test_cell_ids_as_a_column_are_refused(small, argument):
    small.obs["barcode"] = small.obs_names
    with pytest.raises(ValueError, match="200 different values in 200 cells.*cell ID"):
        ConAAE.setup_mudata(small, **{argument: "barcode"})


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MAX_CELLS", 100, "limit is 100"), ("MAX_CLASSES", 3, "too many classes"), ("MIN_CELLS", 500, "needs 500")],
)
def test_stated_limits(small, monkeypatch, limit, value, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(ValueError, match=message):
        ConAAE.setup_mudata(small, labels_key="cell_type")


def test_peaks_given_as_proteins_are_refused_before_they_are_made_dense(small):
    wide = AnnData(sp.csr_matrix((200, 10_000)), small["rna"].obs)
    with pytest.raises(ValueError, match="10,000 features; protein data takes 1 to 8,192"):
        ConAAE.setup_mudata(join(rna=small["rna"], prot=wide))
