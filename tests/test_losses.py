"""Each term against a value worked out by hand or with plain loops."""

from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from conaae.datasets import simulate
from conaae.train import losses
from conaae.train.config import TERMS
from conaae.train.objective import Step
from tests.helpers import fit

A, B = np.random.default_rng(0).normal(size=(2, 7, 3))
t = torch.as_tensor
norm = np.linalg.norm


def test_mean_square():
    assert losses.mean_square(t([[1.0, 2.0], [3.0, 4.0]]), t([[1.0, 0.0], [0.0, 4.0]])) == (4 + 9) / 4


def test_contrast_uses_later_rows_as_negatives_only():
    logits = np.array([[-(norm(a - b) ** 2) / (2 * 0.3) for b in B] for a in A])
    expected = np.mean([(logsumexp(logits[i]) + logsumexp(logits[:, i])) / 2 - logits[i, i] for i in range(5)])
    assert losses.contrast(t(A), t(B), 5, 0.3) == pytest.approx(expected)


def test_adversary():
    expected = ((0.5**2 + 0) / 2 + 0.2**2) / 2
    assert losses.least_squares_adversary(t([0.5, 1.0]), t([0.2])) == pytest.approx(expected)


def test_triplet_takes_the_hardest_cells_and_skips_the_unlabelled_and_the_lone():
    labels = np.array([0, 0, 0, 1, 1, 2, -1])
    excess = [
        max(norm(A[i] - A[j]) for j in range(6) if labels[j] == labels[i])
        - min(norm(A[i] - A[j]) for j in range(6) if labels[j] != labels[i])
        for i in range(5)
    ]
    assert losses.triplet(t(A), t(labels), 0.3) == pytest.approx(np.mean(np.maximum(np.array(excess) + 0.3, 0)))


def test_classification_skips_the_unlabelled():
    labels = np.array([0, 1, 2, 2, 1, -1, -1])
    expected = log_loss(labels[:5], np.exp(A[:5] - logsumexp(A[:5], 1, keepdims=True)))
    assert losses.classification(t(A), t(labels)) == pytest.approx(expected)


def test_mmd():
    a, b = A, B[:4] + 1
    width = np.mean([norm(x - y) ** 2 for x, y in combinations([*a, *b], 2)])
    expected = sum(
        sign * rbf_kernel(x, y, 1 / (width * factor)).mean()
        for factor in (0.25, 0.5, 1, 2, 4)
        for sign, x, y in ((1, a, a), (1, b, b), (-2, a, b))
    )
    assert losses.mmd(t(a), t(b)) == pytest.approx(expected)


def test_distance_gap():
    gaps = [norm(A[i] - A[j]) / 3**0.5 - norm(B[i, :2] - B[j, :2]) / 2**0.5 for i, j in combinations(range(7), 2)]
    assert losses.distance_gap(t(A), t(B[:, :2])) == pytest.approx(np.abs(gaps).mean())


def test_neighbour_gap():
    gap = losses.neighbour_gap(t([[1.0, 3.0]]), t([[0.0, 0.0]]), t([[[2.0, 2.0], [0.5, 0.5]]]))
    assert gap == pytest.approx((1 + 2.5) / 2)


@pytest.mark.parametrize("n", [0, 1])
@pytest.mark.parametrize(
    "term",
    [
        lambda x, y: losses.mean_square(x, x + 1),
        lambda x, y: losses.contrast(x, x, len(x), 0.1),
        lambda x, y: losses.least_squares_adversary(x[:0], x),
        lambda x, y: losses.triplet(x, y, 0.3),
        lambda x, y: losses.classification(x, y - 1),
        lambda x, y: losses.mmd(x, x),
        lambda x, y: losses.distance_gap(x, x),
        lambda x, y: losses.neighbour_gap(x[:, :1], x, x[:, None]),
    ],
)
def test_terms_and_gradients_are_finite_for_none_or_one_cell(term, n):
    rows = t(A[:n]).requires_grad_()
    value = term(rows, torch.zeros(n, dtype=torch.long))
    value.backward()
    assert value.isfinite() and rows.grad.isfinite().all()


@pytest.fixture(scope="module")
def step():
    weights = {term: 0.1 for term in TERMS if term != "neighbour"}
    model = fit(simulate(60, {"rna": 30, "atac": 40}), epochs=1, labels_key="cell_type", model={"weights": weights})
    plan = model.trainer.lightning_module
    rows = [own[0] for own in plan.minibatches.draw_epoch()]
    inputs = [cells.inputs[own] for cells, own in zip(plan.minibatches.cells, rows, strict=True)]
    return Step(plan.network, plan.config, plan.minibatches, rows, 0.0, []), plan.network, inputs


def test_a_step_wires_each_term_to_the_right_encoders_and_decoders(step):
    step, network, x = step
    z = [network.encode(m, x[m]) for m in (0, 1)]

    def decoded(source, target):
        return network.decode(target, z[source])[:, :-1]

    def both_ways(error):
        return sum(error(m, 1 - m).square().mean() for m in (0, 1)).item() / 2

    verdicts = [network.discriminators["0-1"](own * 32**0.5) for own in z]
    expected = {
        "reconstruction": both_ways(lambda m, _: decoded(m, m) - x[m]),
        "cross_prediction": both_ways(lambda m, other: decoded(m, other) - x[other]),
        "cycle": 32 * both_ways(lambda m, other: network.encode(other, decoded(m, other)) - z[m]),
        "alignment": 32 * both_ways(lambda m, other: z[m] - z[other]),
        "discriminator": both_ways(lambda m, other: verdicts[m] - other),
        "adversarial": both_ways(lambda m, _: verdicts[m] - m),
    }
    assert {term: step.term(term).item() for term in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("term", "player"), [("adversarial", "encoders"), ("discriminator", "discriminators")])
def test_each_player_learns_from_its_own_loss_alone(step, term, player):
    step, network, _ = step
    names, weights = zip(*network.named_parameters(), strict=True)
    gradients = torch.autograd.grad(step.term(term), weights, allow_unused=True, retain_graph=True)
    assert {name.split(".")[0] for name, own in zip(names, gradients, strict=True) if own is not None} == {player}
