"""Couple two modalities: alternate transport with CCA and guided scores."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conaae.core.linear import canonical_weights
from conaae.core.pairs import Both, Canonical, Pairs
from conaae.couple.links import Links
from conaae.couple.overlap import Overlap
from conaae.couple.transport import same_label_pairs, transport
from conaae.project.reduction import Guide
from conaae.project.side import Side

GUIDED_SCORES = 24
SHARED_RANK = 24
SHARED_RIDGE = 0.5
ROUNDS = 6
ROUNDS_FROM_PAIRS = 2
OVERLAP_ROUNDS = 3
ALIKE_COMPOSITION = 0.9
LINK_SHARE = 0.2
BLUR = 0.02
CELLS_FOR_FULL_SHARPNESS = 4000
TRUE_PAIR_SHARE = 0.35
PAIRS_FOR_A_START = 50


@dataclass(frozen=True)
class Coupling:
    """The pairs to train on, each side's guided scores, and which cells have no counterpart."""

    pairs: Pairs
    guides: tuple[list[Guide], list[Guide]]
    strangeness: Both


def couple_by_pairs(sides: tuple[Side, Side], true_rows: Tensor, guided: bool) -> Coupling:
    """Use the true pairs and infer none."""
    pairs = Pairs.even(true_rows)
    guides = _guides(sides, _scores(sides, ([], [])), pairs) if guided else ([], [])
    return Coupling(pairs, guides, Overlap.complete(sides).strangeness)


def couple(
    sides: tuple[Side, Side], true_rows: Tensor, use_labels: bool, links: Links | None, guided: bool
) -> Coupling:
    """Infer soft pairs from any mix of true pairs, labels on both sides and links."""
    labels = (sides[0].labels, sides[1].labels) if use_labels else None
    fully_labelled = labels is not None and all(bool((x >= 0).all()) for x in labels)
    overlap = Overlap.of_labels(labels) if labels is not None and fully_labelled else Overlap.complete(sides)
    certain = _certain(sides, true_rows, labels)
    guides: tuple[list[Guide], list[Guide]] = ([], [])
    scores, pairs = _scores(sides, guides), None
    if labels is not None:
        pairs = _with_true(same_label_pairs(labels), true_rows)
        guides = _guides(sides, scores, pairs) if guided else guides
        scores = _scores(sides, guides)
    elif links is None or true_rows.shape[1] >= PAIRS_FOR_A_START:
        pairs = Pairs.even(true_rows)
    # Rounds past these drift: with no anchor but the pairs, CCA and transport start to confirm each other's noise.
    n_rounds = ROUNDS if use_labels or links is not None else ROUNDS_FROM_PAIRS
    # With few cells and no links to correct them, sharp pairs would be noise.
    blur = BLUR * (1.0 if links else min(8.0, max(1.0, CELLS_FOR_FULL_SHARPNESS / min(map(len, sides)))))
    if links is not None and not fully_labelled:
        overlap = _settled_overlap(sides, scores, links, certain)
    for number in range(n_rounds):
        linked = None if links is None else links.embed(sides, scores, overlap.weights)
        spaces = _joined(linked, None if pairs is None else _shared_space(scores, pairs))
        if not fully_labelled and number < OVERLAP_ROUNDS:
            # Links are the better witness: unlike CCA they cannot learn to absorb a type.
            overlap = overlap.remeasured(sides, linked or spaces, certain)
        last = number >= OVERLAP_ROUNDS - 1
        weights = overlap.matched_weights if last or fully_labelled else overlap.weights
        pairs = _with_true(transport(spaces, weights, labels, blur * (2 if number == 0 else 1)), true_rows)
        guides = _guides(sides, scores, pairs) if guided else guides
        scores = _scores(sides, guides)
    assert pairs is not None
    return Coupling(pairs, guides, overlap.strangeness)


def _settled_overlap(sides: tuple[Side, Side], scores: Both, links: Links, certain: Both) -> Overlap:
    """Unequal composition puts the two sides' centres apart, which skews the links' space until the weights settle."""
    overlap = Overlap.complete(sides)
    for _ in range(OVERLAP_ROUNDS):
        overlap = overlap.remeasured(sides, links.embed(sides, scores, overlap.weights), certain)
        if min(float(weights.mean()) for weights in overlap.weights) > ALIKE_COMPOSITION:
            break
    return overlap


def _scores(sides: tuple[Side, Side], guides: tuple[list[Guide], list[Guide]]) -> Both:
    a, b = (side.scores(own) if own else side.components for side, own in zip(sides, guides, strict=True))
    return a, b


def _guides(sides: tuple[Side, Side], scores: Both, pairs: Pairs) -> tuple[list[Guide], list[Guide]]:
    canonical = Canonical.fit(scores, pairs, GUIDED_SCORES, 0.1)
    guides: tuple[list[Guide], list[Guide]] = ([], [])
    for own, side in enumerate(sides):
        if side.reduction.can_be_guided:
            partner = canonical.project(1 - own, scores[1 - own]) * canonical.correlation
            guides[own].append(
                side.reduction.guide(pairs.partner_mean(own, len(side), partner), pairs.mass(own, len(side)))
            )
    return guides


def _shared_space(scores: Both, pairs: Pairs) -> Both:
    canonical = Canonical.fit(scores, pairs, SHARED_RANK, SHARED_RIDGE)
    a, b = (
        normalize(canonical.project(side, scores[side]) * canonical_weights(canonical.correlation)) for side in (0, 1)
    )
    return a, b


def _joined(linked: Both | None, learned: Both | None) -> Both:
    if linked is None or learned is None:
        only = linked or learned
        assert only is not None
        return only
    a, b = (
        torch.cat([x * LINK_SHARE**0.5, y * (1 - LINK_SHARE) ** 0.5], 1) for x, y in zip(linked, learned, strict=True)
    )
    return a, b


def _with_true(inferred: Pairs, true_rows: Tensor) -> Pairs:
    n_true = true_rows.shape[1]
    if not n_true:
        return inferred
    n_cells = min(len(rows.unique()) for rows in inferred.rows)
    # A true pair counts for a few inferred ones, but a handful must not become a third of every minibatch.
    share = max(min(TRUE_PAIR_SHARE, 5 * n_true / n_cells), min(0.9, n_true / n_cells))
    return inferred.mixed_with(Pairs.even(true_rows), share)


def _certain(sides: tuple[Side, Side], true_rows: Tensor, labels: Both | None) -> Both:
    masks = []
    for own, side in enumerate(sides):
        mask = torch.zeros_like(side.labels, dtype=torch.bool).index_fill_(0, true_rows[own], True)
        masks.append(mask if labels is None else mask | (labels[own] >= 0) & torch.isin(labels[own], labels[1 - own]))
    return masks[0], masks[1]
