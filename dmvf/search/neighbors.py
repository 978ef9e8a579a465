"""The cosine neighbour graph: find each row's nearest rows, then join them in both directions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dmvf.base.parameters import require_choice, require_dtype, require_integer
from dmvf.engine.arguments import choose_dtype, is_lazy, name_views
from dmvf.engine.engine import Engine
from dmvf.engine.gathering import gather
from dmvf.engine.passes import Needs
from dmvf.engine.shuffle import BUFFER_BYTES, Inbox, Message, Shuffle
from dmvf.engine.views import Views
from dmvf.errors import InputError
from dmvf.kernels.blocks import Arrays, Csr, offsets_of, slices
from dmvf.kernels.values.grouping import by_group
from dmvf.preprocess.survey import survey
from dmvf.preprocess.tfidf import learn_idf, weigh
from dmvf.search import approximate, exact
from dmvf.search.scores import TILE_BYTES
from dmvf.search.top_k import TopK
from dmvf.storage.files import Location
from dmvf.storage.ids import row_ids_of
from dmvf.storage.matrices import MAX_COLUMNS, Matrix

METHODS = ("auto", "exact", "approximate")
MAX_NEIGHBORS = 1000
# The exact search compares every pair of rows. Up to the first size, that costs less than a few iterations of LCE.
AUTO_EXACT_ROWS, MAX_EXACT_ROWS = 8192, 250_000
SEARCH_ALONE = Needs(rank=1000, passes="1")
_GROUP_EDGES = 1 << 18
_EDGE_BYTES = 24


def neighbor_graph(
    content: Any,
    n_neighbors: int = 1,
    *,
    weighted: bool = False,
    method: str = "auto",
    preprocess: str | None = "auto",
    dtype: Any = None,
    max_memory: str | int | None = None,
    n_jobs: int | None = None,
    work_dir: Location | None = None,
) -> Any:
    """Join each item to its `n_neighbors` nearest by cosine, in both directions and never to itself.

    Only items with a positive cosine are joined, so an empty item has no edges. Ties go to the lower row.

    Parameters
    ----------
    content : (items, features), or a list or dict of such matrices
    weighted : bool
        Give an edge its cosine, not 1.
    method : "auto", "exact" or "approximate"
        "auto" is exact up to 8,192 items. "exact" compares all pairs, and is limited to 250,000.
    preprocess : "auto" or None
        "auto" weighs counts as `LCE` does. None compares the rows as given, and allows negative values.
    dtype, max_memory, n_jobs, work_dir
        As for `LCE`.

    Returns
    -------
    A SciPy `csr_array` if the content is in memory. Otherwise a lazy matrix in `work_dir`, which lasts as long as
    the object does; `dmvf.write_matrix` keeps it.
    """
    require_integer("n_neighbors", n_neighbors, 1, MAX_NEIGHBORS)
    require_choice("method", method, METHODS)
    require_choice("preprocess", preprocess, ["auto", None])
    require_dtype(dtype)
    with Engine(max_memory, n_jobs, work_dir) as engine:
        matrices = engine.open(name_views(content, "content"))
        if method == "exact" and len(matrices[0]) > MAX_EXACT_ROWS:
            raise InputError(
                f"The exact search compares all pairs of items, so it is limited to {MAX_EXACT_ROWS:,}; there are "
                f'{len(matrices[0]):,}. Use method="approximate".'
            )
        dtype = choose_dtype(dtype, matrices)
        engine.make_plan(matrices, dtype, with_search(SEARCH_ALONE, matrices, n_neighbors))
        views = Views(engine.prepare(matrices, repeated=True), dtype)
        n_counted = 0 if preprocess is None else len(matrices)
        summaries = survey(engine, views, non_negative=preprocess is not None, with_digest=False, n_counted=n_counted)
        views = weigh(views, learn_idf(summaries.views, views))
        graph = build_graph(engine, views, n_neighbors, approximate.THOROUGH, method, weighted)
    if not is_lazy(matrices):
        return graph[:]
    ids = row_ids_of(matrices)
    return graph.with_ids(ids, ids)


def with_search(needs: Needs, content: Sequence[Matrix], n_neighbors: int) -> Needs:
    """Add the needs of `build_graph`, which ends before the job's other passes begin."""
    n_rows = len(content[0])
    if n_rows > MAX_COLUMNS:
        raise InputError(f"A graph is limited to {MAX_COLUMNS:,} items; there are {n_rows:,}. Set graph_weight=0.")
    n_edges = n_rows * min(n_neighbors, n_rows)
    n_values = sum(matrix.n_values for matrix in content) + 3 * n_edges
    # A part, its postings or lists, and the messages that wait to be written.
    part = 24 * min(n_values, approximate.PART_VALUES) + min(16 * n_values, 2 * BUFFER_BYTES)
    search = part + min(TILE_BYTES, 24 * n_rows**2) + 32 * sum(matrix.shape[1] for matrix in content)
    searching = Needs(
        row_bytes=64 * n_neighbors + 64,
        task_bytes=search,
        shuffle_bytes=approximate.scratch_bytes(8 * n_values),
        weighted=True,
    )
    graph_bytes = 2 * _EDGE_BYTES * n_edges // n_rows + 12
    return replace(needs | searching, sample_bytes=needs.sample_bytes + graph_bytes)


def build_graph(
    engine: Engine,
    views: Views,
    n_neighbors: int,
    effort: approximate.Effort = approximate.QUICK,
    method: str = "auto",
    weighted: bool = False,
) -> Matrix:
    """Return the graph, in the driver's memory or on its scratch storage."""
    n_rows, n_neighbors = views.n_rows, min(n_neighbors, max(views.n_rows - 1, 1))
    group_rows = _GROUP_EDGES // n_neighbors
    groups, report = slices(n_rows, group_rows), partial(_report, group_rows)

    def build() -> Matrix:
        found, edges = (Shuffle(engine, len(groups), 2 * _EDGE_BYTES * n_rows * n_neighbors) for _ in range(2))
        if method == "exact" or (method == "auto" and n_rows <= AUTO_EXACT_ROWS):
            for lists in exact.find_neighbours(engine, views, n_neighbors):
                found.send_for_each(report, [lists])
        else:
            approximate.find_neighbours(engine, views, n_neighbors, effort, report, found)
        edges.send_for_each(partial(_send_both_ways, group_rows), found.inboxes)
        del found
        inboxes = {inbox.group: inbox for inbox in edges.inboxes}
        parts = (_graph_rows(inboxes.get(group), rows, views, weighted) for group, rows in enumerate(groups))
        return gather(engine, parts, "the neighbour graph", engine.plan.results_in_memory)

    return engine.attempt(build)


def _report(group_rows: int, lists: Arrays) -> Iterator[Message]:
    rows, scores, nearest = lists
    for group, places in by_group(rows // group_rows):
        yield group, (rows[places], scores[places], nearest[places])


def _send_both_ways(group_rows: int, found: Inbox) -> Iterator[Message]:
    rows, scores, nearest = found.read()
    first = found.group * group_rows
    best = TopK(int(rows.max()) + 1 - first, scores.shape[1], scores.dtype)
    best.merge(rows - first, scores, nearest)
    places = np.nonzero(best.scores > 0)
    ends, cosines = (first + places[0], best.indices[places]), best.scores[places]
    for sources, targets in ends, ends[::-1]:
        for group, chosen in by_group(sources // group_rows):
            yield group, (sources[chosen] << 32 | targets[chosen], cosines[chosen])


def _graph_rows(edges: Inbox | None, rows: slice, views: Views, weighted: bool) -> Csr:
    pairs, cosines = (np.zeros(0, np.int64), np.zeros(0)) if edges is None else edges.read()
    pairs, places = np.unique(pairs, return_inverse=True)
    # An edge found from both ends may have two roundings of its cosine.
    weights = np.full(len(pairs), 0 if weighted else 1, views.dtype)
    np.maximum.at(weights, places, np.minimum(cosines, 1).astype(views.dtype))
    lengths = np.bincount((pairs >> 32) - rows.start, minlength=rows.stop - rows.start)
    return Csr(weights, pairs.astype(np.int32), offsets_of(lengths), views.n_rows)
