"""Let workers read what perhaps only the driver can: its memory, its disk, or a store that only it may open.

A worker that sees the very same store reads it directly. Any other asks the driver for the rows, through the
scheduler, which both can reach.
"""

import concurrent.futures
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from dmvf.engine import on_worker
from dmvf.engine.layout import read_rows
from dmvf.engine.resources import active_client
from dmvf.errors import ClusterError
from dmvf.storage import files
from dmvf.storage.bundles import chunked_parts
from dmvf.storage.foreign import ForeignArray

# The driver serves this many blocks at a time, and each is copied about this often on its way.
BLOCKS_AT_ONCE, COPIES = 2, 4
_TOPIC = "dmvf-rows"
# By token: the sources, and what hears of the first request for each.
_sources: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()
_lent: "weakref.WeakValueDictionary[str, Lent]" = weakref.WeakValueDictionary()
_served: "weakref.WeakSet[Any]" = weakref.WeakSet()
_serving = threading.Lock()
_awaited: dict[str, concurrent.futures.Future] = {}


class Lent:
    """A source of rows for tasks. It can be read for as long as the source lives.

    `report` hears, once, of a worker that cannot read the source's store.
    """

    def __init__(self, source: Any, report: Callable[[str], object] | None = None) -> None:
        self.source, self._report, self._token = source, report, secrets.token_hex(16)
        self._client_id: str | None = None
        _sources[self._token], _lent[self._token] = source, self

    def read(self, rows: slice) -> Any:
        return read_rows(self.source, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # A scheduler in this process may pickle it too, on its event loop, where Dask refuses to name a client.
        with suppress(RuntimeError):
            if (client := active_client()) is not None:
                _serve(client)
                self._client_id = client.id
        if self._client_id is None:
            return Lent, (self.source,)
        return Borrowed, (self._client_id, self._token, self.source if self._url else None, self._marks)

    def __dask_tokenize__(self) -> str:
        return self._token

    def note_request(self, address: str) -> None:
        if self._url and (report := self._report):
            self._report = None
            report(f"worker {address} cannot read {self._url}, so the driver sends it")

    @cached_property
    def _url(self) -> str | None:
        """Where other processes might find the source. Another store may hold secrets, and must not travel."""
        urls = [getattr(array, "url", None) for array in _arrays_of(self.source)]
        return urls[0] if urls and all(urls) else None

    @cached_property
    def _marks(self) -> list[Any]:
        return _marks_of(self.source)


class Borrowed:
    """A `Lent` source, in another process."""

    def __init__(self, client: str, token: str, stored: Any, marks: list[Any]) -> None:
        self._client, self._token, self._stored, self._marks = client, token, stored, marks

    def read(self, rows: slice) -> Any:
        if self._stored is not None:
            try:
                if self._is_the_same_store:
                    return read_rows(self._stored, rows)
            except Exception:  # File systems raise many types. If the store is damaged, the driver will say so.
                if not on_worker.is_in_task():
                    raise
                self._stored = None
        return self._ask_driver(rows)

    @cached_property
    def _is_the_same_store(self) -> bool:
        return not on_worker.is_in_task() or _marks_of(self._stored) == self._marks

    def _ask_driver(self, rows: slice) -> Any:
        ticket = secrets.token_hex(8)
        _awaited[ticket] = answer = concurrent.futures.Future[Any]()
        try:
            request = [self._client, self._token, ticket, int(rows.start), int(rows.stop)]
            on_worker.this_worker().log_event(_TOPIC, {"request": request})
            return on_worker.wait_for(answer)
        finally:
            del _awaited[ticket]


def _arrays_of(source: Any) -> list[Any]:
    if hasattr(source, "arrays"):
        return list(source.arrays)
    return list(chunked_parts(source).values()) if hasattr(source, "__dict__") else []


def _marks_of(source: Any) -> list[Any]:
    """dmvf's own chunks are known by their checksums. Tell another program's folder from a stale copy of it."""
    urls = [array.url for array in _arrays_of(source) if isinstance(array, ForeignArray) and array.url]
    with suppress(OSError):
        return [(status.st_ino, status.st_mtime_ns) for status in map(os.stat, filter(files.is_local, urls))]
    return []


def _serve(client: Any) -> None:
    with _serving:
        if client not in _served:
            pool = concurrent.futures.ThreadPoolExecutor(BLOCKS_AT_ONCE, "dmvf-lending")
            client.subscribe_topic(_TOPIC, partial(_take_request, weakref.ref(client), pool))
            _served.add(client)


def _take_request(reference: Callable[[], Any], pool: concurrent.futures.Executor, event: tuple[float, Any]) -> None:
    addressee, *request = event[1]["request"]
    if (client := reference()) is not None and client.id == addressee:
        pool.submit(_send_rows, client, event[1]["worker"], *request)


def _send_rows(client: Any, address: str, token: str, ticket: str, start: int, stop: int) -> None:
    try:
        if (source := _sources.get(token)) is None:
            raise ClusterError("A lazy result was dropped while the cluster computed it. Keep it until that ends.")
        if lent := _lent.get(token):
            lent.note_request(address)
        answer = read_rows(source, slice(start, stop))
    except Exception as error:  # The task raises it.
        answer = error.with_traceback(None)
    # A worker that has gone is noticed by whoever waits for its task.
    client.run(_receive_rows, ticket, answer, workers=[address], on_error="ignore")


def _receive_rows(ticket: str, answer: Any) -> None:
    if future := _awaited.get(ticket):
        (future.set_exception if isinstance(answer, Exception) else future.set_result)(answer)
