"""Find the best candidates exactly, among only the longest vectors wherever the others cannot score as high."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmvf.kernels.algebra.lengths import squared_lengths
from dmvf.kernels.blocks import slices
from dmvf.kernels.search.selection import select_largest
from dmvf.search.scores import Candidates, Queries
from dmvf.search.top_k import TopK

# Shortlists hold these rising shares of the candidates. That is also their cost in memory, and in time if they fail.
SHARES = (1 / 256, 1 / 12)
_FEWEST = 256
_ROUNDING = 1.001
_PART_VALUES = 1 << 19


@dataclass(frozen=True)
class Shortlist:
    candidates: Candidates
    indices: np.ndarray
    reach: np.ndarray  # the greatest lengths of the dense part and the sparse part among those left out


def make_shortlists(candidates: Candidates) -> list[Shortlist]:
    sizes = [size for share in SHARES if (size := int(share * len(candidates.dense))) >= _FEWEST]
    if not sizes:
        return []
    lengths = _candidate_lengths(candidates)
    left_out, shortlists = lengths.copy(), []
    for size in sizes:
        longest, indices = select_largest(lengths[0], size)
        left_out[:, indices] = 0
        reach = left_out.max(axis=1)
        # Unless the very longest stand out, the search would nearly always have to go on.
        if np.count_nonzero(longest > 2 * reach.sum()) > _FEWEST // 16:
            shortlists.append(Shortlist(candidates.take(indices), indices, reach))
    return shortlists


def find_best(queries: Queries, candidates: Candidates, shortlists: Sequence[Shortlist], n: int) -> TopK:
    """A product is at most that of the lengths, and users' lengths differ as widely as their activity."""
    dtype, rows = candidates.dense.dtype, np.arange(len(queries.dense))
    best = TopK(len(rows), n, dtype)
    for shortlist in shortlists:
        if len(rows) and n < len(shortlist.indices):
            best.search(queries, shortlist.candidates, shortlist.indices, rows)
            unsure = np.flatnonzero(best.scores[rows, -1] <= _ROUNDING * shortlist.reach @ _query_lengths(queries))
            queries, rows = queries.take(unsure), rows[unsure]
            best.scores[rows], best.indices[rows] = -np.inf, -1
    return best.search(queries, candidates, rows=rows) if len(rows) else best


def _query_lengths(queries: Queries) -> np.ndarray:
    """Return those of the dense parts, above those of the sparse parts."""
    sparse = np.zeros(len(queries.dense)) if queries.sparse is None else squared_lengths(queries.sparse)
    return np.sqrt([squared_lengths(queries.dense), sparse])


def _candidate_lengths(candidates: Candidates) -> np.ndarray:
    """The sparse parts are columns of the postings, which are too large to transpose."""
    sparse = np.zeros(len(candidates.dense))
    if (postings := candidates.postings) is not None:
        for part in slices(len(postings.data), max(_PART_VALUES, len(sparse))):
            sparse += np.bincount(postings.indices[part], np.square(postings.data[part], dtype=float), len(sparse))
    return np.sqrt([squared_lengths(candidates.dense), sparse])
