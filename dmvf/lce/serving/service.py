"""The passes that use a fitted model: embed, score and rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dmvf.engine.arguments import is_lazy
from dmvf.engine.collections import DaskMatrix
from dmvf.engine.engine import Engine, StoredRows
from dmvf.engine.gathering import gather
from dmvf.engine.lazy import lazy_rows
from dmvf.engine.lending import Lent
from dmvf.engine.passes import Needs, Pass, Spec, size_of, spec
from dmvf.engine.placed import PlacedMatrix
from dmvf.engine.products import read_sparse
from dmvf.engine.views import Views
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.blocks import Block, slices, to_dense
from dmvf.lce.serving.scoring import FoldIn, Scorer
from dmvf.lce.serving.seen import Seen
from dmvf.lce.serving.steps import embed_items, offer_items, offer_similar, rank_users, score_items
from dmvf.preprocess.sampling import take_rows
from dmvf.preprocess.survey import survey
from dmvf.search.scores import TILE_BYTES, Queries
from dmvf.search.shortlists import SHARES, Shortlist
from dmvf.search.top_k import TopK
from dmvf.storage import files
from dmvf.storage.batches import TABLE_BYTES
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.ids import Ids, row_ids_of
from dmvf.storage.matrices import Matrix

_SCORES_PER_CHUNK = 1 << 22
# Bounds the lists of the best that one pass over the items fills, and the vectors that they are for.
_VALUES_PER_PASS = 1 << 22
# A place in a list that is returned in memory: its index, score and ID, and the copies that looking up IDs makes.
_PLACE_BYTES = 64


@dataclass(frozen=True)
class Service:
    """One call's engine, and what the model holds beside the arrays that the call's tasks read."""

    engine: Engine
    fold_in: FoldIn
    held_bytes: int
    returns_lists_whole: bool

    def embed(self, content: Sequence[Matrix], reserved_bytes: int = 0) -> StoredRows:
        """`reserved_bytes` are left free, for what follows while the result is held."""
        row = spec(self.fold_in.rank, dtype=self.fold_in.projector.dtype)
        embedding = Pass(embed_items, shares=self.fold_in, writes=(row,))
        views = self._prepare(content, embedding, reserved_bytes=reserved_bytes)
        return self.engine.run(embedding, [self.fold_in.source(views)], [self.fold_in], lasting=True)

    def score(self, scorer: Scorer, content: Sequence[Matrix]) -> Any:
        """Return items × users. For lazy content, each chunk is worked out when it is read."""
        users = scorer.users.dense
        scoring = replace(_scoring(score_items, scorer, spec(len(users), dtype=users.dtype)), fills=True)
        if not is_lazy(content):
            views = self._prepare(content, scoring)
            return self.engine.run(scoring, [self.fold_in.source(views)], [scorer], lasting=True)[:]
        height = min(max(_SCORES_PER_CHUNK // len(users), 1), len(content[0]))
        chunks = spec(2 * height, len(users), dtype=users.dtype)
        ready = self._prepare(content, replace(scoring, writes=()), driver=chunks)
        survey(self.engine, ready, non_negative=True, with_digest=False)
        read = self.fold_in.source(Views([self._lasting(matrix) for matrix in content], ready.dtype))
        shape, height = (ready.n_rows, len(users)), min(height, self.engine.plan.block_rows)
        return lazy_rows(partial(_score_rows, scorer, read), shape, users.dtype, height)

    def best_users(
        self, scorer: Scorer, shortlists: Callable[[], Sequence[Shortlist]], content: Sequence[Matrix], n: int
    ) -> tuple[StoredRows, StoredRows]:
        """Return indices and scores. Making the `shortlists` takes memory, so it waits for the plan."""
        users = scorer.users.dense
        ranking = _scoring(rank_users, scorer, spec(n, dtype=np.int64), spec(n, dtype=users.dtype))
        # Making shortlists takes a few numbers for each user.
        views = self._prepare(content, ranking, driver=spec(len(users), 6))
        return self.engine.run(ranking, [self.fold_in.source(views)], [scorer, shortlists(), n], lasting=True)

    def best_items(
        self, scorer: Scorer, items: Sequence[Matrix], seen: Seen | None, users: np.ndarray, n: int, known: bool
    ) -> tuple[StoredRows, StoredRows]:
        """Return indices and scores. `items` is the embedding if they are `known`, and their content otherwise."""
        dense, postings = scorer.users.dense, scorer.users.postings
        batch = _lists_per_pass(len(users), n, dense.shape[1])

        def offering(n_users: int) -> Pass:
            return Pass(
                offer_items,
                shares=(self.fold_in, dense[:n_users], postings, postings),
                sums=TopK.spec(n_users, n, dense.dtype),
                row_work=n_users * dense.shape[1],
            )

        held = spec(len(dense), 3), self._list_bytes(len(users), n, row_ids_of(items))
        matrices = [*items, *([] if seen is None else [seen.pairs])]
        views = self._prepare(matrices, offering(batch), driver=held, repeated=batch < len(users))
        candidates = Views(views.matrices[: len(items)], views.dtype)
        rows = (
            candidates if known else self.fold_in.source(candidates),
            None if seen is None else partial(read_sparse, views.matrices[-1], np.dtype(float)),
            range(views.n_rows),
        )
        indices, scores = (self._new_lists(len(users), n, dtype, batch) for dtype in (np.int64, dense.dtype))
        for part in slices(len(users), batch):
            # Tasks need the scorer's rule for items, but only this batch's users.
            chosen = replace(scorer, users=scorer.users.take(users[part]))
            columns = None if seen is None else seen.columns[users[part]]
            found = self.engine.run(offering(part.stop - part.start), rows, [chosen, known, columns])
            indices[part], scores[part] = found.indices, found.scores
            del found
        return indices, scores

    def nearest_items(
        self, embedding: Matrix, items: np.ndarray | Sequence[Matrix], n: int
    ) -> tuple[StoredRows, StoredRows]:
        """Rank the known items by cosine, for some of their own rows or for new items' content."""
        rank, dtype = self.fold_in.rank, self.fold_in.projector.dtype
        are_known = isinstance(items, np.ndarray)
        n_lists = len(items) if are_known else len(items[0])
        n_found = min(n + are_known, len(embedding))  # An item is the nearest to itself.
        n, batch = n_found - are_known, _lists_per_pass(n_lists, n_found, rank)

        def offering(n_queries: int) -> Pass:
            shares = spec(3 * n_queries, rank, dtype=dtype, padded=True)
            return Pass(
                offer_similar, shares=shares, sums=TopK.spec(n_queries, n_found, dtype), row_work=n_queries * rank
            )

        widest, lists = offering(batch), self._list_bytes(n_lists, n, embedding.row_ids)
        own_bytes = size_of((widest.shares, widest.sums, widest.sums, lists))
        queries = items if isinstance(items, np.ndarray) else self.embed(items, own_bytes)
        held = lists, queries.nbytes * isinstance(queries, np.ndarray)
        views = self._prepare([embedding], widest, driver=held, repeated=are_known or batch < n_lists)
        indices, scores = (self._new_lists(n_lists, n, kind, batch) for kind in (np.int64, dtype))
        for part in slices(n_lists, batch):
            vectors = queries[part]
            if are_known:
                rows, places = np.unique(vectors, return_inverse=True)
                vectors = to_dense(take_rows(self.engine, views, rows)[0])[places]
            found = self.engine.run(offering(len(vectors)), [views, range(views.n_rows)], [Queries(unit_rows(vectors))])
            scores[part], indices[part] = found.without(queries[part]) if are_known else (found.scores, found.indices)
            del found
        return indices, scores

    def _list_bytes(self, n_lists: int, n: int, ids: Ids | None) -> int:
        """Return the memory that the finished lists take: all of them with their IDs, or what one pass finds."""
        if not self.returns_lists_whole:
            return 16 * min(n_lists * n, _VALUES_PER_PASS // 3)
        names = 0 if ids is None or isinstance(ids, np.ndarray) else ids.nbytes // len(ids) + 72
        return _PLACE_BYTES * n_lists * n + names * min(n_lists * n, len(ids if ids is not None else ()))

    def _new_lists(self, n_lists: int, n: int, dtype: DTypeLike, batch: int) -> StoredRows:
        if self.returns_lists_whole or n_lists == batch or not n:
            return np.empty((n_lists, n), dtype)
        lists = ChunkedArray(self.engine.scratch.new_folder(), (n_lists, n), dtype, batch)
        self.engine.scratch.tie(lists.url, lists)
        return lists

    def _prepare(
        self,
        matrices: Sequence[Matrix],
        declared: Pass,
        driver: Any = (),
        reserved_bytes: int = 0,
        repeated: bool = False,
    ) -> Views:
        """Plan a pass that also folds its items in and scores them by tiles."""
        projector = self.fold_in.projector
        declared = replace(
            declared,
            row_temporaries=(declared.row_temporaries, 5 * projector[0].nbytes),
            task_temporaries=TILE_BYTES,
            rank=self.fold_in.rank,
        )
        unshared = max(self.held_bytes - size_of(declared.shares), 0)
        reserved_bytes += TABLE_BYTES
        needs = Needs.of(declared, driver=(driver, unshared), reserved_bytes=reserved_bytes, weighted=True, passes="1")
        self.engine.make_plan(matrices, projector.dtype, needs)
        return Views(self.engine.prepare(matrices, repeated), projector.dtype)

    def _lasting(self, matrix: Matrix) -> Matrix:
        """Return a matrix that any later task can read. The engine's copy of a Dask array ends with the engine."""
        if isinstance(matrix, DaskMatrix) or any(files.contains(self.engine.scratch.url, url) for url in matrix.urls):
            matrix = gather(self.engine, matrix.stream(), matrix.name, in_memory=False)
        return PlacedMatrix(matrix, Lent(matrix), None, len(matrix))


def _lists_per_pass(n_lists: int, n: int, vector_length: int) -> int:
    return min(max(_VALUES_PER_PASS // (3 * n + vector_length), 1), n_lists)


def _scoring(step: Callable[..., Any], scorer: Scorer, *writes: Spec) -> Pass:
    """Declare a pass that scores all users, perhaps through their shortlists."""
    users, shares = scorer.users.dense, int(scorer.nbytes * (1 + sum(SHARES)))
    return Pass(step, shares=shares, writes=writes, row_temporaries=3 * users[0].nbytes, row_work=users.size)


def _score_rows(scorer: Scorer, read: Callable[[slice], list[Block]], rows: slice) -> np.ndarray:
    return score_items(read(rows), scorer)
