"""How often `diagnose()` flags true and shuffled evidence, over ten seeds."""

from dataclasses import replace

import numpy as np
import scvi

from benchmarks.common import publish
from benchmarks.tasks import LABEL, bare, load_task

RUNS = [("linked", "cite_pbmc"), ("linked", "snare_cortex"), ("labelled", "scicar_a549"), ("labelled", "multiome_pbmc")]


def is_flagged(task, seed, shuffle):
    """The verdict is reached before training, so one epoch without the coupling gives the same one."""
    rng, scvi.settings.seed = np.random.default_rng(seed), seed
    if shuffle and task.links is not None:
        task = replace(task, links=task.links.assign(rna=rng.permutation(task.links["rna"])))
    elif shuffle:
        task = replace(task, other=bare(task.other))
        task.other.obs[LABEL] = rng.choice(task.rna.obs[LABEL], task.other.n_obs, replace=False)
    return not task.fit(train={"max_epochs": 1}, skip=["coupling"]).diagnose()["supported"][0]


if __name__ == "__main__":
    rows = []
    for setting, name in RUNS:
        task = load_task(setting, name)
        counts = [sum(is_flagged(task, seed, shuffle) for seed in range(10)) for shuffle in (False, True)]
        evidence = "links" if setting == "linked" else "labels"
        rows.append({"data": name, "evidence": evidence, "true, flagged": counts[0], "shuffled, flagged": counts[1]})
    publish("diagnosis", rows)
