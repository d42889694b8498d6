"""conaae's whole setup and training on `snare_cortex` against single epochs of its peers, in one process."""

import time

from benchmarks.common import publish, timed
from benchmarks.peers import methods
from benchmarks.tasks import load_task

if __name__ == "__main__":
    for method in ("conaae", "scglue"):
        methods.preload(method)
    paired, linked, seconds = load_task("paired", "snare_cortex"), load_task("linked", "snare_cortex"), {}
    with timed(seconds, "paired: conaae, setup and training", time.process_time):
        paired.fit()
    with timed(seconds, "paired: MultiVI, setup and two epochs", time.process_time):
        methods.multivi(paired, None, max_epochs=2)
    with timed(seconds, "linked: conaae, setup and training", time.process_time):
        linked.fit()
    seconds["linked: scGLUE, one epoch"] = methods.scglue(linked, 1)()["epoch_cpu_seconds"]
    publish("peers_epochs", [{"run": key, "CPU s": value} for key, value in seconds.items()])
