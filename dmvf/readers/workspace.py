"""Room to convert files within a budget: scratch stores, and DuckDB for IDs."""

import glob
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from dmvf.engine.plan import Shortfall, format_size
from dmvf.engine.resources import bytes_held_by_command, find_resources
from dmvf.errors import BudgetError, StorageError
from dmvf.storage import files
from dmvf.storage.ids import Ids, id_blocks, write_ids
from dmvf.storage.matrices import Matrix
from dmvf.storage.scratch import Scratch
from dmvf.storage.writing import blocks_of, store_blocks

# Python, its libraries and the batches in flight. DuckDB also uses memory that it does not count.
_OWN_BYTES, _DATABASE_SHARE = 400 * 10**6, 0.65
_LEAST_BYTES = 520 * 10**6
_ALWAYS_BYTES = 30 * 10**6
_BYTES_PER_THREAD = 128 * 10**6
_ROWS_PER_BATCH = 1 << 19
_ROWS_PER_GROUP = 1 << 17
_NO_PROGRESS_BAR = "SET enable_progress_bar = false"  # It would go to standard output.
_WORK_AHEAD = "SET streaming_buffer_size = '16MB'"  # DuckDB's threads go on while Python handles a batch.


class Workspace:
    """Use as a context manager. The stores that it made last until `stores.remove()`."""

    def __init__(self, max_memory: str | int | None, n_jobs: int | None, work_dir: files.Location | None) -> None:
        resources = find_resources(max_memory, n_jobs, [])
        self._budget = resources.driver_memory
        self._row_bytes = 0  # of the widest staged table
        self._n_objects = itertools.count(1)
        self.spare_bytes = int((resources.driver_memory - _OWN_BYTES) * _DATABASE_SHARE)
        # A loaded model leaves less, but DuckDB's least share mostly fits in what is set aside for Python.
        self._held_bytes = bytes_held_by_command()
        self.spare_bytes = max(self.spare_bytes - self._held_bytes, min(self.spare_bytes, _BYTES_PER_THREAD))
        self.n_threads = max(min(resources.driver_threads, self.spare_bytes // _BYTES_PER_THREAD), 1)
        self.stores = Scratch(work_dir)
        self._spill = Scratch(work_dir if files.is_local(self.stores.url) else None)
        self._names = (f"t{number}" for number in itertools.count())
        self._stop: BaseException | None = None
        self.cleanup = ExitStack()

    @classmethod
    def taking_from(cls, options: dict[str, Any]) -> "Workspace":
        """Take the resources out of a user's options, which leaves those that say how to read."""
        return cls(*(options.pop(name, None) for name in ("max_memory", "n_jobs", "work_dir")))

    def __enter__(self) -> "Workspace":
        self.cleanup.callback(pa.default_memory_pool().release_unused)
        self.cleanup.callback(self._spill.remove)
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                signal.signal(number, partial(self._note_signal, handler))
                self.cleanup.callback(signal.signal, number, handler)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.cleanup.close()
        if error is None and self._stop is None:
            return
        self.stores.remove()
        self._stop_if_signalled()
        if duckdb := sys.modules.get("duckdb"):
            reason = str(error).partition("\n")[0]
            if isinstance(error, duckdb.OutOfMemoryException):
                # DuckDB holds a few groups of rows at once, however long the rows are.
                spare = max(2 * self.spare_bytes, 3 * _ROWS_PER_GROUP * self._row_bytes)
                raise self._shortfall(spare, f"sorting, which ran out of room ({reason})") from error
            if isinstance(error, duckdb.IOException):
                raise StorageError(f"Sorting failed ({reason}). Give it a work_dir (--work-dir) with room.") from error

    def has_room(self, n_bytes: int) -> bool:
        return n_bytes <= max(self.spare_bytes, _ALWAYS_BYTES)

    def require(self, n_bytes: int, uses: str, mend: str) -> None:
        """Refuse to hold what the budget has no room for. The budget named is enough to match IDs too."""
        if not self.has_room(n_bytes):
            raise self._shortfall(max(n_bytes, _BYTES_PER_THREAD), uses, mend)

    def name_object(self, source: Any) -> str:
        """Name an input that has no path."""
        return f"{type(source).__name__} {next(self._n_objects)}"

    def new_file(self) -> str:
        """Name a local file that lasts until the conversion ends."""
        return f"{self._spill.new_folder()}/data"

    def store(self, blocks: Any, name: str) -> Matrix:
        return store_blocks(self.stores.new_folder(), blocks_of(blocks, name), name)

    def hand_over(self, values: Any, url: str) -> bool:
        """Move a matrix that was stored here to the empty folder `url`, if that needs no copy."""
        stored = os.path.commonpath(values.urls) if isinstance(values, Matrix) and values.urls else ""
        if files.is_local(url) and files.is_local(self.stores.url) and files.contains(self.stores.url, stored):
            with suppress(OSError):  # Another file system
                os.rename(stored, url)
                return True
        return False

    def store_ids(self, ids: Any) -> Ids:
        return write_ids(self.stores.new_folder(), id_blocks(ids))

    @contextmanager
    def staging(self) -> Iterator[tuple[str, Any]]:
        """Yield the name of a relation, and a function that appends an Arrow table to it, and so makes it."""
        name, path = next(self._names), self.new_file()
        writers: list[pyarrow.parquet.ParquetWriter] = []

        def append(table: pa.Table) -> None:
            self._row_bytes = max(self._row_bytes, table.nbytes // max(len(table), 1024))
            with files.writing(path):
                if not writers:
                    plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
                    writers.append(stack.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema, **plain)))
                writers[0].write_table(table, _ROWS_PER_GROUP)

        with ExitStack() as stack:
            yield name, append
        if writers:
            self.attach([path], name)

    def attach(self, paths: Sequence[str], name: str | None = None) -> str:
        """Return the name of a relation that reads local Parquet files in place."""
        name = name or next(self._names)
        self._database.read_parquet(list(map(glob.escape, paths)), hive_partitioning=False).create_view(name)
        return name

    def stage(self, tables: Iterable[pa.Table]) -> str:
        with self.staging() as (name, append):
            for table in tables:
                append(table)
        return name

    def table(self, query: str) -> str:
        """Keep a query's result, and return its name. No query holds users' text: that is only ever data."""
        name = next(self._names)
        self._database.execute(f"CREATE TABLE {name} AS {query}")
        return name

    def first(self, query: str) -> Any:
        """Return the first row of a query's result, or None."""
        return next(iter(self._database.execute(f"FROM ({query}) LIMIT 1").fetchall()), None)

    def stream(self, query: str, n_rows: int = _ROWS_PER_BATCH) -> Iterator[list[np.ndarray]]:
        """Yield the columns of a query's result, a batch at a time."""
        cursor = self.cleanup.enter_context(self._database.cursor())
        for batch in cursor.execute(_NO_PROGRESS_BAR).execute(_WORK_AHEAD).sql(query).to_arrow_reader(n_rows):
            self._stop_if_signalled()
            yield [column.to_numpy(zero_copy_only=False) for column in batch.columns]
        self._stop_if_signalled()
        cursor.close()

    def _shortfall(self, spare: int, uses: str, mend: str | None = None) -> Shortfall:
        needed = _OWN_BYTES + int((spare + self._held_bytes) / _DATABASE_SHARE)
        advice = f"{mend}, or raise" if mend else "Raise"
        return Shortfall(f"max_memory is {format_size(self._budget)}", needed, f"{uses}. {advice} max_memory.")

    def _note_signal(self, handler: Callable[..., Any], *arguments: Any) -> None:
        """DuckDB drops what a signal's handler raises during a query, so keep it."""
        try:
            handler(*arguments)
        except BaseException as stop:
            self._stop = stop
            raise

    def _stop_if_signalled(self) -> None:
        if self._stop is not None:
            raise self._stop from None

    @cached_property
    def _database(self) -> Any:
        import duckdb

        if self.spare_bytes < _BYTES_PER_THREAD:
            raise BudgetError("Matching IDs needs a max_memory (--max-memory) of 600MB or more.")
        if _LEAST_BYTES + self._held_bytes > self._budget:
            raise self._shortfall(_BYTES_PER_THREAD, "the model and matching IDs")
        settings: dict[str, Any] = {
            "memory_limit": f"{self.spare_bytes}B",
            "threads": self.n_threads,
            "temp_directory": self._spill.new_folder(),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
        }
        database = self.cleanup.enter_context(duckdb.connect(config=settings))
        return database.execute(_NO_PROGRESS_BAR)
