"""Write results as Parquet or CSV, in a stream."""

import functools
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dmvf.errors import InputError
from dmvf.storage import files, locks, ownership, remote
from dmvf.storage.publishing import require_free_file
from dmvf.storage.spelling import with_guard


def check_table_path(path: files.Location, *, overwrite: bool = False) -> None:
    """Refuse now what `write_table` would refuse, whatever its columns."""
    url = files.locate(path)
    if not url.lower().endswith((".parquet", ".csv")):
        raise InputError(f"{url} does not say which format to write. End it with .parquet or .csv.")
    require_free_file(url, overwrite, ownership.may_be_own_table)


def write_table(batches: Iterable[Mapping[str, Any]], path: files.Location, *, overwrite: bool = False) -> int:
    """Write batches of named columns to a `.parquet` or `.csv` file, which appears whole or not at all.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe, with a warning.
    Returns the number of rows. `overwrite` replaces a table that dmvf wrote, and no other file.
    """
    import pyarrow.csv
    import pyarrow.parquet

    url = files.locate(path)
    draft, is_csv, n_rows = files.beside(url, "partial"), url.lower().endswith(".csv"), 0
    with locks.lock(url):
        check_table_path(url, overwrite=overwrite)
        tables: Iterator[Any] = (pyarrow.table(dict(batch)) for batch in batches)
        tables = _guarded(tables, url) if is_csv else tables
        if (first := next(tables, None)) is None:
            raise InputError(f"There is nothing to write to {url}. Pass at least one batch.")
        # Scores seldom repeat, so a dictionary of them would be built only to be dropped.
        repeating = [field.name for field in first.schema if not pyarrow.types.is_floating(field.type)]
        parquet_writer = functools.partial(pyarrow.parquet.ParquetWriter, use_dictionary=repeating)
        make_writer = pyarrow.csv.CSVWriter if is_csv else parquet_writer
        try:
            with files.writing(url):
                with files.filesystem(draft).open(draft, "wb") as file, make_writer(file, first.schema) as writer:
                    for table in itertools.chain([first], tables):
                        writer.write_table(table.cast(first.schema))
                        n_rows += len(table)
                    if not is_csv:
                        writer.add_key_value_metadata(ownership.PARQUET_MARK)
                locks.confirm(url)
                require_free_file(url, overwrite, functools.partial(ownership.is_own_table, successor=draft))
                if is_csv:
                    ownership.mark_csv(draft)
                if files.is_local(url):
                    files.flush(draft)
                    os.replace(draft, url)
                    files.flush(os.path.dirname(url))
                else:
                    remote.copy([draft], [url])
        finally:
            files.remove(draft)
    return n_rows


def _guarded(tables: Iterable[Any], url: str) -> Iterator[Any]:
    """Keep a spreadsheet from running text as a formula, and say so once."""
    import pyarrow.compute

    changed: list[str] = []

    def guard(texts: Any) -> Any:
        texts = texts.cast(texts.type.value_type) if pyarrow.types.is_dictionary(texts.type) else texts
        if not (pyarrow.types.is_string(texts.type) or pyarrow.types.is_large_string(texts.type)):
            return texts
        guarded = with_guard(texts)
        if not changed and not guarded.equals(texts):
            changed.extend(texts.filter(pyarrow.compute.not_equal(guarded, texts))[:1].to_pylist())
        return guarded

    for table in tables:
        yield pyarrow.table(list(map(guard, table.columns)), names=guard(pyarrow.array(table.column_names)).to_pylist())
    if changed:
        warnings.warn(
            f"In {url}, text such as {changed[0][:80]!r} got a leading apostrophe, so that a spreadsheet will not run "
            "it. dmvf takes that off when it reads the file. To keep IDs as they are, write Parquet.",
            stacklevel=3,
        )
