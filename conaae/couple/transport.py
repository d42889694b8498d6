"""Soft pairs from unbalanced optimal transport, in blocks of cells."""

import torch
from torch import Tensor

from conaae.core.pairs import Both, Pairs

BLOCK_CELLS = 1600
ITERATIONS = 20
MARGINAL_STRENGTH = 0.3
DRAWS = 4
_FLOOR = 1e-30


def label_conflicts(a: Tensor, b: Tensor) -> Tensor:
    """Where both labels are known and differ; the shapes broadcast."""
    return (a != b) & (a >= 0) & (b >= 0)


def transport(spaces: Both, weights: Both, labels: Both | None, blur: float) -> Pairs:
    """A few partners for every cell of positive weight, drawn from the transport plan between unit rows."""
    orders = [_dealt(w, None if labels is None else labels[side]) for side, w in enumerate(weights)]
    n_blocks = max(1, round(max(map(len, orders)) / BLOCK_CELLS))
    rows, masses = [], []
    for block in range(n_blocks):
        # The smaller side is reused, so that a few hundred cells are not spread thin over the blocks.
        parts = [max(1, min(n_blocks, 2 * len(order) // BLOCK_CELLS)) for order in orders]
        a, b = (order[block % count :: count] for order, count in zip(orders, parts, strict=True))
        similarity = spaces[0][a] @ spaces[1][b].T
        if labels is not None:
            similarity.masked_fill_(label_conflicts(labels[0][a, None], labels[1][b]), -2)
        plan = sinkhorn(similarity, weights[0][a], weights[1][b], blur)
        rows += [torch.stack([a.repeat_interleave(DRAWS), b[_draw(plan)]])]
        masses += [(plan.sum(1) / plan.sum()).repeat_interleave(DRAWS)]
        plan = plan.T.contiguous()
        rows += [torch.stack([a[_draw(plan)], b.repeat_interleave(DRAWS)])]
        masses += [(plan.sum(1) / plan.sum()).repeat_interleave(DRAWS)]
    pairs = Pairs(torch.cat(rows, 1), torch.cat(masses))
    if labels is None:
        return pairs
    return pairs.where(~label_conflicts(labels[0][pairs.rows[0]], labels[1][pairs.rows[1]]))


def sinkhorn(similarity: Tensor, a: Tensor, b: Tensor, blur: float) -> Tensor:
    """The entropic plan whose margins are drawn toward `a` and `b` by a KL penalty. It overwrites `similarity`."""
    # The clamp keeps every product a normal float32: subnormal ones are many times slower.
    kernel = similarity.sub_(similarity.max()).div_(blur).clamp_(min=-50).exp_()
    a, b, power = a / a.mean(), b / b.mean(), MARGINAL_STRENGTH / (MARGINAL_STRENGTH + blur)
    columns = b
    for _ in range(ITERATIONS):
        rows = a * (kernel @ columns / len(b) + _FLOOR) ** -power
        columns = b * (rows @ kernel / len(a) + _FLOOR) ** -power
    return kernel.mul_(rows[:, None]).mul_(columns)


def same_label_pairs(labels: Both) -> Pairs:
    """Random partners of the same label, for every cell that has any."""
    rows = []
    for own, other in (labels, labels[::-1]):
        ranked, order = other.sort(stable=True)
        cells = ((own >= 0) & torch.isin(own, other)).nonzero()[:, 0].repeat(2 * DRAWS)
        first, last = (torch.searchsorted(ranked, own[cells], right=right) for right in (False, True))
        rows.append(torch.stack([cells, order[first + torch.randint_like(cells, 2**30) % (last - first)]]))
    return Pairs.even(torch.cat([rows[0], rows[1].flip(0)], 1))


def _dealt(weights: Tensor, labels: Tensor | None) -> Tensor:
    """Cells in an order from which every n-th gives a block with all labels in it."""
    order = torch.randperm(len(weights), device=weights.device)
    order = order[weights[order] > 0]
    return order if labels is None else order[labels[order].argsort(stable=True)]


def _draw(plan: Tensor) -> Tensor:
    cumulative = plan.cumsum(1)
    steps = (torch.arange(DRAWS, device=plan.device) + torch.rand(len(plan), 1, device=plan.device)) / DRAWS
    return torch.searchsorted(cumulative, steps * cumulative[:, -1:]).clamp(max=plan.shape[1] - 1).ravel()
