"""Run one method on one task in this process, and keep its outputs and costs."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.common import peak_gb
from benchmarks.peers import methods
from benchmarks.tasks import load_task

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("method", "setting", "name"):
        parser.add_argument(name)
    parser.add_argument("output", type=Path)
    parser.add_argument("--limit", type=float)
    args = parser.parse_args()
    methods.preload(args.method)
    task = load_task(args.setting, args.name)
    wall, cpu = time.perf_counter(), time.process_time()
    outputs = getattr(methods, args.method)(task, args.limit)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    np.savez(
        args.output,
        **outputs(),
        wall_seconds=wall,
        cpu_seconds=cpu,
        cut_short=bool(args.limit) and wall > args.limit / (2 if args.method == "scglue" else 1),
        peak_gb=peak_gb(),
    )
