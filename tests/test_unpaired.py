import numpy as np
import pandas as pd
import pytest

from conaae import links, metrics
from conaae.datasets import simulate
from tests.helpers import CITE, accuracy, fit, foscttm, join, with_values

RNA_LABELS = {"rna": "cell_type"}


def test_labels_on_both_sides_align_even_when_few():
    mdata, rng = simulate(1600, overlap=0), np.random.default_rng(0)
    for adata in mdata.mod.values():
        adata.obs["some"] = adata.obs["cell_type"].where(rng.random(adata.n_obs) < 0.15)
    model, new = fit(mdata, epochs=None, labels_key="some", links=None), simulate(300, draw=1)
    assert foscttm(model, new) < 0.15 and accuracy(model, new, "atac") > 0.95
    assert model.diagnose()["supported"].all()


@pytest.mark.parametrize(("features", "other"), [(None, "atac"), ({"rna": 200, "prot": 60}, "prot")])
def test_links_alone_align_cells_within_their_types(features, other):
    model = fit(simulate(2000, features, overlap=0), epochs=None, labels_key=RNA_LABELS)
    new = simulate(300, features, draw=1)
    assert foscttm(model, new, "rna", other) < 0.07  # types alone would give 0.1
    assert accuracy(model, new, other) > 0.93


@pytest.mark.filterwarnings("ignore:Cannot join columns")
def test_negative_links_serve_methylation():
    cells = simulate(1200, {"rna": 200, "activity": 200}, overlap=0, depth=2000)
    counts = cells["activity"].X.toarray()
    rates = 1 / (1 + 200 * counts / counts.sum(1, keepdims=True))
    mdata = join(rna=cells["rna"], methylation=with_values(cells["activity"], rates))
    model = fit(mdata, kinds={"methylation": "continuous"}, labels_key=RNA_LABELS)
    assert accuracy(model, mdata, "methylation") > 0.93


def test_unpaired_cells_help_a_small_bridge():
    mdata, new = simulate(3000, overlap=0.02, depth=150), simulate(500, draw=1, depth=150)
    with_all, ignoring = (fit(mdata, epochs=None, links=None, model={"skip": skip}) for skip in ([], ["coupling"]))
    assert foscttm(with_all, new) < 0.9 * foscttm(ignoring, new)


def test_a_type_that_one_side_lacks_stays_apart_and_is_unknown():
    cells = simulate(3000, overlap=0)
    mdata = join(rna=cells["rna"][cells["rna"].obs["cell_type"] != "type 0"], atac=cells["atac"])
    model = fit(mdata, epochs=None, labels_key=RNA_LABELS)
    is_new = (mdata["atac"].obs["cell_type"] == "type 0").to_numpy()
    unknown = (model.predict(modality="atac") == "unknown").to_numpy()
    assert unknown[is_new].mean() > 0.9 and unknown[~is_new].mean() < 0.03
    assert list(model.get_novelty(modality="atac") >= 1) == list(unknown)
    rna, atac = (model.get_latent_representation(modality=name) for name in mdata.mod)
    assert metrics.modality_mixing(np.vstack([rna, atac[~is_new]]), [0] * len(rna) + [1] * sum(~is_new)) > 0.7
    gaps = np.linalg.norm(atac[:, None] - rna[::4], axis=2).min(1)
    assert np.median(gaps[is_new]) > 1.5 * np.median(gaps[~is_new])


def test_a_type_that_training_never_saw_is_unknown_in_a_query():
    model = fit(simulate(1500, n_types=[1, 1, 1, 1, 0]), labels_key="cell_type")
    query = simulate(500, draw=1)
    is_new = (query["rna"].obs["cell_type"] == "type 4").to_numpy()
    unknown = (model.predict(query, "rna") == "unknown").to_numpy()
    assert unknown[is_new].mean() > 0.8 and unknown[~is_new].mean() < 0.03


@pytest.mark.parametrize("labels_key", [RNA_LABELS, "cell_type"])
@pytest.mark.parametrize("shares", [(0.5, 0.05), (0.05, 0.5)])
def test_a_type_at_half_of_one_side_and_a_twentieth_of_the_other_aligns(labels_key, shares):
    a, b = (simulate(1500, n_types=[x, *[(1 - x) / 4] * 4], draw=draw) for draw, x in enumerate(shares))
    model = fit(join(rna=a["rna"], atac=b["atac"]), epochs=None, labels_key=labels_key)
    right = model.predict(modality="atac").to_numpy(str) == b["atac"].obs["cell_type"].to_numpy(str)
    assert pd.Series(right).groupby(b["atac"].obs["cell_type"].to_numpy(str)).mean().min() > 0.9


def test_probabilities_are_calibrated_and_a_rare_type_is_found():
    options = {"n_features": CITE, "n_types": [30, 30, 30, 8, 2], "depth": 25}
    model = fit(simulate(4000, overlap=0, **options), epochs=None, labels_key="cell_type", links=None)
    new = simulate(3000, draw=1, **options)
    soft, truth = model.predict(new, "prot", soft=True), new["prot"].obs["cell_type"].to_numpy(str)
    right = soft.idxmax(axis=1).to_numpy(str) == truth
    np.testing.assert_allclose(soft.sum(axis=1), 1, rtol=1e-5)
    assert 0.5 < right.mean() < 0.97 and abs(soft.max(axis=1).mean() - right.mean()) < 0.05
    assert right[truth == "type 4"].mean() > 0.2


@pytest.mark.parametrize("shuffled", ["links", "labels"])
def test_shuffled_evidence_is_flagged_and_nothing_crosses(shuffled, capsys):
    mdata, rng = simulate(1000, overlap=0), np.random.default_rng(0)
    if shuffled == "links":
        table = links.peaks_to_genes(mdata["atac"].var_names, mdata["rna"].var)
        model = fit(mdata, labels_key=RNA_LABELS, links=table.assign(rna=rng.permutation(table["rna"])))
    else:
        mdata["atac"].obs["cell_type"] = rng.permutation(mdata["atac"].obs["cell_type"])
        model = fit(mdata, labels_key="cell_type", links=None)
    assert "does not support aligning rna with atac" in capsys.readouterr().err
    assert not model.diagnose()["supported"].any()
    assert (model.predict(modality="atac") == "unknown").all()
    assert model.predict(modality="atac", soft=True).max(axis=None) < 0.5
    assert accuracy(model, mdata, "rna") > 0.95
    with pytest.raises(ValueError, match="no support"):
        model.translate(source="atac", target="rna")


def test_the_diagnosis_names_a_label_without_a_counterpart():
    cells = simulate(2000, overlap=0)
    mdata = join(rna=cells["rna"], atac=cells["atac"][cells["atac"].obs["cell_type"] != "type 2"])
    table = fit(mdata, labels_key=RNA_LABELS).diagnose()
    assert list(table.loc[~table["supported"], "label"]) == ["type 2"]
