"""Approximate nearest rows by cosine, in time linear in the rows.

K-means sorts the rows into cells, which are cut into parts of bounded size. Each part is searched in memory: sparse
rows through the heads of their features' postings, dense rows through a second, finer k-means. Nothing here depends
on the memory budget, the block size or the fit's seed, so the same data gives the same neighbours.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.passes import Pass, spec
from dmvf.engine.shuffle import Inbox, Message, Outbox, Shuffle, from_arrays, to_arrays
from dmvf.engine.views import Views
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.blocks import Arrays, Block, Csr, cast, count_in_rows, indices_in, stack, take
from dmvf.kernels.search.postings import search_postings
from dmvf.kernels.search.selection import keep_largest
from dmvf.kernels.values.grouping import by_group, sort_by_group
from dmvf.preprocess.joining import join_dense, join_sparse
from dmvf.search.scores import Candidates, Queries
from dmvf.search.spherical_kmeans import nearest_centres, place_centres
from dmvf.search.top_k import TopK

# Given rows' indices, and the scores and indices of their neighbours, makes the messages for the next step.
Report = Callable[[Arrays], Iterable[Message]]

PART_VALUES = 1 << 21
_MAX_CELLS, _MAX_CENTRE_VALUES = 512, 1 << 21
_DENSE_SHARE = 0.1
_LIST_ROWS = 192
# Cells are searched in rounds, so that scratch storage never holds a whole copy of large data.
_ROUND_BYTES, _ROUND_SHARE = 2 << 30, 0.25
_SHORTEST_ROW, _FEWEST_RUNS = 32, 32


@dataclass(frozen=True)
class Effort:
    overlap: int  # cells that each row is searched in
    postings: int  # postings read for a sparse row
    candidates: int  # rows that a sparse row is compared with in full, beyond twice its neighbours
    probes: int  # lists that a dense row is compared with
    cuts_rows: bool  # whether large sparse data is compared by each row's largest values alone


THOROUGH, QUICK = Effort(2, 1536, 24, 8, cuts_rows=False), Effort(1, 512, 8, 4, cuts_rows=True)


@dataclass(frozen=True)
class _Search:
    n_rows: int
    width: int
    is_sparse: bool
    row_length: int  # the most values that a sparse row keeps
    n_neighbors: int
    effort: Effort

    def join(self, blocks: Sequence[Block]) -> Block:
        rows = keep_largest(join_sparse(blocks), self.row_length) if self.is_sparse else join_dense(blocks)
        return cast(unit_rows(rows), np.float32)

    def sizes(self, rows: Block) -> np.ndarray:
        """Count what each row takes in a part, in sparse values of 8 bytes: its own, and its list of neighbours."""
        lengths = np.diff(rows.indptr) if isinstance(rows, Csr) else np.full(len(rows), rows.shape[1] // 2)
        return lengths + 3 * self.n_neighbors + 8


def find_neighbours(
    engine: Engine, views: Views, n_neighbors: int, effort: Effort, report: Report, found: Shuffle
) -> None:
    """Send `report`'s messages to `found`. A row is reported once for each cell that it is in."""
    n_rows, width, blocks = views.n_rows, sum(views.widths), _draw_sample(engine, views)
    row_values = sum(count_in_rows(block).mean() for block in blocks)
    is_sparse = row_values < _DENSE_SHARE * width
    row_bytes = 8 * (row_values + 1) if is_sparse else 4 * width
    is_cut = effort.cuts_rows and n_rows * row_bytes > _ROUND_BYTES
    row_length = max(_ROUND_BYTES // (8 * n_rows) - 2, _SHORTEST_ROW) if is_cut else width
    search = _Search(n_rows, width, is_sparse, row_length, n_neighbors, effort)

    sample = search.join(blocks)
    centres = _place_cells(search, sample)
    n_copies = 1 if centres is None else min(effort.overlap, len(centres.dense))
    n_bytes = n_copies * n_rows * sample.nbytes / len(sample)
    n_rounds = math.ceil(n_bytes / max(_ROUND_BYTES, _ROUND_SHARE * n_rows * row_bytes))
    del blocks, sample

    cells, n_cells = None, 1 if centres is None else len(centres.dense)
    for turn in range(n_rounds):
        # The first round notes each row's cells for the others.
        writes = (spec(n_copies, dtype=np.int16),) if turn == 0 and n_rounds > 1 else ()
        sent = Shuffle(engine, n_cells, n_bytes)
        inputs, shared = [views, cells, range(n_rows)], [search, centres, n_copies, range(turn, n_cells, n_rounds)]
        written = sent.send(Pass(_send_to_cells, writes=writes), inputs, shared)
        cells = written[0] if writes else cells
        # Too few cells to keep every thread busy are each searched by several.
        n_shares = max(engine.plan.n_slots // max(len(sent.inboxes), 1), 1)
        shares = [(cell, share) for cell in sent.inboxes for share in range(n_shares)]
        found.send_for_each(partial(_search_cell, search, report, n_shares), shares)
        del sent, shares


def scratch_bytes(n_bytes: int) -> int:
    """Return the most that is stored at one time, for data of this size."""
    return int(min(2 * n_bytes, max(_ROUND_BYTES, _ROUND_SHARE * n_bytes)))


def _draw_sample(engine: Engine, views: Views) -> list[Block]:
    """Return short runs of rows from all over the data. Single rows would take a pass over all of it to read."""
    n_rows, n_values = views.n_rows, max(sum(matrix.n_values for matrix in views.matrices), 1)
    n_runs = min(max(4 * n_values // PART_VALUES, _FEWEST_RUNS), _MAX_CELLS, n_rows)
    n_sample = min(max(n_rows // 8, 4096), 32 * _MAX_CELLS, 2 * PART_VALUES * n_rows // n_values, n_rows)
    read = partial(_read_runs, views, np.arange(n_runs) * n_rows // n_runs, max(n_sample // n_runs, 1))
    return [stack(blocks) for blocks in zip(*itertools.chain(*engine.collect(read)), strict=True)]


def _read_runs(views: Views, starts: np.ndarray, length: int, rows: slice) -> list[list[Block]]:
    here = starts[(rows.start <= starts) & (starts < rows.stop)].tolist()
    runs = (views.read(slice(start, start + length)) for start in here)
    return [[stack([block]) for block in run] for run in runs]  # Copies, since a view holds on to its whole block.


def _place_cells(search: _Search, sample: Block) -> Candidates | None:
    """Return their centres, or None if all rows fit one part."""
    n_parts = search.n_rows * search.sizes(sample).mean() / PART_VALUES
    if n_parts <= 1:
        return None
    most = _MAX_CELLS if search.is_sparse else min(max(_MAX_CENTRE_VALUES // sample.shape[1], 2), _MAX_CELLS)
    # Cells are uneven, so aim below a part's limit.
    return place_centres(sample, min(math.ceil(1.5 * search.effort.overlap * n_parts), most, len(sample)), 8)


def _send_to_cells(
    blocks: Sequence[Block],
    cells: np.ndarray | None,
    rows: range,
    search: _Search,
    centres: Candidates | None,
    n_copies: int,
    wanted: range,
    outbox: Outbox,
) -> np.ndarray:
    """Send rows to those of their cells that are `wanted`. Returns all their cells, which are found unless given."""
    block = search.join(blocks)
    if centres is None:
        outbox.send(0, indices_in(rows), *to_arrays(block))
        return np.zeros((len(rows), 1))
    cells = nearest_centres(block, centres, n_copies).astype(np.int16) if cells is None else cells
    members, choices = np.nonzero(cells % wanted.step == wanted.start)
    order, runs = sort_by_group(cells[members, choices])
    members = members[order]
    indices, block = rows.start + members, take(block, members)
    for cell, run in runs:
        outbox.send(cell, indices[run], *to_arrays(block[run]))
    return cells


def _cut_into_parts(search: _Search, cell: Inbox) -> Iterator[tuple[np.ndarray, Block]]:
    """Yield the indices and the values of a cell's rows. No part is left much smaller than the others."""
    waiting: list[tuple[np.ndarray, Block]] = []
    n_values = 0

    def join_waiting() -> tuple[np.ndarray, Block]:
        indices, blocks = zip(*waiting, strict=True)
        waiting.clear()
        return np.concatenate(indices), stack(blocks)

    for indices, *arrays in cell.parcels():
        waiting.append((indices, from_arrays(arrays, search.width)))
        n_values += search.sizes(waiting[-1][1]).sum()
        if n_values > PART_VALUES:
            indices, rows = join_waiting()
            ends, first = np.cumsum(search.sizes(rows)), 0
            while n_values > PART_VALUES and first < len(rows) - 1:
                last = min(int(np.searchsorted(ends, ends[-1] - n_values + 2 * PART_VALUES // 3)), len(rows) - 2)
                yield indices[first : last + 1], rows[first : last + 1]
                first, n_values = last + 1, ends[-1] - ends[last]
            waiting.append((indices[first:], rows[first:]))
    yield join_waiting()


def _search_cell(search: _Search, report: Report, n_shares: int, work: tuple[Inbox, int]) -> Iterator[Message]:
    cell, share = work
    for indices, rows in _cut_into_parts(search, cell):
        wanted = slice(len(rows) * share // n_shares, len(rows) * (share + 1) // n_shares)
        if wanted.start == wanted.stop:
            continue
        best = TopK(wanted.stop - wanted.start, search.n_neighbors + 1, np.float32)
        if isinstance(rows, Csr):
            n_candidates = 2 * search.n_neighbors + search.effort.candidates
            budget = max(search.effort.postings, 32 * n_candidates)
            search_postings(rows, wanted.start, budget, n_candidates, best.scores, best.indices)
        else:
            _search_lists(rows, wanted, search.effort.probes, best)
        scores, nearest = best.without(indices_in(wanted))
        yield from report((indices[wanted], scores, np.where(nearest >= 0, indices[nearest], -1)))


def _search_lists(rows: np.ndarray, wanted: slice, n_probes: int, best: TopK) -> None:
    n_lists = len(rows) // max(_LIST_ROWS, 4 * best.scores.shape[1])
    if n_lists <= n_probes:
        best.search(Queries(rows[wanted]), Candidates(rows))
        return
    probed = nearest_centres(rows, place_centres(rows[::2].copy(), n_lists, 3), n_probes)
    lists = dict(by_group(probed[:, 0]))
    # A row's own list goes first. It has the nearest rows, and few from the others then get in.
    for visited in probed[wanted, :1], probed[wanted, 1:]:
        for index, visits in by_group(visited.ravel()):
            if index in lists:
                # Only a heap of near-duplicates makes a list this long, and any of them is as good a neighbour.
                members, visitors = lists[index][: 16 * len(rows) // n_lists], visits // visited.shape[1]
                queries, candidates = Queries(rows[wanted].take(visitors, 0)), Candidates(rows.take(members, 0))
                best.search(queries, candidates, members, visitors)
