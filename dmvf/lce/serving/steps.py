"""What a fitted model does with one block of items. Their content comes checked and weighted."""

from collections.abc import Sequence

import numpy as np

from dmvf.kernels.blocks import Block, Csr, indices_in, to_dense
from dmvf.lce.serving.scoring import FoldIn, Scorer
from dmvf.search.scores import Queries, all_scores, score_tiles
from dmvf.search.shortlists import Shortlist, find_best
from dmvf.search.top_k import TopK
from dmvf.storage.matrices import to_scipy


def embed_items(content: Sequence[Block], fold_in: FoldIn) -> np.ndarray:
    return fold_in.embed(content)[:, : fold_in.rank]


def score_items(content: Sequence[Block], scorer: Scorer, out: np.ndarray | None = None) -> np.ndarray:
    return all_scores(scorer.items(content), scorer.users, out)


def rank_users(
    content: Sequence[Block], scorer: Scorer, shortlists: Sequence[Shortlist], n: int
) -> tuple[np.ndarray, np.ndarray]:
    best = find_best(scorer.items(content), scorer.users, shortlists, n)
    return best.indices, best.scores


def offer_items(
    items: Sequence[Block],
    seen: Csr | None,
    rows: range,
    scorer: Scorer,
    are_embedded: bool,
    seen_columns: np.ndarray | None,
    best: TopK,
) -> None:
    """Offer each of the scorer's users the items that they have not seen. `seen_columns` has each one's, or −1."""
    hidden = np.zeros((2, 0), np.int64)  # items, rising, above their users
    if seen is not None:
        pairs = to_scipy(seen)
        pairs.data = ~np.isnan(pairs.data) & (pairs.data != 0)  # A pivot table has NaN where nothing was seen.
        pairs.resize(pairs.shape[0], pairs.shape[1] + 1)  # Column −1 is empty.
        hidden = np.array(pairs[:, seen_columns].nonzero(), np.int64)
    queries = Queries(to_dense(items[0])) if are_embedded else scorer.items(items)
    for tile, columns, scores in score_tiles(queries, scorer.users):
        here = slice(*np.searchsorted(hidden[0], [tile.start, tile.stop]))
        places = hidden[:, here] - [[tile.start], [columns.start]]
        scores[tuple(places[:, (places[1] >= 0) & (places[1] < scores.shape[1])])] = -np.inf
        best.offer_columns(scores, indices_in(columns), rows.start + indices_in(tile))


def offer_similar(embedding: Sequence[Block], rows: range, unit_queries: Queries, best: TopK) -> None:
    best.search_by_cosine(unit_queries, to_dense(embedding[0]), indices_in(rows))
