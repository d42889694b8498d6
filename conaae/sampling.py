"""The cells that a model is fitted on: all of them, or a subsample that keeps pairs and rare types."""

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize

from conaae.core.chunks import Chunk, to_array
from conaae.core.neighbours import kmeans, nearest
from conaae.project.reduction import Reduction
from conaae.project.sample import Sample
from conaae.read.dataset import Measured
from conaae.read.passes import gather_rows, map_chunks
from conaae.read.values import CellFacts

POOL_FACTOR = 10
SURVEY_CLUSTERS = 64
SURVEY_COMPONENTS = 24
OUTLIERS_SHARE_OF_QUOTA = 0.03


def draw_samples(
    measured: dict[str, Measured], paired: bool, max_cells: int, rng: np.random.Generator, device: torch.device
) -> dict[str, Sample]:
    """Read each modality's training cells, sorted by name so that their stored order never matters."""
    rows = _rows_by_cell(measured, paired)
    if (rows >= 0).sum(0).max() > max_cells:
        rows = rows[_subsample(list(measured.values()), rows, max_cells, rng, device)]
    classes = sorted({label for side in measured.values() for label in side.classes})
    return {name: _read(side, rows[:, column], classes) for column, (name, side) in enumerate(measured.items())}


def _rows_by_cell(measured: dict[str, Measured], paired: bool) -> np.ndarray:
    """One line per cell, with its row in each modality or -1."""
    rows = {name: pd.Series(np.flatnonzero(side.present), side.cells) for name, side in measured.items()}
    if paired:
        table = pd.concat(rows, axis=1).sort_index()
    else:
        table = pd.concat([column.sort_index().to_frame(name) for name, column in rows.items()])
    return table.fillna(-1).to_numpy(np.int64)


def _subsample(
    sides: list[Measured], rows: np.ndarray, max_cells: int, rng: np.random.Generator, device: torch.device
) -> np.ndarray:
    """Each combination of modalities gets a quota, so that a small bridge is kept whole."""
    patterns, pattern_of = np.unique((rows >= 0) @ (1 << np.arange(len(sides))), return_inverse=True)
    sizes = np.bincount(pattern_of)
    holds = (patterns[:, None] >> np.arange(len(sides))) & 1
    quota = max(
        q
        for q in np.geomspace(1, max_cells, 200).round().astype(int)
        if (np.minimum(sizes, q) @ holds).max() <= max_cells
    )
    chosen = []
    for pattern, size in enumerate(sizes):
        cells = np.flatnonzero(pattern_of == pattern)
        if size > quota:
            members = [(side, rows[:, column]) for column, side in enumerate(sides) if holds[pattern, column]]
            labels = [pd.factorize(side.labels.to_numpy()[own[cells]])[0] + 1 for side, own in members]
            pool = _favour_rare(labels, POOL_FACTOR * quota, rng)
            clusters = [_survey(side, own[cells[pool]], quota, rng, device) for side, own in members]
            cells = cells[pool[_favour_rare([*clusters, *(label[pool] for label in labels)], quota, rng)]]
        chosen.append(cells)
    return np.sort(np.concatenate(chosen))


def _favour_rare(groupings: list[np.ndarray], n_cells: int, rng: np.random.Generator) -> np.ndarray:
    """A cell's chance goes with one over the root of the size of the smallest group it is in."""
    smallest = np.min([np.bincount(groups)[groups] for groups in groupings], axis=0)
    return np.sort(np.argsort(rng.exponential(size=len(smallest)) * np.sqrt(smallest))[:n_cells])


def _survey(side: Measured, rows: np.ndarray, quota: int, rng: np.random.Generator, device: torch.device) -> np.ndarray:
    """Rough clusters from a pilot projection. A type too rare for the pilot fits none, so each misfit is its own."""
    matrix = side.modality.matrix
    values = gather_rows(matrix, rng.permutation(rows)[: max(quota // 2, 2)])
    pilot = Reduction(values, matrix.layout.kind, device, SURVEY_COMPONENTS)
    projection, centres = pilot.projection([]), normalize(kmeans(normalize(pilot.components), SURVEY_CLUSTERS))
    wanted = np.zeros(len(matrix.cells), bool)
    wanted[rows] = True

    def place(chunk: Chunk, _: None) -> tuple[torch.Tensor, torch.Tensor]:
        return nearest(normalize(projection(chunk)), centres, 1)

    found = [part for _, part in map_chunks(place, matrix, "Surveying", wanted=wanted)]
    distance, cluster = (to_array(torch.cat(field))[rows.argsort().argsort(), 0] for field in zip(*found, strict=True))
    misfits = np.argsort(-distance)[: int(OUTLIERS_SHARE_OF_QUOTA * quota)]
    cluster[misfits] = len(centres) + np.arange(len(misfits))
    return cluster


def _read(side: Measured, row_by_cell: np.ndarray, classes: list[str]) -> Sample:
    cell_ids = np.flatnonzero(row_by_cell >= 0)
    rows, modality = row_by_cell[cell_ids], side.modality
    values = gather_rows(modality.matrix, rows)
    kind = modality.matrix.layout.kind
    facts = CellFacts.of(values, kind.has_panels)
    if (
        np.abs(facts.total - side.totals[rows]) > 1e-3 * (np.abs(facts.total) + facts.high - facts.low)
    ).any() or not facts.finite.all():
        raise ValueError(f"{modality.matrix.where} changed after setup. Call `ConAAE.setup_mudata` again.")
    has_rep = side.feature_matrix is not modality.matrix
    return Sample(
        kind=kind,
        values=values,
        feature_kind=side.feature_matrix.layout.kind,
        feature_values=gather_rows(side.feature_matrix, rows) if has_rep else values,
        names=modality.cells[rows],
        cell_ids=cell_ids,
        labels=pd.Index(classes).get_indexer(side.labels.to_numpy()[rows]),
        batches=None if modality.batches is None else modality.batches[rows].remove_unused_categories(),
    )
