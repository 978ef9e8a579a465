"""Run passes, and small jobs, on this process's threads."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask.threaded

from dmvf.engine.graphs import Chunk, Job, Work, add_in_place, map_step, tasks_of

Result = TypeVar("Result")
_JOB_KEY = "dmvf-job"


def run_on_threads(work: Work, sources: Sequence[Any], n_threads: int) -> Any:
    job, spans = Job(work, sources), work.layout.spans
    try:
        if len(spans) == 1:
            return job.run([Chunk(job, source, 0) for source in range(len(sources))]).total
        graph, (key,) = _graph(len(sources), tuple(span.stop - span.start for span in spans))
        return dask.threaded.get({**graph, _JOB_KEY: job}, key, num_workers=n_threads).total
    finally:
        job.stop()


def run_here(jobs: Sequence[Callable[[], Result]], n_threads: int) -> list[Result]:
    """Run small independent jobs on the driver's threads."""
    if n_threads == 1 or len(jobs) == 1:
        return [job() for job in jobs]
    graph = {(_JOB_KEY, index): (job,) for index, job in enumerate(jobs)}
    return list(dask.threaded.get(graph, list(graph), num_workers=n_threads))


@functools.lru_cache(32)
def _graph(n_sources: int, heights: tuple[int, ...]) -> tuple[dict[Any, Any], list[Any]]:
    """Building a graph takes longer than a small pass, so passes share one, and differ in the value of one key."""
    return tasks_of(map_step(dask.delayed(None, name=_JOB_KEY), "step", n_sources, heights), add_in_place)
