"""Approximate nearest rows by cosine, in time linear in the rows.

Spherical k-means sorts the rows into parts of bounded size, and each part is searched in memory: sparse rows
through the heads of their features' postings, dense rows through a second, finer k-means. Nothing here depends
on the memory budget, the block size or the fit's seed, so the same data gives the same neighbours.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse

from dmvf.algorithms.ranking import Best, Candidates, Queries, arrays_of, join_dense, join_sparse, unit_rows
from dmvf.algorithms.sampling import draw_rows
from dmvf.algorithms.shuffle import Inbox, Message, Shuffle, by_group, pack, unpack
from dmvf.algorithms.weighting import count_nonzero
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.views import Views
from dmvf.kernels.blocks import Block, Csr, cast, padded_copy, padded_empty, slices, take, to_dense
from dmvf.kernels.graphs import search_postings
from dmvf.kernels.hashing import uniform_rows
from dmvf.kernels.products import product, transpose
from dmvf.storage.matrices import to_scipy

# Given rows' numbers, and the scores and numbers of their neighbours, makes the messages for the next step.
Report = Callable[[np.ndarray, np.ndarray, np.ndarray], Iterable[Message]]

PART_VALUES = 1 << 21
_MAX_CENTRES, _MAX_CENTRE_VALUES, _HASHED_COLUMNS = 512, 1 << 21, 4096
_DENSE_SHARE = 0.1
_LIST_ROWS = 192
# Parts are searched in rounds, so that scratch storage never holds a whole copy of large data.
_ROUND_BYTES, _MAX_ROUNDS = 2 << 30, 8


@dataclass(frozen=True)
class Effort:
    overlap: int  # parts that each row is searched in
    postings: int  # postings read for a sparse row
    candidates: int  # rows that a sparse row is compared with in full, beyond twice its neighbours
    probes: int  # lists that a dense row is compared with


THOROUGH, QUICK = Effort(2, 1536, 16, 8), Effort(1, 384, 6, 3)


@dataclass(frozen=True)
class _Search:
    views: Views
    is_sparse: bool
    n_neighbors: int
    effort: Effort

    def join(self, blocks: Sequence[Block]) -> Block:
        return cast(unit_rows(join_sparse(blocks) if self.is_sparse else join_dense(blocks)), np.float32)

    def size(self, n_values: np.ndarray, n_rows: int = 1) -> np.ndarray:
        """Count what rows take in a part, in values: their own, and their lists of neighbours."""
        return n_values + n_rows * (3 * self.n_neighbors + 8)


def find_neighbours(
    engine: Engine, views: Views, n_neighbors: int, effort: Effort, report: Report, found: Shuffle
) -> None:
    """Send `report`'s messages to `found`. A row is reported once for each part that it is in."""
    n_cells = views.n_rows * sum(views.widths)
    n_nonzero = sum(int(counts.sum()) for counts in count_nonzero(engine, views))
    search = _Search(views, n_nonzero < _DENSE_SHARE * n_cells, n_neighbors, effort)
    n_values = int(search.size(np.array(n_nonzero if search.is_sparse else n_cells), views.n_rows))

    centres = _place_centres(engine, search, n_values)
    homes = engine.new_rows((min(effort.overlap, len(centres)),), np.int16)
    sizes = engine.map_reduce(partial(_assign, search, centres, homes), partial(np.zeros, len(centres)))
    # A centre with too many rows, such as duplicates, shares them out at random among several parts.
    first_parts = np.append(0, np.cumsum(np.ceil(sizes / PART_VALUES), dtype=np.int64))

    n_parts, n_bytes = int(first_parts[-1]), int(sizes.sum()) * (8 if search.is_sparse else 4)
    for wanted in slices(n_parts, math.ceil(n_parts * scratch_bytes(n_bytes) / n_bytes)):
        with Shuffle(engine, n_bytes) as parts:
            send = partial(_send_to_parts, search, homes, first_parts, wanted)
            parts.send(send, slices(views.n_rows, engine.plan.block_rows))
            found.send(partial(_search_part, search, report), parts.inboxes)


def scratch_bytes(n_bytes: int) -> int:
    """Return how much of all the parts' bytes is stored at one time."""
    return min(n_bytes, max(_ROUND_BYTES, n_bytes // _MAX_ROUNDS))


def _place_centres(engine: Engine, search: _Search, n_values: int) -> np.ndarray:
    n_rows, width = search.views.n_rows, sum(search.views.widths)
    width = min(width, _HASHED_COLUMNS) if search.is_sparse else width
    if n_values <= PART_VALUES:
        return np.zeros((1, width), np.float32)
    # Parts are uneven, so aim below their limit.
    wanted = math.ceil(1.5 * search.effort.overlap * n_values / PART_VALUES)
    stored = sum(matrix.n_values for matrix in search.views.matrices)
    n_sample = min(max(40 * wanted, 4096), max(2 * PART_VALUES * n_rows // stored, 2), n_rows)
    sample = search.join(draw_rows(engine, search.views, n_sample, np.random.default_rng(0)))
    return _cluster(_narrow(sample), min(wanted, _MAX_CENTRES, max(_MAX_CENTRE_VALUES // width, 2), n_sample), 8)


def _narrow(block: Block) -> Block:
    """Fold a sparse block's columns onto a few, which keeps the centres small."""
    if not isinstance(block, Csr) or block.n_columns <= _HASHED_COLUMNS:
        return block
    return Csr(block.data, block.indices % np.int32(_HASHED_COLUMNS), block.indptr, _HASHED_COLUMNS)


def _cluster(rows: Block, n_centres: int, n_steps: int) -> np.ndarray:
    """Return centres of unit length."""
    n_rows = len(rows)
    centres = to_dense(take(rows, np.random.default_rng(0).choice(n_rows, n_centres, replace=False)))
    for _ in range(n_steps):
        entries = np.ones(n_rows, np.float32), _nearest_centres(rows, centres, 1)[:, 0], np.arange(n_rows + 1)
        sums = scipy.sparse.csc_array(entries, shape=(n_centres, n_rows)) @ to_scipy(rows)
        centres = unit_rows(np.ascontiguousarray(sums.toarray() if isinstance(rows, Csr) else sums))
    return centres


def _nearest_centres(rows: Block, centres: np.ndarray, n: int) -> np.ndarray:
    best, directions = Best(len(rows), n, np.float32), padded_copy(centres.T, np.float32)
    for tile in slices(len(rows), 1024):
        scores = padded_empty(tile.stop - tile.start, len(centres), np.float32)
        product(rows[tile], directions, scores)
        best.offer(tile, scores[:, : len(centres)], 0)
    return best.numbers


def _assign(search: _Search, centres: np.ndarray, homes: Rows, rows: slice, sizes: np.ndarray) -> None:
    block = search.join(search.views.read(rows))
    homes[rows] = nearest = _nearest_centres(_narrow(block), centres, homes.shape[1])
    lengths = np.diff(block.indptr) if isinstance(block, Csr) else np.full(len(block), block.shape[1])
    for column in nearest.T:
        sizes += np.bincount(column, search.size(lengths), len(sizes))


def _send_to_parts(
    search: _Search, homes: Rows, first_parts: np.ndarray, wanted: slice, rows: slice
) -> Iterator[Message]:
    nearest = homes[rows]
    shares = uniform_rows(0, rows, nearest.shape[1], np.float64) * np.diff(first_parts)[nearest]
    parts = first_parts[nearest] + shares.astype(np.int64)
    members, choices = np.nonzero((wanted.start <= parts) & (parts < wanted.stop))
    if len(members):
        block = search.join(search.views.read(rows))
        for part, places in by_group(parts[members, choices]):
            yield part, (rows.start + members[places], *pack(take(block, members[places])))


def _search_part(search: _Search, report: Report, part: Inbox) -> Iterable[Message]:
    numbers, *arrays = part.read()
    rows, best = unpack(arrays, sum(search.views.widths)), Best(len(numbers), search.n_neighbors + 1, np.float32)
    if isinstance(rows, Csr):
        n_candidates = 2 * search.n_neighbors + search.effort.candidates
        budget = max(search.effort.postings, 32 * n_candidates)
        search_postings(arrays_of(rows), _postings_of(rows), budget, n_candidates, best.scores, best.numbers)
    else:
        _search_lists(rows, search.effort.probes, best)
    scores, nearest = best.without(np.arange(len(numbers)))
    return report(numbers, scores, np.where(nearest >= 0, numbers[nearest], -1))


def _postings_of(rows: Csr) -> tuple[np.ndarray, ...]:
    """Transpose, with each feature's largest values first."""
    postings = transpose(rows)
    for start, stop in np.column_stack([postings.indptr[:-1], postings.indptr[1:]])[np.diff(postings.indptr) > 32]:
        order = np.argsort(-np.abs(postings.data[start:stop]), kind="stable")
        for array in postings.data, postings.indices:
            array[start:stop] = array[start:stop][order]
    return arrays_of(postings)


def _search_lists(rows: np.ndarray, n_probes: int, best: Best) -> None:
    n_lists = len(rows) // max(_LIST_ROWS, 4 * best.scores.shape[1])
    if n_lists <= n_probes:
        best.search(Queries(rows), Candidates(rows))
        return
    probed = _nearest_centres(rows, _cluster(rows[:: max(_LIST_ROWS // 24, 1)].copy(), n_lists, 3), n_probes)
    visitors = dict(by_group(probed.ravel()))
    for index, members in by_group(probed[:, 0]):
        # Only a heap of near-duplicates makes a list this long, and any of them is as good a neighbour.
        members = members[: 16 * len(rows) // n_lists]
        queries = visitors[index] // n_probes
        near = Best(len(queries), best.scores.shape[1], np.float32)
        near.search(Queries(rows[queries]), Candidates(rows[members]))
        best.merge(queries, near.scores, np.where(near.numbers >= 0, members[near.numbers], -1))
