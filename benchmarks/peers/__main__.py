"""Run each method in its own process and score it. A peer's outputs are kept in `benchmarks/cache` and reused."""

import subprocess
import sys

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.baselines import clr
from benchmarks.common import CACHE, publish
from benchmarks.tasks import LABEL, load_task
from conaae import metrics

# Per task, each peer and the seconds after which its training is cut short.
RUNS = {
    ("paired", "cite_pbmc"): {"totalvi": None},
    ("paired", "snare_cortex"): {"multivi": 800},
    ("linked", "cite_pbmc"): {"scglue": 900, "maxfuse": None},
    ("linked", "snare_cortex"): {"scglue": 700, "maxfuse": None},
    ("linked", "spleen_unpaired"): {"scglue": 700, "maxfuse": None},
    ("batch", "cite_mosaic_small"): {"totalvi": None},
    ("batch", "cite_marrow_small"): {"totalvi": None},
}


def outputs_of(method, setting, name, limit=None):
    """Run the method unless a peer's run is kept."""
    path = CACHE / f"{method}-{setting}-{name}.npz"
    if method == "conaae" or not path.exists():
        command = [sys.executable, "-m", "benchmarks.peers.run_one", method, setting, name, path]
        subprocess.run(command + ([f"--limit={limit}"] if limit else []), check=True)
    return np.load(path)


def quality(task, outputs):
    """A peer's labels are the vote of the 30 nearest labelled RNA cells."""
    row = task.alignment_scores(outputs["rna"], outputs["other"]) if "rna" in outputs else {}
    if "labels" in outputs:
        row |= task.label_scores(outputs["labels"])
    elif task.setting == "linked":
        labels = task.rna.obs[LABEL].to_numpy(object)
        voters = KNeighborsClassifier(30).fit(outputs["rna"][pd.notna(labels)], labels[pd.notna(labels)])
        row |= task.label_scores(voters.predict(outputs["other"]))
    if "protein" in outputs:
        row["protein RMSE"] = metrics.rmse(outputs["protein"], clr(task.test_other.X))
    return row


if __name__ == "__main__":
    CACHE.mkdir(exist_ok=True)
    costs, qualities = [], []
    for (setting, name), peers in RUNS.items():
        task = load_task(setting, name)
        runs = {
            method: outputs_of(method, setting, name, limit) for method, limit in ({"conaae": None} | peers).items()
        }
        for method, run in runs.items():
            title = {"task": f"{setting}: {name}", "method": method + (" (cut short)" if run["cut_short"] else "")}
            qualities.append(title | quality(task, run))
            costs.append(
                title
                | {"epochs": str(run.get("epochs", "")), "CPU s": float(run["cpu_seconds"])}
                | {"wall s": float(run["wall_seconds"]), "peak GB": float(run["peak_gb"])}
                | {"CPU ratio": run["cpu_seconds"] / runs["conaae"]["cpu_seconds"]}
            )
    publish("peers_cost", costs)
    publish("peers_quality", qualities)
