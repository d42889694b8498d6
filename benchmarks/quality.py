"""Alignment, labels and calibration of the default, in every setting."""

import numpy as np
import pandas as pd

from benchmarks.common import publish, timed
from benchmarks.tasks import load_task

RUNS = {
    "paired": ["multiome_pbmc", "snare_cortex", "cite_pbmc", "scicar_a549", "patchseq_cortex"],
    "bridge": ["multiome_pbmc", "snare_cortex", "cite_pbmc"],
    "labelled": ["multiome_pbmc", "scicar_a549", "snare_cortex", "snare_cell_lines"],
    "linked": ["snare_cortex", "cite_pbmc", "spleen_unpaired"],
    "linked, auto": ["cite_pbmc", "spleen_unpaired"],
}


def calibration_error(probabilities, truth):
    """The mean gap between confidence and accuracy, in 15 equal bins of confidence."""
    known = pd.notna(truth)
    confidence = probabilities.max(axis=1).to_numpy()[known]
    right = probabilities.idxmax(axis=1).to_numpy(str)[known] == truth[known].astype(str)
    return np.abs(np.bincount((confidence * 15).astype(int).clip(max=14), confidence - right)).sum() / known.sum()


def score(task, **options):
    """Train, and score the test cells."""
    row = {}
    with timed(row, "seconds"):
        model = task.fit(**options)
    row |= task.alignment_scores(*task.embed(model))
    if task.setting in ("labelled", "linked"):
        row |= task.label_scores(model.predict(task.test_other, task.other_name))
        row["ECE"] = calibration_error(model.predict(task.test_other, task.other_name, soft=True), task.other_labels)
    return row


if __name__ == "__main__":
    import conaae.model  # noqa: F401  # before any clock starts

    rows = [
        {"setting": setting, "data": name}
        | score(load_task(setting.split(",")[0], name), setup={"links": "auto"} if "auto" in setting else None)
        for setting, names in RUNS.items()
        for name in names
    ]
    publish("quality", rows)
