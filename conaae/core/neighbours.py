"""Clusters and nearest neighbours, in blocks: no call holds all cell-to-cell distances."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from conaae.core.linear import sum_by

BLOCK_VALUES = 2**22
EXACT_SEARCH_LIMIT = 10**9
PROBED_LISTS = 12


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Between each row of `a` and each row of `b`."""
    return torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True)).clamp_min_(0)


def distance_blocks(a: Tensor, b: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Squared distances to `b`, for one slice of the rows of `a` at a time."""
    step = max(1, BLOCK_VALUES // max(1, len(b)))
    for start in range(0, max(1, len(a)), step):
        yield slice(start, start + step), squared_distances(a[start : start + step], b)


def some_rows(n_rows: int, at_most: int, device: torch.device) -> Tensor:
    """Distinct random row numbers."""
    return torch.randperm(n_rows, device=device)[:at_most]


def some(values: Tensor, at_most: int) -> Tensor:
    """Distinct random rows."""
    return values[some_rows(len(values), at_most, values.device)]


def kmeans(values: Tensor, n_clusters: int, rounds: int = 8) -> Tensor:
    """Centres of up to `n_clusters` clusters. They start at evenly spaced rows, so no seed is needed."""
    centres = values[torch.linspace(0, len(values) - 1, min(n_clusters, len(values))).long()]
    for _ in range(rounds):
        cluster = _exact(values, centres, 1)[1][:, 0]
        sizes = torch.bincount(cluster, minlength=len(centres))
        centres = (sum_by(values, cluster, len(centres)) / sizes[:, None])[sizes > 0]
    return centres


def nearest(query: Tensor, reference: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Squared distances to, and rows of, the `k` nearest reference rows, nearest first.

    Past a billion comparisons only the nearest clusters are searched, which can miss a few neighbours.
    """
    k = min(k, len(reference))
    exact = len(query) * len(reference) <= EXACT_SEARCH_LIMIT
    return _exact(query, reference, k) if exact else _by_cluster(query, reference, k)


def _exact(query: Tensor, reference: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # Filled in place: small results kept between large blocks would fragment the heap.
    distances = query.new_empty(len(query), k)
    rows = torch.empty_like(distances, dtype=torch.long)
    for part, block in distance_blocks(query, reference):
        distances[part], rows[part] = block.min(1, keepdim=True) if k == 1 else block.topk(k, largest=False)
    return distances, rows


def _by_cluster(query: Tensor, reference: Tensor, k: int) -> tuple[Tensor, Tensor]:
    n_lists = int(math.sqrt(len(reference)))
    centres = kmeans(reference[:: max(1, len(reference) // (40 * n_lists))], n_lists)
    home = _exact(reference, centres, 1)[1][:, 0]
    probes = _exact(query, centres, min(PROBED_LISTS, len(centres)))[1]
    distances = query.new_full((len(query), k), torch.inf)
    rows = torch.zeros_like(distances, dtype=torch.long)
    for members, visits in zip(_grouped(home, len(centres)), _grouped(probes.ravel(), len(centres)), strict=True):
        if len(members) and len(visits):
            visitors = visits // probes.shape[1]
            found, among = _exact(query[visitors], reference[members], min(k, len(members)))
            distances[visitors], best = torch.cat([distances[visitors], found], 1).topk(k, largest=False)
            rows[visitors] = torch.cat([rows[visitors], members[among]], 1).gather(1, best)
    short = distances[:, -1].isinf()
    distances[short], rows[short] = _exact(query[short], reference, k)
    return distances, rows


def _grouped(groups: Tensor, n_groups: int) -> tuple[Tensor, ...]:
    return groups.argsort(stable=True).split(torch.bincount(groups, minlength=n_groups).tolist())
