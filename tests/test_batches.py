import numpy as np
import pandas as pd
import pytest

from conaae import ConAAE, metrics
from conaae.datasets import simulate
from tests.helpers import accuracy, fit, join


def in_batches(mdata, **batches):
    kept = {name: [f"batch {number}" for number in numbers] for name, numbers in batches.items()}
    return join(**{name: mdata[name][mdata[name].obs["batch"].isin(own)] for name, own in kept.items()})


def mixing(model, mdata, name):
    return metrics.modality_mixing(model.get_latent_representation(mdata, name), mdata[name].obs["batch"])


@pytest.fixture(scope="module")
def cells():
    return simulate(2400, n_batches=3, batch_effect=0.5)


@pytest.fixture(scope="module")
def reference(cells):
    return fit(in_batches(cells, rna=[0, 1], atac=[0, 1]), batch_key="batch", labels_key="cell_type")


def test_batches_mix_and_types_stay_apart_when_a_batch_has_one_modality(cells):
    mdata = in_batches(cells, rna=[0, 1], atac=[1, 2])
    model = fit(mdata, epochs=None, batch_key="batch", labels_key={"rna": "cell_type"}, links=None)
    assert min(mixing(model, mdata, name) for name in mdata.mod) > 0.85
    assert accuracy(model, mdata, "atac") > 0.95
    assert mixing(fit(mdata, links=None), mdata, "rna") < 0.6


def test_a_type_of_one_batch_is_not_merged_into_another(cells):
    keep = (cells["rna"].obs["cell_type"] != "type 0") | (cells["rna"].obs["batch"] == "batch 0")
    mdata = join(rna=cells["rna"][keep], atac=cells["atac"][keep])
    latent, types = fit(mdata, batch_key="batch").get_latent_representation(), mdata["rna"].obs["cell_type"].to_numpy()
    own = np.flatnonzero(types == "type 0")[::2]
    others = np.setdiff1d(np.arange(len(types)), own)
    assert metrics.nearest_label_accuracy(latent[own], latent[others], types[own], types[others]) > 0.95


def test_a_saved_reference_fits_a_new_batch_and_stays_exactly_as_it_was(cells, reference, tmp_path):
    reference.save(tmp_path / "model")
    query, before = in_batches(cells, rna=[2]), reference.get_latent_representation()
    ConAAE.prepare_query_mudata(query, tmp_path / "model")
    mapped = ConAAE.load_query_data(query, tmp_path / "model")
    mapped.train()
    np.testing.assert_array_equal(mapped.get_latent_representation(reference.adata), before)
    assert mixing(mapped, cells, "rna") > max(0.85, mixing(reference, cells, "rna"))
    assert accuracy(mapped, query, "rna") > 0.95
    mapped.save(tmp_path / "mapped")
    again = ConAAE.load(tmp_path / "mapped", query)
    np.testing.assert_array_equal(again.get_latent_representation(), mapped.get_latent_representation())


def test_a_query_needs_no_batch_column_and_leaves_the_reference_alone(cells, reference):
    query = in_batches(cells, atac=[2])
    query = join(atac=type(query["atac"])(query["atac"].X, query["atac"].obs[["cell_type"]], query["atac"].var))
    before = reference.get_latent_representation(query)
    assert accuracy(ConAAE.load_query_data(query, reference), query, "atac") > 0.95
    np.testing.assert_array_equal(reference.get_latent_representation(query), before)


def test_a_query_cell_does_not_depend_on_its_company(cells, reference):
    alone = join(rna=cells["rna"][7:8])
    together = reference.get_latent_representation(cells, "rna")[7:8]
    np.testing.assert_allclose(reference.get_latent_representation(alone), together, atol=1e-5)
    novelty = reference.get_novelty(cells, "rna")[7:8]
    pd.testing.assert_series_equal(reference.get_novelty(alone, "rna"), novelty, atol=1e-4)
