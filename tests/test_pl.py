import matplotlib.pyplot as plt
import numpy as np
import pytest

from conaae import metrics, pl


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.mark.parametrize("method", ["tsne", "umap"])
def test_an_embedding_with_35_awkward_labels_keeps_its_whole_legend(model, new_cells, method):
    model.write_to_mudata(new_cells)
    new_cells["rna"].obs["label"] = [rf"_type $\bad{{{number % 35}$" for number in range(400)]
    sides, labels, novelty = pl.embedding(new_cells, ["modality", "label", "conaae_novelty"], method=method)
    assert len(sides.collections[0].get_offsets()) == 1200 and len(labels.get_legend().get_texts()) == 35
    labels.figure.canvas.draw()
    assert labels.figure.bbox.contains(*labels.get_legend().get_window_extent().max)
    assert novelty.collections[0].get_array().max() == max(
        x.obs["conaae_novelty"].max() for x in new_cells.mod.values()
    )


def test_numbers_are_a_quantity_or_groups_wherever_their_column_is(model, new_cells):
    model.write_to_mudata(new_cells)
    new_cells.obs["age"] = np.linspace(0, 1, 400)
    new_cells["rna"].obs["reads"] = np.arange(400)
    new_cells.obs["cluster"] = np.r_[np.nan, np.arange(399) % 3]
    age, reads, cluster = pl.embedding(new_cells, ["age", "reads", "cluster"], method="tsne")
    assert np.allclose(np.sort(age.collections[0].get_array()), new_cells.obs["age"].repeat(3))
    assert sorted(reads.collections[0].get_array().compressed()) == list(range(400))
    assert [text.get_text().strip() for text in cluster.get_legend().get_texts()] == ["0", "1", "2"]


def test_history_and_diagnosis_use_the_given_axes(model):
    left, right = plt.subplots(1, 2)[1]
    assert pl.history(model, ax=left) is left and len(left.lines) == len(model.history)
    assert pl.diagnosis(model, ax=right) is right and len(right.patches) == len(model.diagnose())


def test_pictures_of_arrays_show_the_right_numbers():
    a, noise = np.random.default_rng(0).normal(size=(2, 100, 3))
    assert pl.recall(a, a + noise).lines[0].get_ydata()[9] == metrics.recall_at_k(a, a + noise, 10)
    shares = pl.confusion(["a", "a", "b", None], ["a", "unknown", "b", "a"]).images[0].get_array()
    assert shares.tolist() == [[0.5, 0, 0.5], [0, 1, 0]]
    assert pl.predicted_vs_observed(-a, a, title="CD4").get_title() == "CD4  r = -1.00"
    assert pl.distances(a, 2 * a).get_title() == "r = 1.00"
