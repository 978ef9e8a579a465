"""Run passes, and small jobs, on this process's threads."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask.threaded

from dmvf.engine.graphs import Chunk, Payload, Work, add_in_place, pass_graph

Result = TypeVar("Result")


def run_on_threads(work: Work, sources: Sequence[Any], n_threads: int) -> Any:
    payload, spans = Payload(work, sources), work.layout.spans
    try:
        if len(spans) == 1:
            return payload.run([Chunk(payload, source, 0) for source in range(len(sources))]).total
        graph, (key,) = pass_graph(work, len(sources), payload, add_in_place)
        return dask.threaded.get(graph, key, num_workers=n_threads).total
    finally:
        payload.stop()


def run_here(jobs: Sequence[Callable[[], Result]], n_threads: int) -> list[Result]:
    """Run small independent jobs on the driver's threads."""
    if n_threads == 1 or len(jobs) == 1:
        return [job() for job in jobs]
    graph = {("dmvf-here", index): (job,) for index, job in enumerate(jobs)}
    return list(dask.threaded.get(graph, list(graph), num_workers=n_threads))
