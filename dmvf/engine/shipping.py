"""Run a pass on a cluster."""

from collections.abc import Sequence
from typing import Any

import dask
from dask.highlevelgraph import HighLevelGraph

from dmvf.engine import on_worker
from dmvf.engine.blas import one_blas_thread
from dmvf.engine.graphs import Chunk, Partial, Payload, Work, add_in_place, add_to_copy, pass_graph, sum_in_order
from dmvf.engine.link import require_among
from dmvf.engine.on_worker import WorkerLost
from dmvf.engine.packing import pack
from dmvf.engine.passes import size_of
from dmvf.engine.plan import DRIVER_TOTAL_BYTES, DRIVER_TOTALS
from dmvf.engine.workers import Workers
from dmvf.errors import DmvfError

# More than this, summed over the tasks, goes to one worker and on from there.
_INLINE_BYTES = 256 << 10


class ShippedPayload(Payload):
    """Each task unpacks its own copy."""

    def __init__(self, work: Work, sources: Sequence[Any], workers: Workers) -> None:
        self._parts = [pack(part, any_code=True) for part in (work, *sources)]
        self._job, self._store_bytes, self._shelves = workers.job, workers.store_bytes, workers.live_shelves()
        self._was_stopped = False

    def __sizeof__(self) -> int:
        return size_of(self._parts)

    def part(self, index: int) -> Any:
        return self._parts[index].unpack()

    def is_stopped(self) -> bool:
        self._was_stopped |= on_worker.is_cancelled()
        return self._was_stopped

    def run(self, chunks: Sequence[Chunk]) -> Partial:
        try:
            store = on_worker.store_of(self._job, on_worker.this_worker())
            store.keep_only(*self._shelves)
            store.limit_memory(self._store_bytes)
            with one_blas_thread():
                result = super().run(chunks)
            if self._was_stopped:  # Dask may resume a cancelled task, whose total lacks some blocks.
                raise WorkerLost("A task was cut short.", is_certain=False)
            return result
        except DmvfError as error:
            return Partial(None, error.with_traceback(None))


def run_on_cluster(work: Work, sources: Sequence[Any], workers: Workers) -> Any:
    """Return the pass's total."""
    link, homes = workers.link, work.layout.homes
    # A shuffle or a layout may date from before a loss that an inner attempt has dealt with.
    require_among([*homes, *(work.mail.groups.homes if work.mail else ())], workers.addresses)
    payload: Any = ShippedPayload(work, sources, workers)
    scattered = []
    if payload.__sizeof__() * len(homes) > _INLINE_BYTES:
        scattering = link.client.scatter([payload], workers=[homes[0]], hash=False, asynchronous=True)
        (payload,) = scattered = link.wait(scattering, workers.addresses)
    n_results = DRIVER_TOTALS if size_of(work.declared.sums) <= DRIVER_TOTAL_BYTES else 1
    graph, keys = pass_graph(work, len(sources), payload, add_to_copy, n_results)
    with link.connected(), dask.annotate(workers=lambda key: [homes[key[1]]]):
        # Given a plain dict, the client would hash every task, with the payload in it.
        futures = link.client.get(HighLevelGraph.from_collections(work.name, graph), keys, sync=False)
    return sum_in_order(link.gather(futures, workers.addresses, scattered), add_in_place).get()
