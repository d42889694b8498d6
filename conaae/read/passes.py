"""One pass over a matrix's chunks, here or on the user's `dask.distributed` cluster."""

import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from conaae.core.chunks import Chunk, stack
from conaae.core.messages import progress_bar
from conaae.read.matrix import Layout, Matrix

type Work[Result] = Callable[[Chunk, Any], Result]
TASKS_PER_THREAD = 2


def map_chunks[Result](
    work: Work[Result], matrix: Matrix, description: str, per_cell: np.ndarray | None = None, wanted: Any = None
) -> Iterator[tuple[slice, Result]]:
    """Yield each chunk's rows and `work(chunk, per_cell[rows])`, in order.

    With a mask `wanted`, a chunk holds the wanted rows only, and one with none is not read.
    """
    slices = [rows for rows in matrix.slices() if wanted is None or wanted[rows].any()]
    tasks = (
        (matrix.source[rows], matrix.unmeasured(rows), *(None if x is None else x[rows] for x in (per_cell, wanted)))
        for rows in slices
    )
    client = _current_client()
    job = (work, matrix.layout)
    results = (_run(job, *task) for task in tasks) if client is None else _run_on_cluster(client, job, tasks)
    with progress_bar(description, len(slices)) as bar:
        for rows, result in zip(slices, results, strict=True):
            bar.update()
            yield rows, result


def gather_rows(matrix: Matrix, rows: np.ndarray) -> Chunk:
    """Those distinct rows, in that order and in a form that does not depend on how they were stored."""
    wanted = np.zeros(len(matrix.cells), bool)
    wanted[rows] = True
    chunks = [chunk for _, chunk in map_chunks(_unchanged, matrix, "Sampling", wanted=wanted)]
    gathered = stack(chunks)
    chunks.clear()
    gathered = gathered[rows.argsort().argsort()]
    if not isinstance(gathered, np.ndarray):
        gathered.eliminate_zeros()
        gathered.sort_indices()
    return gathered


def _unchanged[Result](value: Result, _: object = None) -> Result:
    return value


def _run[Result](job: tuple[Work[Result], Layout], stored: Any, unmeasured: Any, per_cell: Any, wanted: Any) -> Result:
    work, layout = job
    stored = stored.compute() if hasattr(stored, "compute") else stored
    if wanted is not None:
        stored, unmeasured, per_cell = (None if x is None else x[wanted] for x in (stored, unmeasured, per_cell))
    return work(layout.arrange(stored, unmeasured), per_cell)


def _current_client() -> Any:
    distributed = sys.modules.get("distributed")
    try:
        return distributed.get_client() if distributed else None
    except ValueError:
        return None


def _run_on_cluster[Result](client: Any, job: tuple[Work[Result], Layout], tasks: Iterator[tuple]) -> Iterator[Result]:
    from dask import delayed

    def submit(task: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.compute(task)

    # A task, not scattered data: the scheduler can then make it again when a worker dies.
    shared = submit(delayed(_unchanged)(delayed(job, traverse=False, pure=False)))
    window = TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
    pending: deque[Any] = deque()
    for task in tasks:
        pending.append(submit(delayed(_run)(shared, *task)))
        if len(pending) > window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
