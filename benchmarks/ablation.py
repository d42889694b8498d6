"""The default without one term or stage at a time, on validation cells taken from the training cells."""

from benchmarks.common import publish, read
from benchmarks.quality import score
from benchmarks.tasks import load_task
from conaae.train.config import PRESETS, STAGES

RUNS = {"paired": "snare_cortex", "bridge": "cite_pbmc", "labelled": "multiome_pbmc", "linked": "cite_pbmc"}
NEED_LABELS = ("triplet", "classifier")

if __name__ == "__main__":
    changes = {"nothing": {}} | {term: {"weights": {term: 0}} for term in PRESETS["default"].weights}
    changes |= {stage: {"skip": [stage]} for stage in STAGES}
    rows = {name: {"without": name} for name in changes}
    for setting, name in RUNS.items():
        task = load_task(setting, name, read(name)[load_task("paired", name).rna.obs_names].copy())
        for change, options in changes.items():
            if change not in NEED_LABELS or setting in ("labelled", "linked"):
                scores = score(task, **options)
                figures = [scores[key] for key in ("FOSCTTM", "mixing", "accuracy") if key in scores]
                rows[change][f"{setting}: {name}"] = " / ".join(
                    map(format, figures, [".4f", ".2f", ".3f"], strict=False)
                )
    publish("ablation", rows.values())
