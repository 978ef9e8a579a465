"""Hand each of a user's files to the reader of its format."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dmvf.errors import InputError, MissingPathError, suggest
from dmvf.kernels.blocks import slices
from dmvf.readers.containers import find_object_reader, find_reader
from dmvf.readers.reading import Reading
from dmvf.readers.streams import suffix_of
from dmvf.readers.tables.logs import read_log
from dmvf.readers.tables.roles import Vocabulary, id_candidates, is_log, log_roles, source_column, wide_roles
from dmvf.readers.tables.table import Table
from dmvf.readers.tables.text_layout import Expected
from dmvf.readers.tables.transcribing import is_table_object
from dmvf.readers.tables.wide import read_wide
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage import files
from dmvf.storage.identifying import Found, find_id_columns

# A path or an object such as a data frame, or a mapping of that "path" and the options for it alone.
Source = Any
# These have a default matrix, which a model that was fitted on another must not be given.
_LAYERED = (".h5ad", ".h5mu", ".loom", ".zip")


@dataclass(frozen=True)
class Fitted:
    """What a model knows of one of its views."""

    vocabulary: Vocabulary | None = None
    reading: Mapping[str, Any] | None = None

    @cached_property
    def columns(self) -> set[str]:
        """Return the columns that its file had, as far as their features and the options tell."""
        noted = [name for names in (self.reading or {}).values() if isinstance(names, list) for name in names]
        features = () if self.vocabulary is None else self.vocabulary.names
        return {*(name for name in noted if not name.isdecimal()), *map(source_column, features)}


class File:
    """A file that is known to exist, or an object. Of a table, the first rows have been read."""

    def __init__(
        self,
        work: Workspace,
        source: Source,
        shared: Reading,
        fitted: Sequence[Fitted] = (),
        holds_labels: bool = False,
    ) -> None:
        own = dict(source) if isinstance(source, Mapping) and not hasattr(source, "shape") else {"path": source}
        self._source = source = own.pop("path", None)
        self.reading, self.own_columns, self.table = shared.but(own), Reading.of(own).column_names, None
        if isinstance(source, str | os.PathLike):
            self._source = self.url = files.locate(source)
            if not files.exists(self.url):
                raise MissingPathError(f"{self.url} does not exist. Check the path.")
            self._read = find_reader(self.url)
        else:
            self.url, self._read = work.name_object(source), find_object_reader(source)
            if self._read is None and not is_table_object(source):
                raise InputError(
                    f'A {type(source).__name__} cannot be read. Give a path, a data frame, or a dict of that "path" '
                    "and its options."
                )
        if self._read is None:
            named = [*self.reading.column_names, *([self.reading.labels] if self.reading.labels else [])]
            expected = Expected([*named, *(name for view in fitted for name in view.columns)], holds_labels)
            self.table = Table(work, self._source, self.url, self.reading, expected)

    def read_arrays(self, work: Workspace, fitted: Fitted | None = None) -> tuple[list[View], Any]:
        """Return the views of a file that is no table, and its labels or None."""
        assert self._read is not None
        reading, is_layered = self.reading, suffix_of(self.url) in _LAYERED or not isinstance(self._source, str)
        is_layered = is_layered or (suffix_of(self.url) == ".zarr" and files.exists(f"{self.url}/obs"))
        if is_layered and not reading.views and fitted and fitted.reading:
            reading = reading.but({"views": fitted.reading.get("views")})
        views, labels = self._read(work, self._source, reading)
        if labels is not None and len(labels) not in views[0].values.shape:
            raise InputError(f"{self.url} has {len(labels)} labels, but not as many samples. Name other labels=.")
        noted = {"views": list(reading.views)} if is_layered and reading.views else None
        views = [replace(view, reading=noted or getattr(view.values, "reading", None)) for view in views]
        return [self._numbered(work, view) for view in views], labels

    def read_table(
        self, work: Workspace, ids: Found | None, id_names: Collection[str | None], fitted: Fitted, expects_log: bool
    ) -> tuple[list[View], Any]:
        """`ids` is None for a log."""
        assert self.table is not None
        if ids is None:
            return [read_log(work, self.table, log_roles(self.table, id_names))], None
        roles = wide_roles(self.table, ids, fitted.vocabulary, expects_log)
        view, labels = read_wide(work, self.table, roles, fitted.vocabulary)
        if self.reading.samples == "columns":
            view, labels = replace(view.transposed(work), has_default_index=False, empty_rows=None), None
        return [self._numbered(work, view)], labels

    def _numbered(self, work: Workspace, view: View) -> View:
        if view.row_ids is not None or (first := self.reading.count_from) is None:
            return view
        if view.empty_rows is not None:
            raise view.empty_rows.doubt(view.name)
        numbers = (first + np.arange(rows.start, rows.stop) for rows in slices(view.values.shape[0], 1 << 20))
        return replace(view, row_ids=work.store_ids(numbers), has_default_index=False)


def read_files(
    work: Workspace, groups: Sequence[Sequence[File]], fitted: Sequence[Fitted], unread: Sequence[File]
) -> list[list[tuple[list[View], Any]]]:
    """Return each file's views and labels. `fitted` is for the first group's views, and later groups may be logs.

    Tables come last, since the other inputs, `unread` ones too, help to find their IDs.
    """
    read: dict[File, tuple[list[View], Any]] = {}
    tables: dict[File, Fitted] = {}
    remaining = list(fitted)
    for file in (file for group in groups for file in group):
        known = remaining[0] if remaining and file in groups[0] else Fitted()
        if file.table is None:
            read[file] = file.read_arrays(work, known)
        else:
            noted = {name: value for name, value in (known.reading or {}).items() if name != "views"}
            file.table.reading = file.reading.after(noted, file.table.names)
            tables[file] = Fitted() if file.reading.samples == "columns" else known
        del remaining[: len(read[file][0]) if file in read else 1]

    ids = _find_ids(tables, [view for views, _ in read.values() for view in views], unread)
    id_names = [found.column for found in ids.values()]
    for file, known in tables.items():
        read[file] = file.read_table(work, ids.get(file), id_names, known, file not in groups[0])
    return [[read[file] for file in group] for group in groups]


def _find_ids(tables: Mapping[File, Fitted], others: Sequence[View], unread: Sequence[File]) -> dict[File, Found]:
    """Return the IDs of the tables that are no logs."""
    found, together = {}, {}
    helping = [id_candidates(file.table, None, has_features=False) for file in unread if file.table]
    for file, fitted in tables.items():
        assert file.table is not None
        columns = id_candidates(file.table, fitted.vocabulary)
        if is_log(file.table):
            helping += [] if columns.given is None else [replace(columns, has_features=False)]
        elif file.reading.samples == "columns":  # Its rows are features, whose names the others do not share.
            (found[file],) = find_id_columns([columns])
        else:
            together[file] = columns
    known = [(view.name, view.row_ids) for view in others if view.row_ids is not None]
    return found | dict(zip(together, find_id_columns([*together.values(), *helping], known), strict=False))


def require_named_columns(opened: Sequence[File], shared: Reading) -> None:
    """A mistyped column would otherwise be an option that does nothing."""
    checks = [(shared.column_names, opened), *((file.own_columns, [file]) for file in opened)]
    if shared.labels and all(file.table for file in opened):
        checks.append(({shared.labels}, opened))
    for names, among in checks:
        known = [name for file in among if file.table for name in file.table.names]
        if unknown := sorted(names - set(known)):
            hint = suggest(unknown[0], known) if known else "Only tables have named columns."
            raise InputError(f"There is no column {unknown[0]!r} in {' or '.join(f.url for f in among)}. {hint}")
