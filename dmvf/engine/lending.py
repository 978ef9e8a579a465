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

from dmvf.engine import worker
from dmvf.engine.layout import read_rows
from dmvf.engine.resources import active_client
from dmvf.errors import ClusterError
from dmvf.storage import files, metadata
from dmvf.storage.bundles import chunked_parts
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.foreign import ForeignArray

# The driver serves this many blocks at a time, and each is copied about this often on its way.
BLOCKS_AT_ONCE, COPIES = 2, 4
_TOPIC = "dmvf-rows"
_lent: "weakref.WeakValueDictionary[str, Lent]" = weakref.WeakValueDictionary()
_served: "weakref.WeakSet[Any]" = weakref.WeakSet()
_serving = threading.Lock()
_awaited: dict[str, concurrent.futures.Future] = {}


class Lent:
    """A source of rows for tasks. It can be read for as long as this object lives.

    `report` hears, once, of a worker that cannot read the source's store.
    """

    def __init__(self, source: Any, report: Callable[[str], object] | None = None) -> None:
        self.source, self._report, self._token = source, report, secrets.token_hex(16)
        _lent[self._token] = self

    def read(self, rows: slice) -> Any:
        return read_rows(self.source, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        if (client := active_client()) is None:
            return Lent, (self.source,)
        _serve(client)
        direct = self.source if self._signature is not None else None
        return Borrowed, (client.id, self._token, direct, self._signature)

    def __dask_tokenize__(self) -> str:
        return self._token

    @cached_property
    def _signature(self) -> Any:
        return signature(self.source)

    def note_request(self, address: str) -> None:
        if self._signature is not None and (report := self._report):
            self._report = None
            report(f"worker {address} cannot read {_stored_parts(self.source)[0].url}, so the driver sends it")


class Borrowed:
    """A `Lent` source, in another process."""

    def __init__(self, client: str, token: str, direct: Any, expected: Any) -> None:
        self._client, self._token, self._direct, self._expected = client, token, direct, expected

    def read(self, rows: slice) -> Any:
        if self._is_direct:
            return read_rows(self._direct, rows)
        ticket = secrets.token_hex(8)
        _awaited[ticket] = answer = concurrent.futures.Future[Any]()
        try:
            worker.this_worker().log_event(
                _TOPIC, {"request": [self._client, self._token, ticket, rows.start, rows.stop]}
            )
            return worker.wait_for(answer)
        finally:
            del _awaited[ticket]

    @cached_property
    def _is_direct(self) -> bool:
        if self._direct is None:
            return False
        try:
            worker.this_worker()
        except ValueError:  # Outside a task, there is nobody to ask.
            return True
        with suppress(Exception):  # File systems raise many types, as for missing credentials.
            return signature(self._direct) == self._expected
        return False


def signature(source: Any) -> Any:
    """Return what tells a store from another at the same path, or None if only this process can read the source."""
    marks = [_mark(part) for part in _stored_parts(source)]
    return marks if marks and None not in marks else None


def _stored_parts(source: Any) -> list[Any]:
    if hasattr(source, "arrays"):
        return list(source.arrays)
    return list(chunked_parts(source).values()) if hasattr(source, "__dict__") else []


def _mark(array: Any) -> Any:
    if isinstance(array, ChunkedArray):
        with suppress(OSError):
            return array.nbytes and files.stored_checksums([array.first_chunk_url])
    elif isinstance(array, ForeignArray) and array.url:
        if not files.is_local(array.url):
            return metadata.is_store(array.url)
        # Another program's store has no checksums to tell it from a stale copy.
        with suppress(OSError):
            return (status := os.stat(array.url)).st_ino, status.st_mtime_ns
    return None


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
        if (lent := _lent.get(token)) is None:
            raise ClusterError("A lazy result was dropped while the cluster computed it. Keep it until that ends.")
        lent.note_request(address)
        answer = lent.read(slice(start, stop))
    except Exception as error:  # The task raises it.
        answer = error.with_traceback(None)
    # A worker that has gone is noticed by whoever waits for its task.
    client.run(_receive_rows, ticket, answer, workers=[address], on_error="ignore")


def _receive_rows(ticket: str, answer: Any) -> None:
    if future := _awaited.get(ticket):
        (future.set_exception if isinstance(answer, Exception) else future.set_result)(answer)
