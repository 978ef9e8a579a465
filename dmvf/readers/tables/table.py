"""A table, in one file, a folder of parts or a data frame, as a stream of batches."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError, listed
from dmvf.readers.reading import Reading
from dmvf.readers.streams import compression_of, decoding, open_bytes, suffix_of
from dmvf.readers.tables.cell_values import Batch
from dmvf.readers.tables.delimited import TextPart
from dmvf.readers.tables.folders import list_parts
from dmvf.readers.tables.parquet import ParquetPart
from dmvf.readers.tables.text_layout import Expected
from dmvf.readers.tables.transcribing import WORKBOOK_SUFFIXES, transcribe_object, transcribe_sheet
from dmvf.readers.workspace import Workspace
from dmvf.storage import files
from dmvf.storage.frames import column_names, is_frame
from dmvf.storage.looks import is_nameless

# What Hive and Spark name the folder of the rows that have no value.
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SAMPLED_PARTS, _SAMPLED_ROWS = 20, 20


class Table:
    """`names` are the columns, `index` those that the table records as its index, and `sample` the first rows."""

    def __init__(self, work: Workspace, source: Any, url: str, reading: Reading, expected: Expected) -> None:
        self.url, self.reading = url, reading
        self._first: TextPart | ParquetPart
        if not isinstance(source, str):
            self._parts = dict.fromkeys(transcribe_object(work, source, url), url)
            has_header = not is_frame(source) or column_names(source) is not None
            self._first = ParquetPart(next(iter(self._parts)), url, has_header)
        elif suffix_of(url) in WORKBOOK_SUFFIXES:
            self._parts = {(path := transcribe_sheet(work, url, reading.sheet)): url}
            written = {"delimiter": ",", "quotes": True, "encoding": "utf-8", "decimal": ".", "thousands": None}
            self._first = TextPart(path, url, reading.but(written), expected)
        else:
            self._parts = {part: part for part in list_parts(url)}
            path = next(iter(self._parts))
            self._first = ParquetPart(path, path) if _is_parquet(path) else TextPart(path, path, reading, expected)
        first = self._first
        self.names = [*first.names, *(key for key in self._keys(first.url) if key not in first.names)]
        self.index, self.has_header, self.has_default_index = first.index, first.has_header, first.has_default_index
        if len(set(self.names)) < len(self.names):
            raise InputError(f"{url} has the columns {listed(self.names)}. Give each a name of its own.")
        self._samples: list[Batch] = []
        for batch in itertools.islice(self.batches(None), _SAMPLED_PARTS):
            filled = batch.keep(~batch.empty_rows(self.names[0]))
            self._samples.append(filled if len(filled) else batch)
            if len(self._parts) == 1 or sum(map(len, self._samples)) >= _SAMPLED_ROWS:
                break
        if not self._samples or not self.names:
            raise InputError(f"{url} holds no rows. Check the file.")
        self.sample = self._samples[0]

    @property
    def order_doubt(self) -> str | None:
        if not self._keys(self._first.url):
            return None
        return f"{self.url} has no IDs, and partitioning has regrouped its rows. Write it with a column of IDs"

    def head(self, name: str) -> list[str]:
        """Return a column's first cells as text, from several parts if the first is short."""
        return [cell for batch in self._samples if name in batch.columns for cell in batch.head(name)]

    def batches(self, wanted: Sequence[str] | None) -> Iterator[Batch]:
        """Yield batches, none of them empty, that have at least the wanted columns."""
        for place, (path, url) in enumerate(self._parts.items()):
            part, keys = self._first.sibling(path, url, self.reading) if place else self._first, self._keys(url)
            keys = {key: value for key, value in keys.items() if key not in part.names}
            if place:
                self._require_names(url, [*part.names, *keys], part.has_default_index)
            for batch in filter(len, part.batches(wanted)):
                constants = {key: pa.repeat(value, len(batch)) for key, value in keys.items()}
                yield replace(batch, columns={**constants, **batch.columns}, constants=tuple(keys)) if keys else batch

    def scan_ids(self, name: str) -> Iterator[np.ndarray]:
        return (batch.ids(name).drop_null().to_numpy(zero_copy_only=False) for batch in self.batches([name]))

    def plain_parquet(self) -> tuple[list[str], pa.Schema] | None:
        """Return the parts and their one schema, if they are local Parquet files that hold every column."""
        first, paths = self._first, list(self._parts)
        if isinstance(first, TextPart) or not all(files.is_local(p) and not compression_of(p) for p in paths):
            return None
        is_alike = all(ParquetPart(path, url).schema.equals(first.schema) for path, url in self._parts.items())
        return (paths, first.schema) if is_alike and first.schema.names == self.names else None

    def _keys(self, part: str) -> dict[str, str]:
        """Hive and Spark keep a partition's value in its folder's name only."""
        pairs = (folder.partition("=") for folder in part.removeprefix(self.url).split("/")[:-1])
        return {unquote(key): unquote(value).replace(_NO_PARTITION, "") for key, _, value in pairs if value}

    def _require_names(self, part: str, names: list[str], has_default_index: bool) -> None:
        # Parts of one frame record its row numbers in several ways.
        may_differ = has_default_index or self.has_default_index
        if any(not (may_differ and is_nameless(name)) for name in set(names) ^ set(self.names)):
            raise InputError(
                f"{part} has the columns {listed(names)}, and the table {listed(self.names)}. "
                "Give all parts the same columns."
            )


def _is_parquet(url: str) -> bool:
    with decoding(url), open_bytes(url) as file:
        return suffix_of(url) in (".parquet", ".pq") or file.read(5) == b"PAR1\x15"
