import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.linalg import subspace_angles
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from conaae.core import neighbours
from conaae.couple.transport import sinkhorn
from conaae.datasets import simulate
from conaae.heads.matching import assign_one_to_one
from conaae.heads.ridge import Ridge
from conaae.kinds import KINDS
from conaae.project.full_features import FullFeatures
from conaae.project.reduction import Reduction
from tests.helpers import clr

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_components_span_those_of_an_exact_pca():
    counts = simulate(600, {"rna": 300})["rna"].X
    reduction = Reduction(counts, KINDS["rna"], CPU)
    logged = np.log1p(1e4 * counts.toarray() / counts.toarray().sum(1, keepdims=True))
    exact = PCA(8, svd_solver="full").fit_transform(logged * reduction.features.weights.numpy())
    assert subspace_angles(exact, reduction.components[:, :8].numpy()).max() < 0.03
    np.testing.assert_allclose(reduction.projection([])(counts), reduction.components, atol=1e-3)


def test_guided_scores_of_training_cells_do_not_remember_a_target_of_noise():
    counts = simulate(300, {"rna": 2000})["rna"].X
    reduction, noise = Reduction(counts, KINDS["rna"], CPU), torch.randn(300, 1)
    guide = reduction.guide(noise, torch.ones(300))
    assert abs(np.corrcoef(guide.scores[:, 0], noise[:, 0])[0, 1]) < 0.35
    np.testing.assert_allclose(reduction.projection([guide])(counts)[:, -1:], guide.scores, atol=1e-3)


def test_sinkhorn_finds_the_partners_and_keeps_its_margins():
    points, order = torch.nn.functional.normalize(torch.randn(50, 8)), torch.randperm(50)
    plan = sinkhorn(points[order] @ points.T, torch.ones(50), torch.ones(50), 0.02)
    assert (plan.argmax(1) == order).all()
    np.testing.assert_allclose(plan.sum(0) / plan.sum(), 1 / 50, rtol=0.05)


def test_ridge_recovers_a_slope_and_leaves_each_row_out():
    inputs, slope = torch.randn(300, 5), torch.randn(5, 2)
    outputs = inputs @ slope + 3 + 0.01 * torch.randn(300, 2)
    slopes, intercepts = Ridge(inputs).fit(outputs.numpy())
    np.testing.assert_allclose(slopes, slope, atol=0.01)
    np.testing.assert_allclose(intercepts, 3, atol=0.01)
    others = np.linalg.lstsq(np.c_[inputs[1:], np.ones(299)], outputs[1:].numpy())[0]
    np.testing.assert_allclose(Ridge(inputs).left_out(outputs)[0], np.r_[inputs[0], 1] @ others, atol=1e-3)


@pytest.mark.parametrize(("limit", "least"), [(10**9, 0.999), (0, 0.95)])
def test_neighbours_agree_with_scikit_learn(monkeypatch, limit, least):
    monkeypatch.setattr(neighbours, "EXACT_SEARCH_LIMIT", limit)
    monkeypatch.setattr(neighbours, "BLOCK_VALUES", 10_000)
    query, reference = torch.randn(300, 5), torch.randn(2000, 5)
    expected = NearestNeighbors(n_neighbors=5).fit(reference.numpy()).kneighbors(query.numpy())[1]
    assert (neighbours.nearest(query, reference, 5)[1].numpy() == expected).mean() >= least


def test_assignment_is_nearly_the_cheapest():
    costs = np.random.default_rng(0).integers(1, 1000, (12, 15)).astype(float)
    chosen = assign_one_to_one(sp.csr_matrix(costs))
    assert chosen.multiply(costs).sum() == pytest.approx(costs[linear_sum_assignment(costs)].sum(), abs=12 * 4)


def test_protein_background_is_damped_for_the_projection_alone():
    counts = np.array([[0, 10, 990]], np.float32)
    for found, logged in (
        (KINDS["protein"].signal, np.log([1, 2, 100])),
        (KINDS["protein"].normalise, np.log([1, 11, 991])),
    ):
        np.testing.assert_allclose(found(counts)[0], logged - logged.mean(), rtol=1e-5)


def test_a_preset_reads_proteins_centred_on_the_scale_of_translations():
    counts = simulate(200, {"prot": 10})["prot"].X
    features = FullFeatures.of(counts.toarray(), Reduction(counts.toarray(), KINDS["protein"], CPU).projection([]))
    np.testing.assert_allclose(features[torch.arange(200)], clr(counts) - clr(counts).mean(0), atol=1e-4)
