"""The passes that use a fitted model: embed, score and rank."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dmvf.algorithms.estimator import finish
from dmvf.algorithms.gathering import gather
from dmvf.algorithms.ranking import (
    TILE_BYTES,
    Best,
    Candidates,
    Queries,
    all_scores,
    numbers_in,
    score_tiles,
    unit_rows,
)
from dmvf.algorithms.sampling import take_rows
from dmvf.algorithms.shortlists import SHARES, Shortlist, find_best
from dmvf.algorithms.survey import survey
from dmvf.engine.arguments import is_lazy
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.exchange import read_edges
from dmvf.engine.plan import Needs
from dmvf.engine.views import Views
from dmvf.kernels.blocks import slices, to_dense
from dmvf.lce.inputs import Seen
from dmvf.lce.naming import name_rows
from dmvf.lce.scoring import FoldIn, Scorer
from dmvf.storage import files
from dmvf.storage.matrices import Matrix, to_scipy

_SCORES_PER_CHUNK = 1 << 23
# Bounds the lists of the best that one pass over the items fills, and the vectors that they are for.
_VALUES_PER_PASS = 1 << 22


@dataclass(frozen=True)
class Service:
    """One call's engine, and what the model holds beside the arrays that the call's tasks read."""

    engine: Engine
    fold_in: FoldIn
    held_bytes: int

    def embed(self, content: Sequence[Matrix]) -> Rows:
        rank, dtype = self.fold_in.rank, self.fold_in.projector.dtype
        views = self._prepare(content, self._needs(self.fold_in.projector.nbytes, rank * dtype.itemsize))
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

        ready = self._prepare(content, self._scoring_needs(scorer, 0))
        survey(self.engine, ready, non_negative=True, with_digest=False)
        height = min(max(_SCORES_PER_CHUNK // len(users), 1), self.engine.plan.block_rows)
        return dask.array.map_blocks(
            partial(_score_chunk, scorer, Views([self._lasting(matrix) for matrix in content], ready.dtype)),
            chunks=dask.array.core.normalize_chunks((height, len(users)), (ready.n_rows, len(users))),
            meta=np.empty((0, 0), users.dtype),
            name=f"dmvf-scores-{uuid.uuid4().hex}",
        )

    def best_users(
        self, scorer: Scorer, shortlists: Sequence[Shortlist], content: Sequence[Matrix], n: int, ids: np.ndarray | None
    ) -> tuple[Any, Any]:
        dtype = scorer.users.dense.dtype
        views = self._prepare(content, self._scoring_needs(scorer, n * (8 + dtype.itemsize)))
        numbers, scores = self.engine.new_rows((n,), np.int64), self.engine.new_rows((n,), dtype)
        self.engine.collect(partial(_write_best_users, scorer, shortlists, views, numbers, scores))
        found = finish(numbers, content)
        if ids is not None and is_lazy(content):
            name = f"dmvf-users-{uuid.uuid4().hex}"
            found = found.map_blocks(partial(name_rows, ids), meta=np.empty((0, 0), ids.dtype), name=name)
        elif ids is not None:
            found = name_rows(ids, found)
        return found, finish(scores, content)

    def best_items(
        self, scorer: Scorer, items: Sequence[Matrix], seen: Seen | None, users: np.ndarray, n: int, known: bool
    ) -> Best:
        """`items` is the embedding if they are `known`, and their content otherwise."""
        dense = scorer.users.dense
        batch = min(max(_VALUES_PER_PASS // (3 * n + dense.shape[1]), 1), len(users))
        postings = 0 if scorer.users.postings is None else scorer.users.postings.nbytes
        needs = self._needs(self.fold_in.projector.nbytes + batch * dense[0].nbytes + 2 * postings, 0)
        needs = replace(
            needs,
            total_bytes=16 * batch * n,
            driver_bytes=needs.driver_bytes + 32 * len(users) * n,
            row_work=batch * dense.shape[1],
        )
        views = self._prepare([*items, *([] if seen is None else [seen.pairs])], needs)
        candidates = Views(views.matrices[: len(items)], views.dtype)
        # Tasks need the scorer's rule for items, but only this batch's users.
        best = Best(len(users), n, dense.dtype)
        for part in slices(len(users), batch):
            chosen = replace(scorer, users=scorer.users.take(users[part]))
            read = partial(_read_embedding if known else partial(_read_items, chosen), candidates)
            hidden = None if seen is None else Seen(views.matrices[-1], seen.columns[users[part]])
            step = partial(_offer_items, read, chosen.users, hidden)
            found = self.engine.map_reduce(step, partial(Best, part.stop - part.start, n, dense.dtype))
            best.scores[part], best.numbers[part] = found.scores, found.numbers
        return best

    def nearest_items(self, embedding: Matrix, queries: Rows, n: int) -> Best:
        """Rank the known items by cosine. `queries` holds their row numbers, or other items' embeddings."""
        batch = min(max(_VALUES_PER_PASS // (3 * n + self.fold_in.rank), 1), len(queries))
        needs = self._needs(3 * batch * self.fold_in.projector[0].nbytes, 0)
        needs = replace(
            needs,
            total_bytes=16 * batch * n,
            driver_bytes=needs.driver_bytes + 32 * len(queries) * n,
            row_work=batch * self.fold_in.rank,
        )
        views = self._prepare([embedding], needs)
        best = Best(len(queries), n, views.dtype)
        for part in slices(len(queries), batch):
            vectors = queries[part]
            if vectors.ndim == 1:
                rows, places = np.unique(vectors, return_inverse=True)
                vectors = to_dense(take_rows(self.engine, views, rows)[0])[places]
            step = partial(_offer_similar, Queries(unit_rows(vectors)), views)
            found = self.engine.map_reduce(step, partial(Best, len(vectors), n, views.dtype))
            best.scores[part], best.numbers[part] = found.scores, found.numbers
        return best

    def _needs(self, shared_bytes: int, sample_bytes: int) -> Needs:
        return Needs(
            row_bytes=5 * self.fold_in.projector[0].nbytes + sample_bytes,
            sample_bytes=sample_bytes,
            shared_bytes=shared_bytes,
            total_bytes=0,
            driver_bytes=max(self.held_bytes - shared_bytes, 0),
            rank=self.fold_in.rank,
            temporary_bytes=TILE_BYTES,
            weighted=True,
        )

    def _scoring_needs(self, scorer: Scorer, sample_bytes: int) -> Needs:
        needs = self._needs(int(scorer.nbytes * (1 + sum(SHARES))), sample_bytes)
        row_bytes = needs.row_bytes + 3 * scorer.users.dense[0].nbytes
        return replace(needs, row_bytes=row_bytes, row_work=scorer.users.dense.size)

    def _prepare(self, matrices: Sequence[Matrix], needs: Needs) -> Views:
        dtype = self.fold_in.projector.dtype
        self.engine.make_plan(matrices, dtype, needs)
        return Views(self.engine.prepare(matrices), dtype)

    def _lasting(self, matrix: Matrix) -> Matrix:
        """The engine's copy of a Dask array ends with the engine."""
        is_copy = any(files.contains(self.engine.scratch.url, url) for url in matrix.urls)
        return gather(self.engine, matrix.stream(), matrix.name, in_memory=False) if is_copy else matrix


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
    scorer: Scorer, shortlists: Sequence[Shortlist], content: Views, numbers: Rows, scores: Rows, rows: slice
) -> None:
    best = find_best(_read_items(scorer, content, rows), scorer.users, shortlists, scores.shape[1])
    numbers[rows], scores[rows] = best.numbers, best.scores


def _offer_items(
    read: Callable[[slice], Queries], users: Candidates, seen: Seen | None, rows: slice, best: Best
) -> None:
    hidden = np.zeros((2, 0), np.int64)  # items, rising, above their users
    if seen is not None:
        pairs = to_scipy(read_edges(seen.pairs, rows, np.dtype(float)))
        pairs.resize(pairs.shape[0], pairs.shape[1] + 1)  # Column −1 is empty.
        hidden = np.array(pairs[:, seen.columns].nonzero(), np.int64)
    for tile, columns, scores in score_tiles(read(rows), users):
        places = hidden[:, slice(*np.searchsorted(hidden[0], [tile.start, tile.stop]))] - [
            [tile.start],
            [columns.start],
        ]
        scores[tuple(places[:, (places[1] >= 0) & (places[1] < scores.shape[1])])] = -np.inf
        best.offer_columns(scores, numbers_in(columns), rows.start + numbers_in(tile))


def _offer_similar(queries: Queries, embedding: Views, rows: slice, best: Best) -> None:
    items = _read_embedding(embedding, rows).dense
    if len(queries.dense) > items.shape[1]:
        best.search(queries, Candidates(unit_rows(items)), numbers_in(rows))
        return
    # There are fewer scores to scale than values.
    scores, lengths = all_scores(queries, Candidates(items)), np.sqrt(np.vecdot(items, items))
    best.offer(scores / np.where(lengths > 0, lengths, 1), np.arange(len(scores)), numbers_in(rows))
