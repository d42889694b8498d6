"""Permutation tests of pairs, labels and links, made before anything is fitted to them.

All three ask whether rows that are alike on one side are alike on the other, which no single row can answer by itself.
Shuffling the rows gives the null exactly.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from conaae.core.neighbours import some, some_rows
from conaae.couple.links import Links, whiten
from conaae.project.side import Side

SIGNIFICANCE = 0.002
SHUFFLES = 999
MAX_ROWS = 2000
MAX_COLUMNS = 16
MAX_TESTED_CLASSES = 32
NEARBY_ROWS = 20
_SHUFFLES_AT_ONCE = 37
_BEYOND_DOUBT = 20.0


def pairs_p_value(a: Side, b: Side, rows: Tensor) -> float:
    """The chance that cells which share a name agree this well by luck."""
    rows = rows[:, some_rows(rows.shape[1], MAX_ROWS, rows.device)]
    window = None
    if (numbers := a.sample.serial_numbers()) is not None:
        # Unrelated files that are both sorted, by type say, agree on row numbers too, but no more than on the next row.
        rows = rows[:, torch.tensor(numbers, device=rows.device)[rows[0]].argsort()]
        window = NEARBY_ROWS
    return _p_value(a.components[rows[0], :MAX_COLUMNS], b.components[rows[1], :MAX_COLUMNS], window)


def labels_p_value(a: Side, b: Side) -> float:
    """The chance that the labels which both sides have follow the data this well by luck, on the weaker side."""
    p_values = []
    for side, other in ((a, b), (b, a)):
        rows = some(((side.labels >= 0) & torch.isin(side.labels, other.labels)).nonzero()[:, 0], MAX_ROWS)
        if len(rows) < 2:
            return 1.0
        members = one_hot(side.labels[rows].unique(return_inverse=True)[1]).float()
        largest = members.sum(0).argsort(descending=True, stable=True)[:MAX_TESTED_CLASSES]
        p_values.append(_p_value(side.components[rows, : 2 * MAX_COLUMNS], members[:, largest]))
    return max(p_values)


def links_p_value(a: Side, b: Side, links: Links) -> float:
    """The chance that features which vary together on one side are linked to ones that do on the other by luck."""
    even = (torch.ones_like(a.components[:, 0]), torch.ones_like(b.components[:, 0]))
    whitened = whiten((a.components[:, :MAX_COLUMNS], b.components[:, :MAX_COLUMNS]), even)
    ours, theirs = links.profiles((a, b), whitened, even, size_blind=True)
    clearest = ours.norm(dim=1).argsort(descending=True, stable=True)[:MAX_ROWS]
    return _p_value(ours[clearest], theirs[clearest])


def _p_value(a: Tensor, b: Tensor, window: int | None = None) -> float:
    a, b = normalize(a), normalize(b)
    # The sum of singular values: how well the best rotation lays one side's rows on the other's.
    observed = torch.linalg.svdvals(a.T @ b).sum()
    blocks = torch.arange(len(a), device=a.device) // (window or len(a))
    null = a.new_empty(0)
    while len(null) < SHUFFLES:
        orders = (blocks + torch.rand(_SHUFFLES_AT_ONCE, len(a), device=a.device)).argsort(1)
        null = torch.cat([null, torch.linalg.svdvals(a.T @ b[orders]).sum(1)])
        if observed > null.mean() + _BEYOND_DOUBT * null.std() + 1e-4 * observed:
            return 1 / (SHUFFLES + 1)
    return (int((null >= observed * (1 - 1e-5)).sum()) + 1) / (len(null) + 1)
