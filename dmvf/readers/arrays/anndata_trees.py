"""AnnData and MuData, in files or as objects: the chosen matrices, each under its own names, and a column of labels.

anndata decodes the elements one by one. Its readers of whole files would load `uns`, `layers` and `obsm`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmvf.errors import InputError, suggest
from dmvf.readers.arrays.anndata_elements import column_of, columns_of, index_of, member, members_of, view_of
from dmvf.readers.arrays.nodes import Node
from dmvf.readers.arrays.selecting import as_labels, with_names
from dmvf.readers.reading import Reading
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage.annotated import are_default_names, is_annotated
from dmvf.storage.ids import Ids
from dmvf.storage.pairing import match_ids, same_ids

# The tables that name the rows and the columns of the matrices in each slot. Version 0.6 kept its graphs in uns.
_AXES = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "raw": ("obs", "raw/var"),
    "obsm": ("obs", None),
    "obsp": ("obs", "obs"),
    "uns/neighbors": ("obs", "obs"),
    "varm": ("var", None),
    "varp": ("var", "var"),
    "raw/varm": ("raw/var", None),
}


def holds_annotated(node: Any) -> bool:
    if not isinstance(node, Node):
        return is_annotated(node)
    if node.attribute("encoding-type") in ("anndata", "MuData"):
        return True
    obs = node.get("obs")
    if obs is not None and obs.is_array:  # before version 0.7
        return bool(obs.raw.dtype.names) and node.get("var") is not None
    return obs is not None and obs.attribute("_index") is not None


def read_object(work: Workspace, data: Any, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    return read_annotated(work, f"the {type(data).__name__}", data, reading)


def read_annotated(work: Workspace, source: str, root: Any, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    """`root` is an object or a group. The paths in `reading.views` may also lead to AnnData deeper in it."""
    tree, flip = _Tree(work, source, root), reading.samples == "columns"
    places = [place for path in reading.views or [""] for place in tree.find(path)]
    if not places:
        raise InputError(f"{source} has no modalities. Save it with at least one.")
    views = [tree.view(place, flip) for place in places]
    labels = tree.labels(reading.labels, places[0], views[0], flip) if reading.labels else None
    return _without_default_names(views), labels


@dataclass(frozen=True)
class _Place:
    owner: str  # the path of the AnnData or MuData, with a slash at its end unless it is the root
    path: str  # from there on


class _Tree:
    def __init__(self, work: Workspace, source: str, root: Any) -> None:
        self._work, self._source, self._root = work, source, root
        self._indexes: dict[str, Ids] = {}

    def find(self, path: str) -> list[_Place]:
        """An AnnData stands for its X, and a MuData for each modality's."""
        keys = [key for key in path.replace("raw.X", "raw/X").split("/") if key]
        if keys and keys[0] in self._modalities(""):
            keys.insert(0, "mod")
        depths = (n for n in range(len(keys), 0, -1) if keys[n - 1] != "uns" and holds_annotated(self._get(*keys[:n])))
        depth = next(depths, 0)
        owner, rest = "".join(f"{key}/" for key in keys[:depth]), "/".join(keys[depth:])
        if not rest and self._get(f"{owner}mod") is not None:
            return [place for name in self._modalities(owner) for place in self.find(f"{owner}mod/{name}")]
        return [_Place(owner, {"": "X", "raw": "raw/X"}.get(rest, rest))]

    def view(self, place: _Place, flip: bool) -> View:
        path = place.owner + place.path
        if (element := self._get(path)) is None:
            raise InputError(
                f"{self._source} holds no {path!r}. Name the views= (--variables). {suggest(path, self._matrices(''))}"
            )
        view = view_of(self._work, f"{path} in {self._source}", element, flip)
        slots = [slot for slot in _AXES if f"{place.path}/".startswith(f"{slot}/")]
        if not slots or not holds_annotated(self._get(place.owner)):
            return view
        names = [self._index(place.owner + table) if table else None for table in _AXES[slots[-1]]]
        return with_names(view, *(names[::-1] if flip else names))

    def labels(self, name: str, first: _Place, view: View, flip: bool) -> np.ndarray:
        """Return a column in the order of the first view's rows. Its own table may have other rows."""
        axis = "var" if flip else "obs"
        tables = {f"mod/{key}/{axis}": f"{key}:" for key in self._modalities("")}
        known: dict[str, tuple[str, str]] = {}
        for table in filter(lambda path: self._get(path) is not None, [axis, first.owner + axis, *tables]):
            for column in columns_of(self._get(table)):
                for spelling in column, tables.get(table, "") + column, f"{table}/{column}":
                    known.setdefault(spelling, (table, column))
        if name not in known:
            if not isinstance(vector := self._get(name), Node) or not vector.is_array:
                choices = [spelling for spelling in known if "/" not in spelling]
                raise InputError(f"{self._source} has no column {name!r} in {axis}. {suggest(name, choices)}")
            return as_labels(vector.array()[:], vector.name, view)
        table, column = known[name]
        old_categories = (
            self._get(f"{table.removesuffix(axis)}uns/{column}_categories") if self._is_old(table) else None
        )
        values, own, where = (
            column_of(self._get(table), column, old_categories),
            self._index(table),
            f"{name} in {self._source}",
        )
        if view.row_ids is not None and not same_ids(own, view.row_ids):
            values = values.array.take(match_ids(own, view.row_ids[:]), allow_fill=True)
        if (missing := np.flatnonzero(values.isna())).size and values.dtype.kind != "f":  # NaN is no class anywhere.
            raise InputError(
                f"{where} has no label for {len(missing):,} samples, such as row {missing[0]}. "
                "Give them labels, leave those samples out, or read the file without labels= (--label-name)."
            )
        return as_labels(np.asarray(values), where, view)

    def _is_old(self, table: str) -> bool:
        return isinstance(node := self._get(table), Node) and node.is_array

    def _get(self, *paths: str) -> Any:
        element, keys = self._root, [key for path in paths for key in path.split("/") if key]
        for place, key in enumerate(keys):
            is_raw = key == "raw" and isinstance(element, Node) and place + 1 < len(keys)
            if is_raw and (old := element.get(f"raw.{keys[place + 1]}")) is not None:  # before version 0.7
                element = {keys[place + 1]: old}
            elif (element := member(element, key)) is None:
                break
        return element

    def _modalities(self, owner: str) -> list[str]:
        group = self._get(f"{owner}mod")
        listed_order = group.names("mod-order") if isinstance(group, Node) else []
        names = members_of(group)
        return listed_order if set(names) <= set(listed_order) else names

    def _index(self, table: str) -> Ids:
        if table not in self._indexes:
            if (element := self._get(table)) is None:
                raise InputError(f"{self._source} lacks {table!r}, so it is not whole. Copy or save it again.")
            self._indexes[table] = index_of(self._work, element)
        return self._indexes[table]

    def _matrices(self, owner: str) -> Iterator[str]:
        yield from (owner + path for path in ("X", "raw/X") if self._get(owner + path) is not None)
        for slot in "layers", "obsm", "obsp":
            yield from (f"{owner}{slot}/{key}" for key in members_of(self._get(owner + slot)))
        for name in self._modalities(owner):
            yield from self._matrices(f"{owner}mod/{name}/")


def _without_default_names(views: Sequence[View]) -> list[View]:
    """Row numbers stay IDs only where they tell which cells of two modalities are the same."""
    named = [view.row_ids for view in views if view.row_ids is not None]
    only_count = all(len(ids) == len(named[0]) and are_default_names(ids) for ids in named)
    cleared = []
    for view in views:
        is_graph = view.column_ids is view.row_ids
        if view.column_ids is not None and (only_count if is_graph else are_default_names(view.column_ids)):
            view = replace(view, column_ids=None)
        cleared.append(replace(view, row_ids=None, has_default_index=bool(named)) if only_count else view)
    return cleared
