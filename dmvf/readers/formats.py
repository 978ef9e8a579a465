"""Hand each of a user's files to the reader of its format."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmvf.errors import InputError, MissingPathError, suggest
from dmvf.kernels.blocks import slices
from dmvf.readers.containers import find_object_reader, find_reader
from dmvf.readers.logs import read_log
from dmvf.readers.options import Reading
from dmvf.readers.roles import LogRoles, Vocabulary, find_roles
from dmvf.readers.tables import Table
from dmvf.readers.views import View
from dmvf.readers.wide import read_wide
from dmvf.readers.workspace import Workspace
from dmvf.storage import files

# A path, or a mapping of "path" and the options for that file alone.
Source = files.Location | Mapping[str, Any]


class File:
    """A file that is known to exist. Of a table, the first rows have been read."""

    def __init__(self, source: Source, shared: Reading, vocabularies: Sequence[Vocabulary | None] = ()) -> None:
        own = dict(source) if isinstance(source, Mapping) else {"path": source}
        self._read, self.table = find_object_reader(own.get("path")), None
        if self._read is not None:
            self._source = own.pop("path")
            self.url = f"the {type(self._source).__name__}"
            self.reading, self.own_columns = shared.but(own), Reading.of(own).column_names
            return
        if not isinstance(own.get("path"), str | os.PathLike):
            raise InputError(f'{source!r} is not a file. Give a path, or a dict with "path" and options.')
        self._source = self.url = url = files.locate(own.pop("path"))
        self.reading, self.own_columns = shared.but(own), Reading.of(own).column_names
        if not files.exists(url):
            raise MissingPathError(f"{url} does not exist. Check the path.")
        self._read, self.table = find_reader(url), None
        if self._read is None:
            named = {*self.reading.column_names, self.reading.labels}
            self.table = Table(url, self.reading, lambda n: n in named or any(v and v.uses(n) for v in vocabularies))

    def read(self, work: Workspace, vocabulary: Vocabulary | None, expects_log: bool) -> tuple[list[View], Any]:
        """Return the file's views, and its labels or None."""
        labels: Any
        if self.table is None:
            assert self._read is not None
            views, labels = self._read(work, self._source, self.reading)
        else:
            roles = find_roles(self.table, vocabulary, expects_log)
            if isinstance(roles, LogRoles):
                return [read_log(work, self.table, roles)], None
            if self.reading.samples == "columns":
                view = read_wide(work, self.table, roles, None)[0].transposed(work)
                return [self._numbered(work, view)], None
            view, labels = read_wide(work, self.table, roles, vocabulary)
            views = [view]
        if labels is not None and len(labels) not in views[0].values.shape:
            raise InputError(f"{self.url} has {len(labels)} labels, but not as many samples. Name other labels=.")
        return [self._numbered(work, view) for view in views], labels

    def _numbered(self, work: Workspace, view: View) -> View:
        if view.row_ids is not None or (first := self.reading.count_from) is None:
            return view
        numbers = (first + np.arange(rows.start, rows.stop) for rows in slices(view.values.shape[0], 1 << 20))
        return replace(view, row_ids=work.store_ids(numbers))


def require_named_columns(opened: Sequence[File], shared: Reading) -> None:
    """A mistyped column would otherwise be an option that does nothing."""
    checks = [(shared.column_names, opened), *((file.own_columns, [file]) for file in opened)]
    if shared.labels and all(file.table for file in opened):
        checks.append(({shared.labels}, opened))
    for names, among in checks:
        known = [name for file in among if file.table for name in file.table.names]
        if unknown := sorted(names - set(known)):
            hint = suggest(unknown[0], known) if known else "Only CSV and Parquet files have named columns."
            raise InputError(f"There is no column {unknown[0]!r} in {' or '.join(f.url for f in among)}. {hint}")
