import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import pearsonr
from sklearn.metrics import average_precision_score, root_mean_squared_error
from sklearn.neighbors import KNeighborsClassifier

from conaae import metrics
from tests.helpers import accuracy, clr, foscttm

RNG = np.random.default_rng(0)
A = RNG.normal(size=(120, 4))
B = A + RNG.normal(size=A.shape)
LABELS = (A[:, 0] > 0).astype(int)


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("conaae.core.neighbours.BLOCK_VALUES", 250)
        patch.setattr("conaae.metrics.prediction._BLOCK_VALUES", 250)
        yield


@given(st.integers(0, 1000), st.integers(2, 40))
def test_ranks_with_many_ties_agree_with_all_distances(seed, n):
    a, b = np.random.default_rng(seed).integers(3, size=(2, n, 2))
    distances = cdist(a, b)
    ranks = np.array([np.sum(line[i] >= line) - 1 for x in (distances, distances.T) for i, line in enumerate(x)])
    assert metrics.foscttm(a, b) == pytest.approx(ranks.mean() / (n - 1))
    assert metrics.recall_at_k(a, b, 3) == pytest.approx(np.mean(ranks < 3))


def test_a_collapsed_embedding_gets_the_worst_scores():
    flat = np.ones((120, 3))
    assert metrics.foscttm(flat, flat) == 1 and metrics.recall_at_k(flat, flat) == 0
    assert metrics.nearest_label_accuracy(flat, flat, LABELS, LABELS) == 0
    assert metrics.modality_mixing(flat, LABELS, k=5) == 0


def test_nearest_label_accuracy():
    expected = KNeighborsClassifier(1).fit(A, LABELS).score(B, LABELS)
    assert metrics.nearest_label_accuracy(B, A, LABELS, LABELS) == pytest.approx(expected)


def test_matching_score():
    assert metrics.matching_score(sp.csr_matrix([[1, 3], [0, 0]]), [1, 0]) == 0.75 / 2


def test_prediction_scores():
    assert metrics.rmse(A, sp.csr_matrix(B)) == pytest.approx(root_mean_squared_error(A.ravel(), B.ravel()))
    np.testing.assert_allclose(metrics.feature_correlation(A, B), pearsonr(A, B)[0])
    tied, is_open = A.round(1), sp.csr_matrix(B > 1)
    assert metrics.auprc(tied, is_open) == pytest.approx(average_precision_score(B > 1, tied, average="micro"))
    by_feature = average_precision_score(B > 1, tied, average=None)
    np.testing.assert_allclose(metrics.auprc(tied, is_open, per_feature=True), by_feature)
    assert metrics.rmse([[1, 2, np.nan]], [[4, np.nan, 0]]) == 3


def test_modality_mixing():
    points, sides = np.vstack([A, B + 1]), np.repeat([0, 1], 120)
    foreign = sides[cdist(points, points).argsort(1)[:, 1:11]] != sides[:, None]
    assert metrics.modality_mixing(points, sides, k=10) == pytest.approx(foreign.mean() / (120 / 239))


def test_label_conservation():
    widths = [(4.5 - 1) / 4.5, (3.5 - 1) / 3.5]
    found = metrics.label_conservation([[0], [1], [4], [5], [9]], ["a", "a", "b", "b", None])
    assert found == pytest.approx((np.mean(widths) + 1) / 2)


def test_cell_cycle_conservation():
    def explained(x):
        return sum(pearsonr(column, A[:, 0])[0] ** 2 * column.var() for column in x.T) / x.var(0).sum()

    assert metrics.cell_cycle_conservation(A, B, A[:, 0]) == pytest.approx(explained(B) / explained(A))


def test_one_call_scores_a_model(model, new_cells):
    scores = metrics.evaluate(model, new_cells, "cell_type").set_index(["metric", "source", "target"])["value"]
    predicted = model.translate(new_cells, source="rna", target="prot").X
    assert scores["foscttm", "rna", "atac"] == foscttm(model, new_cells)
    assert scores["label_accuracy", "atac", "atac"] == accuracy(model, new_cells, "atac")
    assert scores["rmse", "rna", "prot"] == pytest.approx(metrics.rmse(predicted, clr(new_cells["prot"].X)), rel=1e-4)
    assert scores.notna().all() and {"auprc", "matching_score", "modality_mixing"} < set(scores.index.levels[0])
