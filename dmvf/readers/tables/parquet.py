"""One Parquet file, as a stream of batches, with the index that pandas or Dask recorded in it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from dmvf.errors import InputError
from dmvf.readers.reading import Reading
from dmvf.readers.streams import compression_of, decoding, open_bytes
from dmvf.readers.tables.cell_values import Batch
from dmvf.storage import files
from dmvf.storage.identifying import HEAD_ROWS
from dmvf.storage.looks import NAMELESS_INDEX

_BYTES_PER_BATCH, _ROWS_PER_BATCH, _FEWEST_ROWS = 8 << 20, 1 << 17, 32


class ParquetPart:
    def __init__(self, path: str, url: str, has_header: bool = True) -> None:
        """`url` is the file's name in messages."""
        self.url, self._path, self.has_header = url, path, has_header
        with self._open() as file:
            self.schema, self._n_rows = file.schema_arrow, file.metadata.num_rows
            self.index, self._ranges = _recorded_index(self.schema, self._n_rows)
        self.has_default_index = self._ranges.get(NAMELESS_INDEX) == range(self._n_rows)
        if self.has_default_index:
            self.index = []
        self.names = [*(name for name in self.index if name in self._ranges), *self.schema.names]

    def sibling(self, path: str, url: str, reading: Reading) -> "ParquetPart":
        """Open another part of the same table."""
        return ParquetPart(path, url, self.has_header)

    def batches(self, wanted: Sequence[str] | None) -> Iterator[Batch]:
        """Without `wanted`, the batches are small and have every column."""
        if not self._n_rows:
            return
        names = set(self.names if wanted is None else wanted)
        stored = [name for name in self.schema.names if name in names]
        with self._open() as file:
            # A cell may be a list or a long text, so the number of columns does not tell a row's size.
            n_rows = int(np.clip(_BYTES_PER_BATCH // 8 // max(len(stored), 1), _FEWEST_ROWS, HEAD_ROWS))
            if wanted is not None:
                probe = next(file.iter_batches(n_rows, columns=stored, use_threads=False))
                n_rows = np.clip(_BYTES_PER_BATCH * len(probe) // max(probe.nbytes, 1), _FEWEST_ROWS, _ROWS_PER_BATCH)
            top = 0
            for batch in file.iter_batches(n_rows, columns=stored):
                rows = np.arange(top, top + len(batch))
                counted = {n: pa.array(r.start + r.step * rows) for n, r in self._ranges.items() if n in names}
                columns = {
                    field.name: _plain(column, field) for field, column in zip(batch.schema, batch.columns, strict=True)
                }
                yield Batch(self.url, counted | columns, rows + 1, "row")
                top += len(batch)

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with decoding(self.url), open_bytes(self._path) as stream:
            source = self._path if files.is_local(self._path) and not compression_of(self._path) else stream
            try:
                yield pyarrow.parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
            except (pa.ArrowNotImplementedError, pa.ArrowTypeError, UnicodeError, StopIteration) as error:
                raise InputError(f"{self.url} cannot be read as Parquet ({error}). Write it again.") from error


def _recorded_index(schema: pa.Schema, n_rows: int) -> tuple[list[str], dict[str, range]]:
    """Return the index's columns, and the values of those that are stored only as a range."""
    names, ranges = [], {}
    try:
        for entry in json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ()):
            if isinstance(entry, str):
                names += [entry] if entry in schema.names else []
                continue
            name = NAMELESS_INDEX if entry["name"] is None else str(entry["name"])
            # A file that holds part of a table may still have the whole table's record.
            if (
                len(values := range(entry["start"], entry["stop"], entry["step"])) == n_rows
                and name not in schema.names
            ):
                names, ranges = [name], {name: values}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise pa.ArrowInvalid(f"its record of the index is unreadable: {error!r}") from error
    return names, ranges


def _plain(column: Any, field: pa.Field) -> pa.Array:
    if isinstance(column, pa.ExtensionArray) and column.type != pa.uuid():
        frequency, column = getattr(column.type, "freq", None), column.storage
    else:  # Until pandas has registered its periods with Arrow, they are only noted.
        notes = field.metadata or {}
        is_period = notes.get(b"ARROW:extension:name") == b"pandas.period"
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"] if is_period else None
    if frequency is not None:
        import pandas

        periods = pandas.PeriodIndex.from_ordinals(column.fill_null(0).to_numpy(), freq=frequency)
        return pa.array(list(map(str, periods)), pa.string(), mask=column.is_null().to_numpy(zero_copy_only=False))
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column
