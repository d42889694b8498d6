"""Run one method on one task in this process, and keep its outputs and costs."""

import argparse
import resource
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.peers import methods
from benchmarks.peers.tasks import load_task

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("method", "setting", "name"):
        parser.add_argument(name)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--limit", type=float)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    methods.preload(args.method)
    task = load_task(args.data, args.setting, args.name)
    wall, cpu = time.perf_counter(), time.process_time()
    outputs = getattr(methods, args.method)(task, args.limit)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    np.savez(
        args.output,
        **outputs(),
        wall_seconds=wall,
        cpu_seconds=cpu,
        cut_short=bool(args.limit) and wall > args.limit / (2 if args.method == "scglue" else 1),
        peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    )
