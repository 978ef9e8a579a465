"""Workbooks and data frames, written to scratch storage as the CSV and Parquet that tables are read from."""

import csv
import os
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from dmvf.errors import InputError, listed, suggest
from dmvf.kernels.blocks import slices
from dmvf.readers.streams import plain_file, suffix_of
from dmvf.readers.workspace import Workspace
from dmvf.storage import files
from dmvf.storage.frames import BATCH_BYTES, is_dask_frame, is_frame, partitions_of

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Memory for each byte of a workbook's contents, which are loaded whole.
_BYTES_PER_BYTE = 4


def is_table_object(source: Any) -> bool:
    return is_frame(source) or hasattr(source, "to_frame") or hasattr(source, "__arrow_c_stream__")


def transcribe_object(work: Workspace, source: Any, name: str) -> list[str]:
    """Return the parts' paths. A Dask frame is computed only this once."""
    paths = []
    try:
        for table in _arrow_tables(source):
            with files.writing(path := work.new_file()):
                pyarrow.parquet.write_table(table, path, compression="none", write_statistics=False)
            paths.append(path)
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{name} cannot be read as a table ({error}). Give each column a name and one type."
        ) from error
    if not paths:
        raise InputError(f"{name} holds no rows.")
    return paths


def transcribe_sheet(work: Workspace, url: str, sheet: str | None) -> str:
    """Return a CSV file whose lines are the sheet's rows."""
    import python_calamine

    source = plain_file(work, url)
    try:
        work.require(_BYTES_PER_BYTE * _unpacked_size(source), f"{url}, which is loaded whole", "Save it as CSV")
        with open(source, "rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        has_merges = suffix_of(url) != ".ods"  # that the library can tell
        chosen = _choose_sheet(book, url, sheet, has_merges)
        rows = _filled_down(chosen, chosen.merged_cell_ranges if has_merges else ())
    except (python_calamine.CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(f"{url} cannot be read as a workbook ({error}). Save it again, without a password.") from error
    with files.writing(path := work.new_file()), open(path, "w", encoding="utf-8", newline="") as target:
        csv.writer(target).writerows(map(_as_shown, row) for row in rows)
    return path


def _arrow_tables(source: Any) -> Iterator[pa.Table]:
    source = source.to_frame() if not is_frame(source) and hasattr(source, "to_frame") else source
    if not is_frame(source):
        yield from (pa.Table.from_batches([batch]) for batch in pa.RecordBatchReader.from_stream(source))
        return
    for frame in partitions_of(source):
        dense = {name: dtype.subtype for name, dtype in frame.dtypes.items() if hasattr(dtype, "fill_value")}
        for rows in slices(len(frame), max(BATCH_BYTES // (8 * max(frame.shape[1], 1)), 1)):
            part = frame.iloc[rows].astype(dense) if dense else frame.iloc[rows]
            yield pa.Table.from_pandas(part, preserve_index=is_dask_frame(source) or None)


def _unpacked_size(path: str) -> int:
    if not zipfile.is_zipfile(path):
        return os.path.getsize(path)
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _choose_sheet(book: Any, url: str, wanted: str | None, has_merges: bool) -> Any:
    if wanted is not None and wanted not in book.sheet_names:
        raise InputError(f"{url} has no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
    load = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
    sheets = map(load, book.sheet_names if wanted is None else [wanted])
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        raise InputError(f"{url} holds no rows. Check the file.")
    if len(filled) > 1:
        raise InputError(f"{url} has the sheets {listed(s.name for s in filled)}. Name one in sheet= (--sheet).")
    return filled[0]


def _filled_down(sheet: Any, ranges: Any) -> Iterator[list[Any]]:
    """A cell that is merged over several rows, as an ID in a log may be, stands in each of them."""
    merged = {(top, left): bottom for (top, left), (bottom, _) in ranges or () if bottom > top}
    open_cells: dict[int, tuple[int, Any]] = {}  # by column: the last row, and the value
    for number, row in enumerate(sheet.iter_rows()):
        for place, column in enumerate(range(sheet.start[1], sheet.start[1] + len(row)) if merged else ()):
            if (number, column) in merged:
                open_cells[column] = merged[number, column], row[place]
            elif column in open_cells and number <= open_cells[column][0]:
                row[place] = open_cells[column][1]
        yield row


def _as_shown(cell: Any) -> Any:
    """A workbook holds every number as a float, which keeps 15 digits of what was typed."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
