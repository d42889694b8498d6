"""Translation, intervals, matching and associations on held-out cells, beside simple baselines."""

import numpy as np
import pandas as pd
from mudata import MuData
from scipy.special import log_softmax, softmax
from sklearn.linear_model import RidgeCV
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from benchmarks import baselines
from benchmarks.common import CACHE, DATA, publish
from benchmarks.tasks import load_task
from conaae import metrics
from conaae.core.chunks import dense

PAIRED = "cite_pbmc snare_cortex multiome_pbmc scicar_a549 patchseq_cortex snare_cell_lines".split()
SMALL = "cite_mosaic_small cite_marrow_small multiome_marrow_small".split()
RUNS = [("paired", name) for name in PAIRED + SMALL] + [("batch", name) for name in SMALL[:2]]


class Run:
    """One trained model, and the baselines' view of the same cells."""

    def __init__(self, setting, name):
        self.task, self.title = (
            load_task(setting, name),
            {"data": name, "test cells": "a batch" if setting == "batch" else "random"},
        )
        task, self.cached_totalvi = self.task, CACHE / f"totalvi-{setting}-{name}.npz"
        self.name, self.model = name, task.fit()
        self.cells = {"rna": (task.rna, task.test_rna), task.other_name: (task.other, task.test_other)}
        self.scores = {key: baselines.components(*x, baselines.kind_of(task, key)) for key, x in self.cells.items()}

    def predictions(self, source, target):
        """The truth, ours and ridge's, on the test cells with counts in the source."""
        known, truth = (baselines.normalised(x, baselines.kind_of(self.task, target)) for x in self.cells[target])
        ours = self.model.translate(self.cells[source][1], source=source, target=target).X
        train, test = self.scores[source]
        # Linear in the targets, so sparse ones can go through in blocks.
        blocks = np.array_split(np.arange(known.shape[1]), 1 + known.shape[1] // 3000)
        ridge = np.hstack([RidgeCV(np.logspace(0, 5, 11)).fit(train, dense(known[:, x])).predict(test) for x in blocks])
        return dense(truth), ours, np.where(np.isnan(ours), np.nan, ridge)

    def against_ridge(self):
        """RMSE over ridge's, both ways."""
        ratios = {}
        for key, route in (("from RNA", list(self.cells)), ("to RNA", list(self.cells)[::-1])):
            truth, ours, ridge = self.predictions(*route)
            ratios[key] = f"{metrics.rmse(ours, truth) / metrics.rmse(ridge, truth):.3f}"
        return self.title | ratios

    def proteins(self):
        """RMSE of protein from RNA, and the coverage of 90% intervals."""
        truth, ours, ridge = self.predictions("rna", "prot")
        guesses = {"conaae": ours, "ridge": ridge}
        guesses["kernel ridge"] = baselines.winning_kernel_ridge(*self.cells["rna"], baselines.clr(self.task.other.X))
        if self.cached_totalvi.exists():
            guesses["totalVI"] = np.load(self.cached_totalvi)["protein"]
        bounds = self.model.translate(self.task.test_rna, source="rna", target="prot", interval=0.9).layers
        coverage = np.mean((bounds["lower"] <= truth) & (truth <= bounds["upper"]))
        return self.title | {"90% coverage": coverage} | {key: metrics.rmse(x, truth) for key, x in guesses.items()}

    def peaks(self):
        """AUPRC of open peaks from RNA."""
        truth, ours, ridge = self.predictions("rna", "atac")
        graph = NearestNeighbors(n_neighbors=25).fit(self.scores["rna"][0]).kneighbors_graph(self.scores["rna"][1])
        guesses = {
            "conaae": ours,
            "ridge": ridge,
            "25 neighbours": graph @ baselines.normalised(self.task.other, "atac"),
        }
        return self.title | {key: metrics.auprc(x, truth) for key, x in guesses.items()}

    def matches(self):
        """The mean probability on the true partner. The baseline's temperature is tuned on the test cells."""
        distances = euclidean_distances(*baselines.cca(*zip(*self.scores.values(), strict=True)), squared=True)
        best = max(np.geomspace(0.01, 3, 30), key=lambda x: log_softmax(-distances / x, 1).diagonal().mean())
        test = MuData({key: cells[1] for key, cells in self.cells.items()})
        row = self.title | {"CCA softmax": softmax(-distances / best, 1).diagonal().mean()}
        kth = np.sort(distances, 1)[:, 9:10]
        row["CCA, best 10"] = softmax(np.where(distances <= kth, -distances / best, -np.inf), 1).diagonal().mean()
        for k in (10, 1000):
            row[f"k={k}"] = metrics.matching_score(
                self.model.match(test, source="rna", target=self.task.other_name, k=k)
            )
        return row

    def associations(self):
        """Where each antibody's own gene ranks among all genes; the model saw no links."""
        table = self.model.get_feature_associations("rna", "prot", n_top=self.task.rna.n_vars)
        links = pd.read_csv(DATA / f"{self.name}.links.csv")
        own = table.merge(links, left_on=["target_feature", "source_feature"], right_on=["prot", "rna"])
        best = own.sort_values("rank").drop_duplicates("prot")
        return best[["prot", "rna", "rank"]].set_axis(["antibody", "its gene", "rank of 4,000"], axis=1)


if __name__ == "__main__":
    tables = {"ridge": [], "proteins": [], "peaks": [], "matches": []}
    for setting, name in RUNS:
        run = Run(setting, name)
        tables["ridge"].append(run.against_ridge())
        if run.task.other_name == "prot":
            tables["proteins"].append(run.proteins())
        if name in ("cite_pbmc", "snare_cortex"):
            tables["matches"].append(run.matches())
        if name == "snare_cortex":
            tables["peaks"].append(run.peaks())
        if name == "cite_pbmc":
            publish("associations", run.associations())
    for key, rows in tables.items():
        publish(key, rows)
