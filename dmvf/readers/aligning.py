"""Give views the same rows, and new data a model's columns, by ID."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError
from dmvf.kernels.blocks import slices, to_dense
from dmvf.readers.identifiers import first_repeat, stage_ids, store_column, typed
from dmvf.readers.views import Entries, View
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids
from dmvf.storage.matrices import STREAM_BYTES, Matrix
from dmvf.storage.pairing import first_difference

UNMATCHED = ("error", "drop", "keep")
# DuckDB handles 2,048 cells at a time, so a long row is sorted in pieces.
_VALUES_PER_PIECE = 512
_MEND = (
    "Correct the IDs, or choose unmatched= (--unmatched): drop leaves such samples out, and keep gives them empty rows."
)


def align_rows(work: Workspace, views: Sequence[View], may_lack: Sequence[bool], unmatched: str) -> list[View]:
    """Put every view in the order of the first that has IDs and that lists all its samples.

    `may_lack` tells the views in which an absent sample is simply a row of zeros.
    """
    named = [place for place, view in enumerate(views) if view.row_ids is not None]
    if not named:
        return _oriented(work, views)
    is_settled = all(_same(views[named[0]].row_ids, views[place].row_ids) for place in named[1:])
    if len(named) < len(views) and (not is_settled or all(views[place].is_log for place in named)):
        nameless = next(view for view in views if view.row_ids is None)
        raise InputError(
            f"{nameless.name} has no row IDs, so it cannot be matched with {views[named[-1]].name}. Give it IDs or, "
            "if the other's IDs are its row numbers, the first of them in count_from= (--count-from)."
        )
    if is_settled:
        return list(views)
    staged = [_stage_distinct(work, view.row_ids, view.name) for view in views]
    whole = [place for place in named if not may_lack[place]]
    samples = _choose_samples(work, staged, whole, unmatched)
    ids, aligned = store_column(work, samples, "id"), []
    for place, view in enumerate(views):
        if _same(view.row_ids, ids):
            aligned.append(replace(view, row_ids=ids))
            continue
        if found := _count_absent(work, staged[place], samples):
            other = next(views[p].name for p in whole if _count_absent(work, staged[place], staged[p]))
            _report(f"{view.name} has {found}, which {other} lacks.", unmatched)
        if place in whole and (found := _count_absent(work, samples, staged[place])):
            _report(f"{view.name} lacks {found}.", unmatched)
        aligned.append(_move_rows(work, view, _moves(work, staged[place], samples), ids))
    return aligned


def align_graph(work: Workspace, graph: View, items: Ids | None, unmatched: str, undirected: bool) -> View:
    """Give both axes the items' order. Columns without IDs are in the order of the rows."""
    if graph.row_ids is not None and items is None and graph.is_log:
        raise InputError(
            f"{graph.name} names items that have no IDs. Give them IDs or, if the graph's IDs are row numbers, "
            "the first of them in count_from= (--count-from)."
        )
    axes = graph.row_ids, graph.row_ids if graph.column_ids is None else graph.column_ids
    if graph.row_ids is not None and items is not None and not all(_same(ids, items) for ids in axes):
        target, moves = stage_ids(work, items), []
        for ids in axes:
            staged = _stage_distinct(work, ids, graph.name)
            if found := _count_absent(work, staged, target):
                _report(f"{graph.name} has {found}, which the items lack.", unmatched)
            moves.append(_moves(work, staged, target))
        query = _moved(_moved(graph.entries(work).query, moves[0], "i"), moves[1], "j")
        graph = View(graph.name, Entries(query, (len(items), len(items))), items, items)
    if not undirected:
        return graph
    edges = graph.entries(work)
    both = f"FROM ({edges.query}) UNION ALL SELECT j, i, value FROM ({edges.query})"
    query = f"SELECT i, j, max(value) AS value FROM ({both}) GROUP BY i, j"
    return replace(graph, values=Entries(query, edges.shape))


def align_columns(work: Workspace, view: View, features: Ids) -> View:
    """Only a log may have other columns than the fit: nothing says that it should list them all."""
    if view.column_ids is None or _same(view.column_ids, features):
        return view
    staged, target = _stage_distinct(work, view.column_ids, view.name), stage_ids(work, features)
    unknown, absent = _count_absent(work, staged, target), _count_absent(work, target, staged)
    if not view.is_log and (unknown or absent):
        problem = (
            f"has the columns of {unknown}, which the fit had not" if unknown else f"lacks the columns of {absent}"
        )
        raise InputError(f"{view.name} {problem}. Give it the fit's columns, as `dmvf convert --like MODEL` does.")
    if unknown:
        warnings.warn(f"{view.name} has columns that are new to the model, and left out: {unknown}.", stacklevel=2)
    moves, values = _moves(work, staged, target), view.values
    if isinstance(values, Matrix) and not values.is_sparse:
        order = np.concatenate([batch[0] for batch in work.stream(f"SELECT old FROM {moves} ORDER BY new")])
        values = work.store((to_dense(block)[:, order] for block in values.stream()), view.name)
    else:
        values = Entries(_moved(view.entries(work).query, moves, "j"), (values.shape[0], len(features)))
    return replace(view, values=values, column_ids=features)


def _oriented(work: Workspace, views: Sequence[View]) -> list[View]:
    """Without IDs, views are paired by position. Their samples are in columns if only those agree."""
    heights, widths = ({view.values.shape[axis] for view in views} for axis in (0, 1))
    if len(heights) == 1 or len(widths) > 1 or any(view.column_ids is not None for view in views):
        return list(views)
    warnings.warn(f"The views agree only in their {min(widths):,} columns, so those are the samples.", stacklevel=2)
    return [view.transposed(work) for view in views]


def _same(left: Ids | None, right: Ids | None) -> bool:
    return left is not None and right is not None and len(left) == len(right) and not first_difference(left, right)


def _stage_distinct(work: Workspace, ids: Ids | None, name: str) -> str:
    assert ids is not None
    relation = stage_ids(work, ids)
    if repeat := first_repeat(work, relation):
        raise InputError(f"{name} has the ID {repeat[0]!r} twice, at {repeat[1]} and {repeat[2]}. Make IDs distinct.")
    return relation


def _choose_samples(work: Workspace, staged: Sequence[str], whole: Sequence[int], unmatched: str) -> str:
    """Return the relation of the samples' IDs and places."""
    if whole and unmatched == "error":
        return staged[whole[0]]
    if whole and unmatched == "drop":
        shared = "".join(f" SEMI JOIN {staged[place]} USING (id)" for place in whole[1:])
        chosen, order = f"(FROM {staged[whole[0]]}{shared})", "n"
        if not work.first(f"FROM {chosen}"):
            raise InputError("No ID is in every view. Check that they name the samples alike.")
    else:
        ranked = [*whole, *(place for place in range(len(staged)) if place not in whole)]
        listed = " UNION ALL ".join(
            f"SELECT id, ({rank}::BIGINT << 40) + n AS n FROM {staged[p]}" for rank, p in enumerate(ranked)
        )
        chosen = work.table(f"SELECT id, min(n) AS n FROM ({listed}) GROUP BY id")
        order = "n" if whole else typed(work, chosen, "id")
    return work.table(f"SELECT id, row_number() OVER (ORDER BY {order}) - 1 AS n FROM {chosen}")


def _count_absent(work: Workspace, ids: str, among: str) -> str | None:
    count, first = work.first(f"SELECT count(*), arg_min(id, n) FROM {ids} a ANTI JOIN {among} b USING (id)")
    return None if not count else f"the ID {first!r}" + (f" and {count - 1:,} more" if count > 1 else "")


def _report(problem: str, unmatched: str) -> None:
    if unmatched == "error":
        raise InputError(f"{problem} {_MEND}")
    warnings.warn(problem, stacklevel=2)


def _moves(work: Workspace, source: str, target: str) -> str:
    return work.table(f"SELECT a.n::INTEGER AS old, b.n::INTEGER AS new FROM {source} a JOIN {target} b USING (id)")


def _moved(query: str, moves: str, axis: str) -> str:
    return f"SELECT e.* REPLACE (m.new AS {axis}) FROM ({query}) e JOIN {moves} m ON e.{axis} = m.old"


def _move_rows(work: Workspace, view: View, moves: str, ids: Ids) -> View:
    values, shape = view.values, (len(ids), view.values.shape[1])
    if isinstance(values, Matrix) and not values.is_sparse:
        values = work.store(_moved_dense_blocks(work, values, moves, len(ids)), view.name)
    else:
        values = Entries(_moved(view.entries(work).query, moves, "i"), shape)
    return replace(view, values=values, row_ids=ids)


def _moved_dense_blocks(work: Workspace, matrix: Matrix, moves: str, n_rows: int) -> Iterator[np.ndarray]:
    """Sort the rows as bytes. A sample that the matrix lacks gets a row of NaN."""
    width, lacks_some = matrix.shape[1], work.first(f"SELECT count(*) FROM {moves}")[0] < n_rows
    dtype = np.dtype(np.float64) if lacks_some and matrix.dtype.kind != "f" else matrix.dtype
    n_pieces = -(-width // _VALUES_PER_PIECE)
    length = -(-width // n_pieces)

    def pieces() -> Iterator[pa.Table]:
        top = 0
        for block in matrix.stream():
            padded = np.pad(to_dense(block).astype(dtype), [(0, 0), (0, n_pieces * length - width)])
            i, j = np.divmod(np.arange(len(block) * n_pieces), n_pieces)
            buffers = [None, pa.py_buffer(np.ascontiguousarray(padded))]
            value = pa.FixedSizeBinaryArray.from_buffers(pa.binary(length * dtype.itemsize), len(i), buffers)
            yield pa.table({"i": top + i, "j": j, "value": value})
            top += len(block)

    query = f"SELECT i, value FROM ({_moved(f'FROM {work.stage(pieces())}', moves, 'i')}) ORDER BY i, j"
    height = max(STREAM_BYTES // (2 * n_pieces * (length * dtype.itemsize + 40)), 1)
    top, batches = 0, work.stream(query, height * n_pieces)
    for places, cells in batches:
        rows = np.frombuffer(b"".join(cells), dtype).reshape(-1, n_pieces * length)[:, :width]
        yield from _spread(rows, places[::n_pieces], top, int(places[-1]) + 1, height)
        top = int(places[-1]) + 1
    yield from _spread(np.zeros((0, width), dtype), np.zeros(0, int), top, n_rows, height)


def _spread(rows: np.ndarray, places: np.ndarray, top: int, bottom: int, height: int) -> Iterator[np.ndarray]:
    if len(rows) == bottom - top:
        yield rows
        return
    for band in slices(bottom - top, height):
        block = np.full((band.stop - band.start, rows.shape[1]), np.nan, rows.dtype)
        here = slice(*np.searchsorted(places, [top + band.start, top + band.stop]))
        block[places[here] - top - band.start] = rows[here]
        yield block
