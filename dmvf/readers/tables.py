"""A table, in one text or Parquet file or in a folder of parts, as a stream of batches."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dmvf.errors import InputError, listed
from dmvf.readers.cells import Batch
from dmvf.readers.layouts import Layout, find_layout, parse_records, ragged
from dmvf.readers.options import Reading
from dmvf.readers.streams import decoding, in_natural_order, open_bytes, open_text, suffix_of
from dmvf.storage import files

TEXT_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat"), (".parquet", ".pq")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 1 << 18
_CHARACTERS_PER_BATCH = 1 << 21
_CELLS_PER_BATCH, _ROWS_PER_BATCH = 1 << 20, 1 << 17
_FEWEST_ROWS, _CHARACTERS_PER_CELL = 32, 10


class Table:
    """`names` are the columns, and `sample` the first rows."""

    def __init__(self, url: str, reading: Reading, is_known: Callable[[str], bool]) -> None:
        self.url, self.reading, self._is_known = url, reading, is_known
        self._parts, self._layout = _list_parts(url), None
        if suffix_of(self._parts[0]) in TEXT_SUFFIXES:
            self._layout = self._find_layout(self._parts[0], reading)
        self.has_header = self._layout is None or self._layout.has_header
        self.names: list[str] = []
        sample = next(self.batches(None, len(self._layout.sample) + 1 if self._layout else _SAMPLE_LINES), None)
        if sample is None:
            raise InputError(f"{url} holds no rows. Check the file.")
        self.sample = sample

    def batches(self, wanted: Sequence[str] | None, n_rows: int = 0) -> Iterator[Batch]:
        """Yield batches, none of them empty, that have at least the wanted columns."""
        for part in self._parts:
            # Hive and Spark keep a partition's value in its folder's name only.
            folders = part.removeprefix(self.url).split("/")[:-1]
            keys = {unquote(key): unquote(value) for key, _, value in (f.partition("=") for f in folders) if value}
            for batch in (self._text if self._layout else self._parquet)(part, list(keys), wanted, n_rows):
                if len(batch):
                    constants = {key: pa.repeat(value, len(batch)) for key, value in keys.items()}
                    yield replace(batch, columns={**constants, **batch.columns})

    def plain_parquet(self) -> tuple[list[str], pa.Schema] | None:
        """Return the parts and their one schema, if they are local Parquet files that hold every column."""
        if not files.is_local(self.url) or not all(part.lower().endswith(PARQUET_SUFFIXES) for part in self._parts):
            return None
        with decoding(self.url):
            first, *others = map(pyarrow.parquet.read_schema, self._parts)
        return (self._parts, first) if first.names == self.names and all(map(first.equals, others)) else None

    def _require_names(self, part: str, names: list[str], keys: list[str]) -> None:
        names = [*names, *(key for key in keys if key not in names)]
        self.names = self.names or names
        if sorted(names) != sorted(set(self.names)):
            raise InputError(
                f"{part} has the columns {listed(names)}, and the table {listed(dict.fromkeys(self.names))}. "
                "Give all parts the same columns, each with a name of its own."
            )

    def _parquet(self, part: str, keys: list[str], wanted: Sequence[str] | None, n_rows: int) -> Iterator[Batch]:
        with decoding(part), open_bytes(part) as stream:
            source = part if files.is_local(part) and part.lower().endswith(PARQUET_SUFFIXES) else stream
            file = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
            self._require_names(part, file.schema_arrow.names, keys)
            if not file.metadata.num_rows:
                return
            # A cell may be a list or a long text, so the number of columns does not tell a row's size.
            probe = next(file.iter_batches(_SAMPLE_LINES, columns=wanted, use_threads=False))
            fitting = 8 * _CELLS_PER_BATCH * len(probe) // max(probe.nbytes, 1)
            top = 1
            for batch in file.iter_batches(n_rows or np.clip(fitting, _FEWEST_ROWS, _ROWS_PER_BATCH), columns=wanted):
                columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in batch.columns]
                columns = [
                    c.cast(pa.string()) if c.type in (pa.large_string(), pa.string_view()) else c for c in columns
                ]
                named = dict(zip(batch.column_names, columns, strict=True))
                yield Batch(part, named, np.arange(top, top + len(batch)), "row")
                top += len(batch)

    def _find_layout(self, part: str, reading: Reading) -> Layout:
        with open_text(part, reading.encoding) as file:
            lines = list(itertools.islice(file, (reading.skip_rows or 0) + 12))
            lines += file.readlines(_SAMPLE_CHARACTERS)[:_SAMPLE_LINES]
        return find_layout(part, lines, reading, self._is_known)

    def _text(self, part: str, keys: list[str], _: object, n_rows: int) -> Iterator[Batch]:
        layout, reading = self._layout, self.reading
        assert layout is not None
        if part != self._parts[0]:
            layout = self._find_layout(part, replace(reading, delimiter=layout.delimiter, header=layout.has_header))
        self._require_names(part, layout.names, keys)
        with open_text(part, reading.encoding) as file:
            line = layout.first_line
            for _ in range(line - 1):
                file.readline()
            size = _characters_per_batch(layout)
            while text := "".join(itertools.islice(file, n_rows)) if n_rows else file.read(size) + file.readline():
                columns, places, line = _parse_plain(text, line, layout) or _parse_any(text, file, line, layout, part)
                named = dict(zip(layout.names, columns, strict=True))
                yield Batch(part, named, places, "line", layout.decimal, reading.thousands)


_Parsed = tuple[list[pa.Array], np.ndarray, int]  # columns, their lines, and the next line


def _characters_per_batch(layout: Layout) -> int:
    """Each column of a batch has a fixed cost, so a very wide table needs more than a few rows at a time."""
    row = sum(min(len(cell) + 1, _CHARACTERS_PER_CELL) for cells in layout.sample[:1] for cell in cells)
    n_rows = np.clip(_CELLS_PER_BATCH // len(layout.names), _FEWEST_ROWS, 8 * _FEWEST_ROWS)
    return max(_CHARACTERS_PER_BATCH, int(n_rows) * row)


def _parse_plain(text: str, line: int, layout: Layout) -> _Parsed | None:
    """Parse fast, provided that each line is one row of the right length."""
    last_line = text[text.rfind("\n", 0, -1) + 1 :]
    if last_line.count('"') % 2 or f'{layout.delimiter} "' in text or len(layout.names) == 1:
        return None
    content = text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=layout.names, block_size=len(content) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(layout.names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != content.count(b"\n", 0, -1) + 1:
        return None
    return table.combine_chunks().to_batches()[0].columns, np.arange(line, line + len(table)), line + len(table)


def _parse_any(text: str, file: IO[str], line: int, layout: Layout, url: str) -> _Parsed:
    """Parse strictly and count lines. Arrow would let an unclosed quote swallow the rows below it."""
    lines, n_read = [f"{part}\n" for part in text.removesuffix("\n").split("\n")], 0

    def counted() -> Iterator[str]:
        nonlocal n_read
        for part in itertools.chain(lines, file):  # The last record may go on in the file.
            n_read += 1
            yield part

    records = []
    for record in parse_records(counted(), layout.delimiter, line, url):
        if len(record[1]) == len(layout.names):
            records.append(record)
        elif any(cell.strip() for cell in record[1]):
            raise ragged(url, record, layout.names)
        if n_read >= len(lines):
            break
    columns = [pa.array([cells[place] for _, cells in records], pa.string()) for place in range(len(layout.names))]
    return columns, np.array([place for place, _ in records], np.int64), line + n_read


def _list_parts(url: str) -> list[str]:
    system = files.filesystem(url)
    if not system.isdir(url):
        return [url]
    prefix = len(system._strip_protocol(url)) + 1
    names = [path[prefix:] for path, details in system.find(url, detail=True).items() if details["size"]]
    # Spark leaves _SUCCESS and .crc files.
    names = [name for name in names if not any(word.startswith(("_", ".")) for word in name.split("/"))]
    for suffixes in TEXT_SUFFIXES, PARQUET_SUFFIXES:
        if names and all(suffix_of(name) in suffixes for name in names):
            return [f"{url}/{name}" for name in sorted(names, key=in_natural_order)]
    raise InputError(
        f"{url} is neither a finished Zarr store nor a folder of CSV parts or of Parquet parts; "
        f"it holds: {listed(sorted(names), 5) or 'nothing'}. Name one file, or keep only the parts in it."
    )
