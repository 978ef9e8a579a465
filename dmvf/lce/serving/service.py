"""The passes that use a fitted model: embed, score and rank."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dmvf.engine.arguments import is_lazy
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.exchange import read_edges
from dmvf.engine.gathering import gather
from dmvf.engine.plan import Needs
from dmvf.engine.views import Views
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.blocks import indices_in, slices, to_dense
from dmvf.lce.serving.scoring import FoldIn, Scorer
from dmvf.lce.serving.seen import Seen
from dmvf.preprocess.sampling import take_rows
from dmvf.preprocess.survey import survey
from dmvf.search.scores import TILE_BYTES, Candidates, Queries, all_scores, score_tiles
from dmvf.search.shortlists import SHARES, Shortlist, find_best
from dmvf.search.top_k import TopK
from dmvf.storage import files
from dmvf.storage.batches import TABLE_BYTES
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.ids import Ids, row_ids_of
from dmvf.storage.matrices import Matrix, to_scipy

_SCORES_PER_CHUNK = 1 << 22
# Bounds the lists of the best that one pass over the items fills, and the vectors that they are for.
_VALUES_PER_PASS = 1 << 22
# A place in a list that is returned in memory: its number, score and ID, and the copies that looking up IDs makes.
_PLACE_BYTES = 64


@dataclass(frozen=True)
class Service:
    """One call's engine, and what the model holds beside the arrays that the call's tasks read."""

    engine: Engine
    fold_in: FoldIn
    held_bytes: int
    returns_lists_whole: bool

    def embed(self, content: Sequence[Matrix], reserved_bytes: int = 0) -> Rows:
        """`reserved_bytes` are left free, for what follows while the result is held."""
        rank, dtype = self.fold_in.rank, self.fold_in.projector.dtype
        needs = self._needs(self.fold_in.projector.nbytes, rank * dtype.itemsize)
        views = self._prepare(content, replace(needs, reserved_bytes=needs.reserved_bytes + reserved_bytes))
        embedding = self.engine.new_rows((rank,), dtype)
        self.engine.collect(partial(_embed_block, self.fold_in, views, embedding))
        return embedding

    def score(self, scorer: Scorer, content: Sequence[Matrix]) -> Any:
        """Return items × users. For lazy content, each chunk is worked out when it is read."""
        users = scorer.users.dense
        if not is_lazy(content):
            views = self._prepare(content, self._scoring_needs(scorer, len(users) * users.itemsize))
            scores = self.engine.new_rows((len(users),), users.dtype)
            self.engine.collect(partial(_write_scores, scorer, views, scores))
            return scores[:]
        import dask.array

        height, needs = min(max(_SCORES_PER_CHUNK // len(users), 1), len(content[0])), self._scoring_needs(scorer, 0)
        chunk_bytes = height * len(users) * users.itemsize
        ready = self._prepare(content, replace(needs, driver_bytes=needs.driver_bytes + 2 * chunk_bytes))
        survey(self.engine, ready, non_negative=True, with_digest=False)
        height = min(height, self.engine.plan.block_rows)
        return dask.array.map_blocks(
            partial(_score_chunk, scorer, Views([self._lasting(matrix) for matrix in content], ready.dtype)),
            chunks=dask.array.core.normalize_chunks((height, len(users)), (ready.n_rows, len(users))),
            meta=np.empty((0, 0), users.dtype),
            name=f"dmvf-scores-{uuid.uuid4().hex}",
        )

    def best_users(
        self, scorer: Scorer, shortlists: Callable[[], Sequence[Shortlist]], content: Sequence[Matrix], n: int
    ) -> tuple[Rows, Rows]:
        """Return indices and scores. Making the `shortlists` takes memory, so it waits for the plan."""
        dtype = scorer.users.dense.dtype
        views = self._prepare(content, self._scoring_needs(scorer, n * (8 + dtype.itemsize)))
        indices, scores = self.engine.new_rows((n,), np.int64), self.engine.new_rows((n,), dtype)
        self.engine.collect(partial(_write_best_users, scorer, shortlists(), views, indices, scores))
        return indices, scores

    def best_items(
        self, scorer: Scorer, items: Sequence[Matrix], seen: Seen | None, users: np.ndarray, n: int, known: bool
    ) -> tuple[Rows, Rows]:
        """Return indices and scores. `items` is the embedding if they are `known`, and their content otherwise."""
        dense = scorer.users.dense
        batch = _lists_per_pass(len(users), n, dense.shape[1])
        postings = 0 if scorer.users.postings is None else scorer.users.postings.nbytes
        needs = self._needs(self.fold_in.projector.nbytes + batch * dense[0].nbytes + 2 * postings, 0)
        needs = replace(
            needs,
            total_bytes=16 * batch * n,
            driver_bytes=needs.driver_bytes + 24 * len(dense) + self._list_bytes(len(users), n, row_ids_of(items)),
            row_work=batch * dense.shape[1],
        )
        views = self._prepare([*items, *([] if seen is None else [seen.pairs])], needs)
        candidates = Views(views.matrices[: len(items)], views.dtype)
        indices, scores = (self._new_lists(len(users), n, dtype, batch) for dtype in (np.int64, dense.dtype))
        for part in slices(len(users), batch):
            # Tasks need the scorer's rule for items, but only this batch's users.
            chosen = replace(scorer, users=scorer.users.take(users[part]))
            read = partial(_read_embedding if known else partial(_read_items, chosen), candidates)
            hidden = None if seen is None else Seen(views.matrices[-1], seen.columns[users[part]])
            step = partial(_offer_items, read, chosen.users, hidden)
            found = self.engine.map_reduce(step, partial(TopK, part.stop - part.start, n, dense.dtype))
            indices[part], scores[part] = found.indices, found.scores
            del found
        return indices, scores

    def nearest_items(self, embedding: Matrix, items: np.ndarray | Sequence[Matrix], n: int) -> tuple[Rows, Rows]:
        """Rank the known items by cosine, for some of their own rows or for new items' content."""
        are_known = isinstance(items, np.ndarray)
        n_lists = len(items) if are_known else len(items[0])
        n_found = min(n + are_known, len(embedding))  # An item is the nearest to itself.
        n, batch = n_found - are_known, _lists_per_pass(n_lists, n_found, self.fold_in.rank)
        needs = self._needs(3 * batch * self.fold_in.projector[0].nbytes, 0)
        needs = replace(needs, total_bytes=16 * batch * n_found, row_work=batch * self.fold_in.rank)
        own_bytes = needs.shared_bytes + 2 * needs.total_bytes + self._list_bytes(n_lists, n, embedding.row_ids)
        queries = items if isinstance(items, np.ndarray) else self.embed(items, own_bytes)
        held = self._list_bytes(n_lists, n, embedding.row_ids) + queries.nbytes * isinstance(queries, np.ndarray)
        views = self._prepare([embedding], replace(needs, driver_bytes=needs.driver_bytes + held))
        indices, scores = (self._new_lists(n_lists, n, dtype, batch) for dtype in (np.int64, views.dtype))
        for part in slices(n_lists, batch):
            vectors = queries[part]
            if are_known:
                rows, places = np.unique(vectors, return_inverse=True)
                vectors = to_dense(take_rows(self.engine, views, rows)[0])[places]
            step = partial(_offer_similar, Queries(unit_rows(vectors)), views)
            found = self.engine.map_reduce(step, partial(TopK, len(vectors), n_found, views.dtype))
            scores[part], indices[part] = found.without(queries[part]) if are_known else (found.scores, found.indices)
            del found
        return indices, scores

    def _list_bytes(self, n_lists: int, n: int, ids: Ids | None) -> int:
        """Return the memory that the finished lists take: all of them with their IDs, or what one pass finds."""
        if not self.returns_lists_whole:
            return 16 * min(n_lists * n, _VALUES_PER_PASS // 3)
        names = 0 if ids is None or isinstance(ids, np.ndarray) else ids.nbytes // len(ids) + 72
        return _PLACE_BYTES * n_lists * n + names * min(n_lists * n, len(ids if ids is not None else ()))

    def _new_lists(self, n_lists: int, n: int, dtype: DTypeLike, batch: int) -> Rows:
        if self.returns_lists_whole or n_lists == batch or not n:
            return np.empty((n_lists, n), dtype)
        lists = ChunkedArray(self.engine.scratch.new_folder(), (n_lists, n), dtype, batch)
        self.engine.scratch.tie(lists.url, lists)
        return lists

    def _needs(self, shared_bytes: int, sample_bytes: int) -> Needs:
        return Needs(
            row_bytes=5 * self.fold_in.projector[0].nbytes + sample_bytes,
            sample_bytes=sample_bytes,
            shared_bytes=shared_bytes,
            total_bytes=0,
            driver_bytes=max(self.held_bytes - shared_bytes, 0),
            rank=self.fold_in.rank,
            temporary_bytes=TILE_BYTES,
            reserved_bytes=TABLE_BYTES,
            weighted=True,
        )

    def _scoring_needs(self, scorer: Scorer, sample_bytes: int) -> Needs:
        needs = self._needs(int(scorer.nbytes * (1 + sum(SHARES))), sample_bytes)
        row_bytes = needs.row_bytes + 3 * scorer.users.dense[0].nbytes
        # Making shortlists takes a few numbers for each user.
        driver_bytes = needs.driver_bytes + 48 * len(scorer.users.dense)
        return replace(needs, row_bytes=row_bytes, driver_bytes=driver_bytes, row_work=scorer.users.dense.size)

    def _prepare(self, matrices: Sequence[Matrix], needs: Needs) -> Views:
        dtype = self.fold_in.projector.dtype
        self.engine.make_plan(matrices, dtype, needs)
        return Views(self.engine.prepare(matrices), dtype)

    def _lasting(self, matrix: Matrix) -> Matrix:
        """The engine's copy of a Dask array ends with the engine."""
        is_copy = any(files.contains(self.engine.scratch.url, url) for url in matrix.urls)
        return gather(self.engine, matrix.stream(), matrix.name, in_memory=False) if is_copy else matrix


def _lists_per_pass(n_lists: int, n: int, vector_length: int) -> int:
    return min(max(_VALUES_PER_PASS // (3 * n + vector_length), 1), n_lists)


def _embed_block(fold_in: FoldIn, content: Views, embedding: Rows, rows: slice) -> None:
    embedding[rows] = fold_in.embed(fold_in.read(content, rows))[:, : fold_in.rank]


def _read_items(scorer: Scorer, content: Views, rows: slice) -> Queries:
    return scorer.items(scorer.fold_in.read(content, rows))


def _read_embedding(embedding: Views, rows: slice) -> Queries:
    return Queries(to_dense(embedding.read(rows)[0]))


def _write_scores(scorer: Scorer, content: Views, scores: Rows, rows: slice) -> None:
    if isinstance(scores, np.ndarray):
        all_scores(_read_items(scorer, content, rows), scorer.users, scores[rows])
    else:
        scores[rows] = all_scores(_read_items(scorer, content, rows), scorer.users)


def _score_chunk(scorer: Scorer, content: Views, block_info: Any = None) -> np.ndarray:
    return all_scores(_read_items(scorer, content, slice(*block_info[None]["array-location"][0])), scorer.users)


def _write_best_users(
    scorer: Scorer, shortlists: Sequence[Shortlist], content: Views, indices: Rows, scores: Rows, rows: slice
) -> None:
    best = find_best(_read_items(scorer, content, rows), scorer.users, shortlists, scores.shape[1])
    indices[rows], scores[rows] = best.indices, best.scores


def _offer_items(
    read: Callable[[slice], Queries], users: Candidates, seen: Seen | None, rows: slice, best: TopK
) -> None:
    hidden = np.zeros((2, 0), np.int64)  # items, rising, above their users
    if seen is not None:
        pairs = to_scipy(read_edges(seen.pairs, rows, np.dtype(float)))
        pairs.data = ~np.isnan(pairs.data) & (pairs.data != 0)  # A pivot table has NaN where nothing was seen.
        pairs.resize(pairs.shape[0], pairs.shape[1] + 1)  # Column −1 is empty.
        hidden = np.array(pairs[:, seen.columns].nonzero(), np.int64)
    for tile, columns, scores in score_tiles(read(rows), users):
        places = hidden[:, slice(*np.searchsorted(hidden[0], [tile.start, tile.stop]))] - [
            [tile.start],
            [columns.start],
        ]
        scores[tuple(places[:, (places[1] >= 0) & (places[1] < scores.shape[1])])] = -np.inf
        best.offer_columns(scores, indices_in(columns), rows.start + indices_in(tile))


def _offer_similar(queries: Queries, embedding: Views, rows: slice, best: TopK) -> None:
    best.search_by_cosine(queries, _read_embedding(embedding, rows).dense, indices_in(rows))
