"""The coupled autoencoder on `cite_pbmc`: errors against linear regression, its 2-D latent, and a term's cost."""

import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from lightning.pytorch import Callback
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.manifold import TSNE, Isomap

from benchmarks.baselines import normalised
from benchmarks.common import RESULTS, publish
from benchmarks.tasks import bare, load_task
from conaae import metrics
from conaae.core.chunks import dense

N_GENES = 1000
PREPROCESSING = {
    "log-normalised": {"rna": "rna", "prot": "protein"},
    "raw, standardised": {"rna": "continuous", "prot": "continuous"},
}


class StepClock(Callback):
    """The CPU time of each step."""

    def __init__(self):
        self.seconds = []

    def on_train_batch_start(self, *_):
        """Start."""
        self.start = time.process_time()

    def on_train_batch_end(self, *_):
        """Stop."""
        self.seconds.append(time.process_time() - self.start)


def errors(task, kinds, **options):
    """RMSE over that of least squares on all features, both ways."""
    model, row = task.fit(setup={"kinds": kinds}, **options), {}
    cells = {"rna": (task.rna, task.test_rna), "prot": (task.other, task.test_other)}
    values = {
        key: [dense(x.X if kinds[key] == "continuous" else normalised(x, key)) for x in cells[key]] for key in cells
    }
    for source, target in (("rna", "prot"), ("prot", "rna")):
        linear = LinearRegression().fit(values[source][0], values[target][0]).predict(values[source][1])
        ours = model.translate(cells[source][1], source=source, target=target).X
        row[f"{source} to {target}"] = metrics.rmse(ours, values[target][1]) / metrics.rmse(linear, values[target][1])
    return row


def picture(task):
    """The test cells' RNA in two dimensions, four ways."""
    values, types = dense(normalised(task.test_rna, "rna")), pd.Categorical(task.other_labels)
    reduced = PCA(50, random_state=0).fit_transform(values)
    maps = {
        "coupled autoencoder": task.embed(task.fit(preset="coupled", n_latent=2))[0],
        "PCA": reduced[:, :2],
        "Isomap": Isomap(n_neighbors=15).fit_transform(reduced),
        "t-SNE": TSNE(random_state=0).fit_transform(reduced),
    }
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.6), layout="constrained")
    for ax, (title, points) in zip(axes, maps.items(), strict=True):
        for name in types.categories:
            ax.scatter(*points[types == name].T, s=5, linewidths=0, label=name)
        ax.set(title=title, xticks=[], yticks=[])
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=7, markerscale=3, frameon=False)
    figure.savefig(RESULTS / "coupled_latent.png", dpi=80)


def step_milliseconds(task, weights):
    """The median step."""
    clock = StepClock()
    task.fit(preset="coupled", weights=weights, train={"max_epochs": 5, "callbacks": [clock]})
    return 1000 * np.median(clock.seconds)


if __name__ == "__main__":
    task = load_task("paired", "cite_pbmc")
    genes = np.argsort(-np.asarray(task.rna.X.sum(0)).ravel())[:N_GENES]
    task.rna, task.test_rna = bare(task.rna[:, genes]), bare(task.test_rna[:, genes])
    rows = []
    for title, kinds in PREPROCESSING.items():
        for n_latent in (2, 10, 20):
            scores = errors(task, kinds, preset="coupled", n_latent=n_latent)
            rows.append({"input": title, "model": f"preset, {n_latent} dimensions"} | scores)
        rows.append({"input": title, "model": "default"} | errors(task, kinds))
    publish("coupled_errors", rows)
    picture(task)
    options = {"without the neighbour term": {}, "with it": {"neighbour": 0.1}}
    publish("coupled_step", [{key: step_milliseconds(task, weights) for key, weights in options.items()}])
