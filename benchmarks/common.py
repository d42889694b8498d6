"""Where the data and the results are, and what every benchmark needs."""

import logging
import os
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import mudata as md
import numpy as np
import pandas as pd

HERE = Path(__file__).parent
DATA = Path(os.environ.get("CONAAE_DATA", HERE.parents[1] / "shared" / "data"))
CACHE, RESULTS = HERE / "cache", HERE / "results"

warnings.simplefilter("ignore")
logging.getLogger("conaae").setLevel(logging.ERROR)


def read(name):
    """One of the real data sets."""
    return md.read_h5mu(DATA / f"{name}.h5mu")


def publish(name, rows):
    """Print a table and keep it for the docs, with three significant digits."""

    def text(value):
        if not isinstance(value, float | np.floating):
            return value
        return "" if np.isnan(value) else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"

    table = pd.DataFrame(rows).map(text)
    table.to_csv(RESULTS / f"{name}.csv", index=False)
    print(table.to_string(index=False), end="\n\n", flush=True)


@contextmanager
def timed(seconds, key, clock=time.perf_counter):
    """Put the block's duration in `seconds[key]`."""
    start = clock()
    yield
    seconds[key] = clock() - start


def peak_gb():
    """The most resident memory that this process has held. Unlike `getrusage`, it leaves out the parent's."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1e6
