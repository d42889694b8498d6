"""Con-AAE: `published` figures, the ablation `grid`, or the `simulated` sets; all three by default."""

import sys
from dataclasses import replace

import numpy as np
from anndata import AnnData
from mudata import MuData

from benchmarks.common import publish, read, timed
from benchmarks.tasks import LABEL, bare, load_task
from conaae import metrics
from conaae.datasets import simulate

# Computed from the test embeddings in the authors' repository, kakarotcq/Con-AAE.
AUTHORS = {"multiome_pbmc": (0.798, 0.120, 0.392, 0.066), "scicar_a549": (0.638, 0.056, 0.270, 0.346)}
FIGURES = ("accuracy", "recall@10", "recall@50", "FOSCTTM")
SHORT = {"max_epochs": 20}


def score(task, **options):
    """The paper's figures. Accuracy is that of the nearest RNA test cell's label."""
    seconds = {}
    with timed(seconds, "seconds"):
        rna, atac = task.embed(task.fit(**options))
    accuracy = metrics.nearest_label_accuracy(atac, rna, task.other_labels, task.test_rna.obs[LABEL])
    figures = (accuracy, *(metrics.recall_at_k(rna, atac, k) for k in (10, 50)), metrics.foscttm(rna, atac))
    return dict(zip(FIGURES, figures, strict=True)) | seconds


def with_pairs(name, mdata=None, **split):
    """The labelled task, with the cells under their own names."""
    paired, labelled = (load_task(setting, name, mdata, **split) for setting in ("paired", "labelled"))
    other = bare(paired.other)
    other.obs[LABEL] = labelled.rna.obs[LABEL]
    return replace(labelled, other=other)


def published():
    """An anchor of no real weight puts partners in one minibatch, as the authors' code does."""
    rows = []
    for name, figures in AUTHORS.items():
        task = load_task("labelled", name, last_rows=True)
        rows.append({"data": name, "model": "authors"} | dict(zip(FIGURES, figures, strict=True)))
        rows.append({"data": name, "model": "default"} | score(task))
        rows.append({"data": name, "model": "preset"} | score(task, preset="conaae"))
        publish("conaae_published", rows)
        if abs(rows[-1]["accuracy"] - figures[0]) > 0.03:
            leaky = score(with_pairs(name, last_rows=True), preset="conaae", weights={"alignment": 1e-12})
            rows.append({"data": name, "model": "preset, pairing leaked"} | leaky)
            publish("conaae_published", rows)


def grid():
    """On 2,500 cells of `multiome_pbmc`. Only the anchor variants see pairs."""
    name, rows = "multiome_pbmc", []
    cells = read(name)[np.random.default_rng(0).permutation(9631)[:2500]].copy()
    unpaired, paired = load_task("labelled", name, cells), with_pairs(name, cells)
    extras = {"base": {}, "anchor": {"alignment": 0.1}, "cycle": {"cycle": 10}, "triplet": {"triplet": 10}}
    extras["cycle and triplet"] = extras["cycle"] | extras["triplet"]
    for aligner, aligning in {"none": {}, "MMD": {"mmd": 10}, "adversary": {"adversarial": 10}}.items():
        for extra, added in extras.items():
            weights = {"adversarial": 0, "cycle": 0, "triplet": 0} | aligning | added
            scores = score(paired if extra == "anchor" else unpaired, preset="conaae", weights=weights, train=SHORT)
            rows.append({"alignment": aligner, "terms": extra} | scores)
    rows.append({"alignment": "our default", "terms": ""} | score(unpaired))
    publish("conaae_grid", [{key: row[key] for key in ("alignment", "terms", *FIGURES)} for row in rows])


def noisy_cells(n_cells, snr):
    """Log counts of deep simulated cells, plus Gaussian noise: SNR = 10 log10(their mean variance / the noise's)."""
    rng, modalities = np.random.default_rng([n_cells, snr]), {}
    for name, adata in simulate(n_cells, {"rna": 100, "atac": 100}, n_types=3, depth=2000, seed=n_cells).mod.items():
        signal = np.log1p(adata.X.toarray())
        noise = rng.normal(0, np.sqrt(signal.var(0).mean() / 10 ** (snr / 10)), signal.shape)
        modalities[name] = AnnData((signal + noise).astype(np.float32), adata.obs, adata.var)
    return MuData(modalities)


def simulated():
    """The paper's 24 sizes and noise levels."""
    rows = []
    for n_cells in (1200, 2100, 3000, 6000):
        for snr in range(0, 30, 5):
            task, row = load_task("labelled", "", noisy_cells(n_cells, snr)), {"cells": n_cells, "SNR": snr}
            both = {"preset": score(task, preset="conaae", train=SHORT), "default": score(task)}
            rows.append(
                row | {f"{key}, {model}": both[model][key] for key in FIGURES[:2] + FIGURES[3:] for model in both}
            )
    publish("conaae_simulated", rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["published", "grid", "simulated"]:
        {"published": published, "grid": grid, "simulated": simulated}[part]()
