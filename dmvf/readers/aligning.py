"""Give views the same rows, and new data a model's columns, by ID."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.kernels.blocks import to_dense
from dmvf.readers.identifiers import first_repeat, number_ids, stage_ids, store_column, typed
from dmvf.readers.moving import find_moves, move_rows, moved
from dmvf.readers.views import Entries, View
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids, row_ids_of
from dmvf.storage.matrices import Matrix
from dmvf.storage.pairing import match_ids, require_same_ids, same_ids

UNMATCHED = ("error", "drop", "keep")
_MEND = (
    "Correct the IDs, or choose unmatched= (--unmatched): drop leaves such samples out, and keep marks them as missing."
)


def align_rows(work: Workspace, views: Sequence[View], is_first_group: Sequence[bool], unmatched: str) -> list[View]:
    """Put every view in the order of the first that has IDs and that lists all its samples.

    A sample that a view lacks is missing there. Only in counted events, and in the sparse views after the first
    group, which are interactions, does it simply have none.
    """
    views = _without_padding(work, views)
    named = [place for place, view in enumerate(views) if view.row_ids is not None]
    is_settled = all(same_ids(views[named[0]].row_ids, views[place].row_ids) for place in named[1:])
    if named and len(named) < len(views) and (not is_settled or all(views[place].is_log for place in named)):
        raise _cannot_match(next(view for view in views if view.row_ids is None), views[named[-1]])
    if is_settled:
        _require_same_order(views)
        return list(views)
    staged = [stage_distinct(work, view.row_ids, view.name) for view in views]
    _require_shared_ids(work, views, staged)
    is_events = [not first and view.values.is_sparse for view, first in zip(views, is_first_group, strict=True)]
    whole = [place for place in named if not (views[place].is_log or is_events[place])]
    samples = _choose_samples(work, staged, whole, unmatched)
    ids, aligned = store_column(work, samples, "id"), []
    for place, view in enumerate(views):
        if same_ids(view.row_ids, ids):
            aligned.append(replace(view, row_ids=ids))
            continue
        if found := _count_absent(work, staged[place], samples):
            other = next(views[p].name for p in whole if _count_absent(work, staged[place], staged[p]))
            _report(f"{view.name} has {found}, which {other} lacks.", unmatched)
        if place in whole and (found := _count_absent(work, samples, staged[place])):
            _report(f"{view.name} lacks {found}.", unmatched)
        noted = view.reading or {}
        counts_events = is_events[place] or ("column_id" in noted and (noted.get("count") or "value" not in noted))
        aligned.append(move_rows(work, view, find_moves(work, staged[place], samples), ids, not counts_events))
    return aligned


def align_labels(labels: Any, before: View, after: View) -> Any:
    """A lone file's labels are in the order of its first view, which aligning may have changed."""
    if before.row_ids is None or after.row_ids is None or same_ids(before.row_ids, after.row_ids):
        return labels
    if ((places := match_ids(before.row_ids, after.row_ids[:])) < 0).any():
        raise InputError(f"The samples that {before.name} lacks have no labels. Say unmatched='drop', or labels=False.")
    return labels[:][places]


def align_graph(work: Workspace, graph: View, views: Sequence[View], unmatched: str, undirected: bool) -> View:
    """Give both axes the items' order. Columns without IDs are in the order of the rows."""
    items = row_ids_of(views)
    if graph.is_log and items is None:
        raise _cannot_match(views[0], graph)
    if graph.row_ids is None and all(view.is_log for view in views):
        raise _cannot_match(graph, views[0])
    axes = graph.row_ids, graph.row_ids if graph.column_ids is None else graph.column_ids
    if graph.row_ids is not None and items is not None and not all(same_ids(ids, items) for ids in axes):
        target, moves = stage_ids(work, items), []
        for ids in axes:
            staged = stage_distinct(work, ids, graph.name)
            if not _share_ids(work, staged, target):
                raise no_match(graph.name, ids, "the items", items)
            if found := _count_absent(work, staged, target):
                _report(f"{graph.name} has {found}, which the items lack.", unmatched)
            moves.append(find_moves(work, staged, target))
        query = moved(moved(graph.entries(work).query, moves[0], "i"), moves[1], "j")
        graph = View(graph.name, Entries(query, (len(items), len(items))), items, items)
    if not undirected:
        return graph
    edges = graph.entries(work)
    both = f"FROM ({edges.query}) UNION ALL SELECT j, i, value FROM ({edges.query})"
    query = f"SELECT i, j, max(value) AS value FROM ({both}) GROUP BY i, j"
    return replace(graph, values=Entries(query, edges.shape))


def align_columns(work: Workspace, view: View, features: Ids) -> View:
    """Only a log may have other columns than the fit: nothing says that it should list them all."""
    if view.column_ids is None or same_ids(view.column_ids, features):
        return view
    staged, target = stage_distinct(work, view.column_ids, view.name), stage_ids(work, features)
    unknown, absent = _count_absent(work, staged, target), _count_absent(work, target, staged)
    if not (view.is_log or view.omits_columns) and (unknown or absent):
        problem = (
            f"has the columns of {unknown}, which the fit had not" if unknown else f"lacks the columns of {absent}"
        )
        raise InputError(f"{view.name} {problem}. Give it the fit's columns, as `dmvf convert --like MODEL` does.")
    if not _share_ids(work, staged, target):
        raise no_match(f"the columns of {view.name}", view.column_ids, "the model's", features)
    if unknown:
        warnings.warn(f"{view.name} has columns that are new to the model, and left out: {unknown}.", stacklevel=2)
    moves, values = find_moves(work, staged, target), view.values
    if isinstance(values, Matrix) and not values.is_sparse:
        order = np.concatenate([batch[0] for batch in work.stream(f"SELECT old FROM {moves} ORDER BY new")])
        values = work.store((to_dense(block)[:, order] for block in values.stream()), view.name)
    else:
        values = Entries(moved(view.entries(work).query, moves, "j"), (values.shape[0], len(features)))
    return replace(view, values=values, column_ids=features)


def no_match(name: str, ids: Any, other: str, other_ids: Any) -> InputError:
    examples = [repr(str(np.asarray(some[:1])[0])) for some in (ids, other_ids)]
    return InputError(
        f"No ID in {name} matches one in {other}: they look like {examples[0]} and {examples[1]}. Spell them alike, "
        "or name the right column in row_id= (--row-id)."
    )


def _cannot_match(nameless: View, named: View) -> InputError:
    return InputError(
        f"{nameless.name} has no row IDs, so it cannot be matched with {named.name}. Give it IDs or, "
        "if the other's IDs are its row numbers, the first of them in count_from= (--count-from)."
    )


def _without_padding(work: Workspace, views: Sequence[View]) -> list[View]:
    """An empty row is a sample if another view has values there, and padding if the views agree only without it."""
    padded = {place: view.empty_rows for place, view in enumerate(views) if view.empty_rows is not None}
    if not padded:
        return list(views)
    heights = [view.values.shape[0] for view in views]
    everywhere = functools.reduce(np.intersect1d, [rows.places for rows in padded.values()])
    if len(set(heights)) == 1 and (len(padded) < len(views) or not len(everywhere)):
        return list(views)
    bare = [height - (len(padded[place].places) if place in padded else 0) for place, height in enumerate(heights)]
    is_below = all(rows.places[0] == bare[place] > 0 and not rows.has_gaps for place, rows in padded.items())
    if not is_below and not (len(set(bare)) == 1 and len(padded) < len(views)):
        place, rows = next(iter(padded.items()))
        raise rows.doubt(views[place].name)
    for place, rows in padded.items():
        warnings.warn(f"{views[place].name}: {len(rows.places):,} empty rows are left out.", stacklevel=2)
    return [
        view.without_rows(work, padded[place].places) if place in padded else view for place, view in enumerate(views)
    ]


def _require_same_order(views: Sequence[View]) -> None:
    """Without IDs, views are paired by position."""
    doubts = [view.order_doubt for view in views if view.row_ids is None and view.order_doubt]
    if doubts and any(view.order_doubt != doubts[0] for view in views):
        raise InputError(f"{doubts[0]} or, to pair the rows by position, say count_from=0 (--count-from 0).")
    shapes = {view.name: view.values.shape for view in views}
    heights, widths = ({shape[axis] for shape in shapes.values()} for axis in (0, 1))
    if len(heights) > 1 and len(widths) == 1:
        found = " and ".join(f"{name} has {shape[0]:,}" for name, shape in shapes.items())
        raise InputError(
            f"The views differ in their rows: {found}. Give each a row for every sample or, if their "
            f"{min(widths):,} columns are the samples, say samples='columns' (--samples columns)."
        )
    if len(heights) == 1 and any(view.has_default_index for view in views):
        require_same_ids(views, "To match the index by row number, say count_from=0 (--count-from 0); or ignore= it.")


def _require_shared_ids(work: Workspace, views: Sequence[View], staged: Sequence[str]) -> None:
    """Each view must be linked to the first, if only through others."""
    linked, apart = [0], list(range(1, len(views)))
    for place in linked:
        linked += [other for other in apart if _share_ids(work, staged[place], staged[other])]
        apart = [other for other in apart if other not in linked]
    if apart:
        raise no_match(views[apart[0]].name, views[apart[0]].row_ids, views[0].name, views[0].row_ids)


def _share_ids(work: Workspace, left: str, right: str) -> bool:
    # A few IDs nearly always tell, and make a far smaller join.
    return any(work.first(f"FROM {right} SEMI JOIN {ids} USING (id)") for ids in (f"(FROM {left} LIMIT 1000)", left))


def stage_distinct(work: Workspace, ids: Ids | None, name: str) -> str:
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
    return number_ids(work, chosen, order)


def _count_absent(work: Workspace, ids: str, among: str) -> str | None:
    count, first = work.first(f"SELECT count(*), arg_min(id, n) FROM {ids} a ANTI JOIN {among} b USING (id)")
    return None if not count else f"the ID {first!r}" + (f" and {count - 1:,} more" if count > 1 else "")


def _report(problem: str, unmatched: str) -> None:
    if unmatched == "error":
        raise InputError(f"{problem} {_MEND}")
    warnings.warn(problem, stacklevel=2)
