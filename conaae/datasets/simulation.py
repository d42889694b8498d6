"""Simulated counts, from a topic model whose cost grows with the reads and not with cells times features."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from conaae.kinds import usual_kind
from conaae.read.files import quiet_mudata

N_PROGRAMS = 6
TYPE_SHARE = 0.6
MARKER_SHARE = 0.12
MARKER_FOLD = 12.0
USUAL_DEPTH = {"rna": 500, "atac": 400, "protein": 1500}
GENE_SPACING, GENE_LENGTH, PEAK_LENGTH = 100_000, 60_000, 200
_CELLS_AT_ONCE = 4096


def simulate(
    n_cells: int = 1000,
    n_features: Mapping[str, int] | None = None,
    *,
    n_types: int | Sequence[float] = 5,
    n_batches: int = 1,
    batch_effect: float = 0.2,
    noise: float = 0.3,
    overlap: float = 1.0,
    depth: int | None = None,
    seed: int = 0,
    draw: int = 0,
) -> MuData:
    """Simulate counts of cells that have a type and a continuous state, both seen by every modality.

    Peaks lie in genes and antibodies are named after genes, and they follow those genes, so ``links="auto"`` works.

    Parameters
    ----------
    n_cells
        The number of cells.
    n_features
        Features per modality, under usual names for RNA, ATAC or protein. By default ``{"rna": 300, "atac": 600}``.
    n_types
        The number of equally common types, or each type's share.
    n_batches
        The number of batches.
    batch_effect
        The share of a cell's reads that follow its batch, if there are several.
    noise
        The share of a cell's reads that are background.
    overlap
        The share of cells measured in every modality. Each other cell is measured in one.
    depth
        The usual reads per cell; by default 500 for RNA, 400 for ATAC and 1,500 for protein.
    seed
        Fixes the population: its types and features.
    draw
        Another number gives other cells of the same population.

    Returns
    -------
    Sparse counts, with ``.obs["cell_type"]`` and ``.obs["batch"]`` in each modality and coordinates in RNA's ``.var``.
    """
    sizes = dict(n_features or {"rna": 300, "atac": 600})
    shares = np.ones(n_types) if isinstance(n_types, int) else np.asarray(n_types, float)
    kinds = {name: kind.name for name in sizes if (kind := usual_kind(name))}
    if len(kinds) < len(sizes) or min(n_cells, n_batches, len(shares), *sizes.values()) < 1:
        raise ValueError("Give positive sizes, and modalities with usual names such as 'rna', 'atac' or 'prot'.")
    if not all(0 <= share <= 1 for share in (batch_effect, noise, overlap)):
        raise ValueError("`batch_effect`, `noise` and `overlap` are shares: give numbers from 0 to 1.")
    population, rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, draw])
    n_genes = next((size for name, size in sizes.items() if kinds[name] == "rna"), max(sizes.values()))
    markers = population.random((len(shares) + N_PROGRAMS, n_genes)) < MARKER_SHARE
    types, batches = rng.choice(len(shares), n_cells, p=shares / shares.sum()), rng.integers(n_batches, size=n_cells)
    own = np.hstack(
        [TYPE_SHARE * np.eye(len(shares))[types], (1 - TYPE_SHARE) * rng.dirichlet([0.5] * N_PROGRAMS, n_cells)]
    )
    by_batch = batch_effect * (n_batches > 1)
    mixtures = np.hstack(
        [(1 - by_batch) * np.c_[(1 - noise) * own, np.full(n_cells, noise)], by_batch * np.eye(n_batches)[batches]]
    )
    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(types, [f"type {number}" for number in range(len(shares))]),
            "batch": pd.Categorical.from_codes(batches, [f"batch {number}" for number in range(n_batches)]),
        },
        [f"cell{draw}_{number}" for number in range(n_cells)],
    )
    modalities, cells = {}, np.arange(n_cells)
    for number, (name, size) in enumerate(sizes.items()):
        rows = (cells < round(overlap * n_cells)) | (cells % len(sizes) == number)
        topics = _topics(markers[:, np.arange(size) % n_genes], n_batches, population)
        counts = _counts(mixtures[rows], topics, depth or USUAL_DEPTH[kinds[name]], rng)
        modalities[name] = AnnData(counts, obs[rows].copy(), _features(kinds[name], size, n_genes))
    with quiet_mudata():
        return MuData(modalities)


def _topics(markers: np.ndarray, n_batches: int, rng: np.random.Generator) -> np.ndarray:
    """Each topic's share of reads per feature: types, programs, the background, then batches."""
    n_features = markers.shape[1]
    folds = [1 + (MARKER_FOLD - 1) * markers, np.ones((1, n_features)), rng.lognormal(0, 1, (n_batches, n_features))]
    rates = np.vstack(folds) * rng.lognormal(0, 0.7, n_features)
    return rates / rates.sum(1, keepdims=True)


def _counts(mixtures: np.ndarray, topics: np.ndarray, depth: int, rng: np.random.Generator) -> sp.csr_matrix:
    n_topics, n_features = topics.shape
    slots = 8 * n_features
    # Feature numbers, each repeated as often as its topic reads it: a read is then one random look-up.
    wheel = np.concatenate(
        [np.searchsorted(x, (np.arange(slots) + 0.5) / slots * x[-1]) for x in topics.cumsum(1)]
    ).astype(np.int32)
    parts = []
    for start in range(0, max(1, len(mixtures)), _CELLS_AT_ONCE):
        part = mixtures[start : start + _CELLS_AT_ONCE]
        expected = part * depth * rng.lognormal(0, 0.3, (len(part), 1))
        if n_features <= 4 * depth:
            parts.append(sp.csr_matrix(rng.poisson(expected @ topics), dtype=np.float32))
            continue
        reads = rng.poisson(expected)
        turns = np.repeat(np.tile(np.arange(n_topics) * slots, len(part)), reads.ravel())
        cells = np.repeat(np.arange(len(part)) * n_features, reads.sum(1))
        places, counts = np.unique(cells + wheel[turns + rng.integers(slots, size=len(turns))], return_counts=True)
        starts = np.searchsorted(places, np.arange(len(part) + 1) * n_features)
        parts.append(sp.csr_matrix((counts.astype(np.float32), places % n_features, starts), (len(part), n_features)))
    return sp.vstack(parts, format="csr")


def _features(kind: str, size: int, n_genes: int) -> pd.DataFrame:
    copies, genes = np.divmod(np.arange(size), n_genes)
    starts = (genes + 1) * GENE_SPACING + copies * PEAK_LENGTH
    if kind == "atac":
        return pd.DataFrame(index=[f"chr1:{start}-{start + PEAK_LENGTH}" for start in starts])
    names = [f"Gene{gene}" + (f"-{copy}" if copy else "") for gene, copy in zip(genes, copies, strict=True)]
    if kind == "protein":
        return pd.DataFrame(index=[f"{name}_ADT" for name in names])
    return pd.DataFrame({"chrom": "chr1", "start": starts, "end": starts + GENE_LENGTH, "strand": "+"}, names)
