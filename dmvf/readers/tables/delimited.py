"""One text file of delimited cells, as a stream of batches."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dmvf.errors import InputError
from dmvf.readers.reading import Reading
from dmvf.readers.streams import find_encoding, open_text
from dmvf.readers.tables.cell_values import Batch, Grid
from dmvf.readers.tables.records import UNIT_SEPARATOR, parse_records, ragged, refuse_swallowed_rows
from dmvf.readers.tables.text_layout import Expected, find_layout
from dmvf.storage.identifying import HEAD_ROWS
from dmvf.storage.looks import is_nameless, looks_like_number

_CHARACTERS_PER_BATCH = 1 << 21
# Long lines make the sample shorter, in two steps.
_SAMPLE_SIZES = ((2, 1 << 62), (12, 1 << 20), (HEAD_ROWS, 1 << 18))
# Arrow's reader takes memory and time for each column of each batch.
_MANY_COLUMNS = 1000
_Parsed = tuple[Mapping[str, pa.Array], np.ndarray, int]  # columns, their lines, and the next line


class TextPart:
    index: Sequence[str] = ()
    has_default_index = False

    def __init__(self, path: str, url: str, reading: Reading, expected: Expected) -> None:
        """`url` is the file's name in messages."""
        self.url, self._path, self._expected = url, path, expected
        self._reading = reading = replace(reading, encoding=reading.encoding or find_encoding(path))
        with open_text(path, reading.encoding) as file:
            lines, size = list(itertools.islice(file, reading.skip_rows or 0)), 0
            for n_lines, most in _SAMPLE_SIZES:
                while len(lines) < (reading.skip_rows or 0) + n_lines and size < most and (line := file.readline()):
                    lines.append(line)
                    size += len(line)
        if any("\0" in line for line in lines):
            raise InputError(
                f"{url} is not a text table. Give it the ending of its format, or name its encoding= (--encoding), "
                "such as utf-16-le."
            )
        self._layout = layout = find_layout(url, lines, reading, expected)
        self.names, self.has_header = layout.names, layout.has_header
        self._places = {name: place for place, name in enumerate(self.names)}

    def sibling(self, path: str, url: str, reading: Reading) -> "TextPart":
        """Open another part of the same table."""
        alike = {"delimiter": self._layout.delimiter, "header": self.has_header}
        return TextPart(path, url, reading.but(alike), self._expected)

    def batches(self, wanted: Sequence[str] | None) -> Iterator[Batch]:
        """Without `wanted`, the batches are small. They always have every column."""
        layout, line = self._layout, self._layout.first_line
        with open_text(self._path, self._reading.encoding) as file:
            for _ in range(line - 1):
                file.readline()
            while text := self._read_lines(file, wanted is None):
                text = text.replace('\\"', '""') if layout.escapes_quotes else text
                columns, places, line = self._parse_plain(text, line) or self._parse_any(text, file, line)
                batch = Batch(self.url, columns, places, "line", layout.decimal, self._reading.thousands)
                yield batch.keep(~self._repeated_headers(batch))

    def _read_lines(self, file: IO[str], is_sample: bool) -> str:
        if is_sample:
            return "".join(itertools.islice(file, self._layout.n_lines))
        return file.read(_CHARACTERS_PER_BATCH) + file.readline()

    def _repeated_headers(self, batch: Batch) -> np.ndarray:
        """Files that were joined end to end have their headers between the rows."""
        names = [name for name in self.names[:4] if not is_nameless(name)]
        is_header = np.full(len(batch), self.has_header and len(names) > 1 and not all(map(looks_like_number, names)))
        for name in reversed(names):
            if is_header.any():
                cells = pc.utf8_trim(batch.columns[name], '\ufeff"') if name == names[0] else batch.columns[name]
                is_header &= pc.equal(cells, name).to_numpy(zero_copy_only=False)
        return is_header

    def _parse_plain(self, text: str, line: int) -> _Parsed | None:
        """Parse fast, provided that each line is one row of the right length."""
        delimiter, names, has_quotes = self._layout.delimiter, self.names, self._layout.quotes and '"' in text
        if len(delimiter) > 1:
            text, delimiter = text.replace(delimiter, UNIT_SEPARATOR), UNIT_SEPARATOR
        last_line = text[text.rfind("\n", 0, -1) + 1 :]
        if len(names) == 1 or (has_quotes and (last_line.count('"') % 2 or f'{delimiter} "' in text)):
            return None
        n_lines = text.count("\n", 0, -1) + 1
        columns: Mapping[str, pa.Array]
        if len(names) > _MANY_COLUMNS or not delimiter.isascii():
            rows = pc.split_pattern(pa.array(text.removesuffix("\n").split("\n")), delimiter)
            if has_quotes or (pc.list_value_length(rows).to_numpy() != len(names)).any():
                return None
            columns = Grid(rows.flatten(), self._places)
        else:
            content = text.encode()
            try:
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(content),
                    pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
                    pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char='"' if has_quotes else False),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
                )
            except pa.ArrowInvalid:
                return None
            if len(table) != n_lines:
                return None
            columns = dict(zip(names, table.combine_chunks().to_batches()[0].columns, strict=True))
        return columns, np.arange(line, line + n_lines), line + n_lines

    def _parse_any(self, text: str, file: IO[str], line: int) -> _Parsed:
        """Parse strictly and count lines. Arrow would let an unclosed quote swallow the rows below it."""
        layout, lines, n_read = self._layout, [f"{part}\n" for part in text.removesuffix("\n").split("\n")], 0

        def counted() -> Iterator[str]:
            nonlocal n_read
            for part in itertools.chain(lines, file):  # The last record may go on in the file.
                n_read += 1
                yield part

        cells: list[str] = []
        places = []
        for record in parse_records(counted(), layout.delimiter, layout.quotes, line, self.url):
            if len(record[1]) == len(self.names):
                if record[0] < line + n_read - 1 and self._reading.quotes is None and "".join(record[1]).strip():
                    refuse_swallowed_rows(self.url, record, layout.delimiter)
                cells += record[1]
                places.append(record[0])
            elif any(cell.strip() for cell in record[1]):
                raise ragged(self.url, record, self.names)
            if n_read >= len(lines):
                break
        return Grid(pa.array(cells, pa.string()), self._places), np.array(places, np.int64), line + n_read
