"""Training and held-out items, apart and weighted, and the scores of a ranker on the latter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dmvf import metrics
from dmvf.engine.engine import Engine
from dmvf.engine.gathering import gather
from dmvf.engine.passes import Needs, Pass, spec
from dmvf.engine.views import Views
from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, Csr, cast, indices_in, slices, take
from dmvf.kernels.values.hashing import fingerprint
from dmvf.lce.graph import require_symmetric
from dmvf.lce.inputs import Inputs
from dmvf.model_selection.splitting import PARTS
from dmvf.preprocess.survey import survey
from dmvf.preprocess.tfidf import idf_of, weightings_of
from dmvf.preprocess.weighting import Weighting, add_nonzero_counts
from dmvf.search.scores import TILE_BYTES
from dmvf.search.top_k import TopK
from dmvf.storage.matrices import Matrix, from_scipy, to_scipy

STREAMING = Needs(row_bytes=16, sample_bytes=16, rank=16, weighted=True, passes="1")
# With fewer rows in a tile, reading the users' vectors would take longer than multiplying them.
_TILE_SCORES, _LEAST_TILE_ROWS = 1 << 21, 32
# Scoring users' lists takes several numbers for each place in them.
_PLACES_AT_ONCE, _PLACE_BYTES = 1 << 20, 64


@dataclass(frozen=True)
class Ranker:
    score: Callable[[Sequence[Block]], np.ndarray]  # from some items' weighted content to items × users
    nbytes: int  # what it holds
    work: int  # multiply-adds for one item
    temporary_bytes: int = 0
    dtype: DTypeLike = np.float32  # of the scores


class Holdout:
    """Everything that is learned, from the weighting to which users exist, comes from the training items alone."""

    def __init__(self, engine: Engine, inputs: Inputs, labels: np.ndarray, preprocess: str | None, rank: int) -> None:
        """`rank` is the highest that will be fitted."""
        # Gathering in memory takes two copies at once, beside the caller's own. A fit then holds its embedding too.
        held = 8 * sum(m.nbytes for m in inputs.matrices) + 2 * len(labels) * rank * inputs.dtype.itemsize
        self._fits_in_memory = held <= engine.resources.driver_memory // 2
        self.engine, self.dtype, self._inputs, self._labels = engine, inputs.dtype, inputs, labels
        engine.make_plan(inputs.matrices, inputs.dtype, STREAMING)
        ready = Views(engine.prepare(inputs.matrices), inputs.dtype)
        summaries = survey(engine, ready, non_negative=True, with_digest=True).views
        if inputs.graph is not None:
            require_symmetric(engine, ready.matrices[-1])
        self.identities = {
            n: s.identity(m.shape) for n, s, m in zip(inputs.names, summaries, ready.matrices, strict=True)
        }
        self.identities["split"] = f"{fingerprint(labels.astype(np.float32)[:, None] + 2, 0):016x}"

        self.sizes = {name: int(np.sum(labels == index)) for index, name in enumerate(PARTS)}
        counts = [np.zeros(view.shape[1], np.int64) for view in inputs.views]
        for view, view_counts in zip(inputs.views, counts, strict=True):
            for block in self._blocks(view, labels == 0):
                add_nonzero_counts(view_counts, block)
        self._users = np.flatnonzero(counts[-1])
        if not len(self._users):
            raise InputError("No training item has an interaction, so there is no user to recommend.")
        self.user_counts = counts[-1][self._users]
        self.row_values = sum(int(view_counts.sum()) for view_counts in counts[:-1]) / self.sizes["train"]
        idf = [idf_of(view_counts, self.sizes["train"], self.dtype) for view_counts in counts[:-1]]
        widths = [*map(len, idf), len(self._users)]
        self._weightings = [None] * len(widths) if preprocess is None else weightings_of(idf, widths)

        self.train = self.part("train")
        self.graph = (
            None if inputs.graph is None else self._copy(inputs.graph, labels == 0, np.flatnonzero(labels == 0))
        )

    def part(self, name: str, at_most: int | None = None) -> list[Matrix]:
        """Return the content and then the interactions of a part's items, or of an even sample of them."""
        chosen = self._labels == PARTS.index(name)
        if at_most is not None:
            rows = np.flatnonzero(chosen)
            chosen[np.delete(rows, slice(None, None, -(-len(rows) // at_most)))] = False
        columns = [*[None] * self._inputs.n_content, self._users]
        views = zip(self._inputs.views, columns, self._weightings, strict=True)
        return [self._copy(view, chosen, kept, weighting) for view, kept, weighting in views]

    def ready(self, matrices: Sequence[Matrix], needs: Needs, repeated: bool = False) -> Views:
        self.engine.make_plan(matrices, self.dtype, needs)
        return Views(self.engine.prepare(matrices, repeated), self.dtype)

    def measure(self, ranker: Ranker, items: Sequence[Matrix], n: int) -> dict[str, float]:
        """Rank the users for each of `items`, and keep the `n` best of them for each user."""
        n_items, n_users = items[-1].shape
        views = self.ready(items, measuring_needs(ranker, n_items, n_users, n))
        ndcg, best = self.engine.run(_ranking(ranker, n_items, n_users, n), [views, range(n_items)], [ranker])
        top = self._score_lists(best.indices, items[-1])
        return {"ndcg": float(ndcg / n_items), **{f"{name}@{n}": value for name, value in top.items()}}

    def _score_lists(self, lists: np.ndarray, relevance: Matrix) -> dict[str, float]:
        """Return the means over the users with a relevant item, taking some of them at a time."""
        counts, everything = np.zeros(len(lists), np.int64), np.ones(len(relevance), bool)
        for block in self._blocks(relevance, everything) if lists.size > _PLACES_AT_ONCE else ():
            add_nonzero_counts(counts, block)
        if not len(users := np.flatnonzero(counts)):
            return metrics.top_n_scores(lists, relevance)
        groups = [users[part] for part in slices(len(users), _PLACES_AT_ONCE // lists.shape[1])]
        found = [metrics.top_n_scores(lists[group], self._copy(relevance, everything, group)) for group in groups]
        sizes = list(map(len, groups))
        return {name: float(np.average([scores[name] for scores in found], weights=sizes)) for name in found[0]}

    def _blocks(self, matrix: Matrix, chosen: np.ndarray) -> Iterator[Block]:
        start = 0
        for block in matrix.stream():
            yield cast(take(block, np.flatnonzero(chosen[start : start + len(block)])), self.dtype)
            start += len(block)

    def _copy(
        self, matrix: Matrix, chosen: np.ndarray, columns: np.ndarray | None, weighting: Weighting | None = None
    ) -> Matrix:
        blocks = self._blocks(matrix, chosen)
        blocks = blocks if columns is None else (_take_columns(block, columns) for block in blocks)
        blocks = blocks if weighting is None else map(weighting.apply, blocks)
        return gather(self.engine, blocks, matrix.name, self._fits_in_memory and self.engine.plan.results_in_memory)


def measuring_needs(ranker: Ranker, n_items: int, n_users: int, n: int) -> Needs:
    """Return what `Holdout.measure` needs."""
    # The lists are scored once the threads have finished, and have left their room.
    scoring = Needs(task_bytes=_PLACE_BYTES * min(n_users * min(n, n_items), _PLACES_AT_ONCE))
    return STREAMING | Needs.of(_ranking(ranker, n_items, n_users, n)) | scoring


def _ranking(ranker: Ranker, n_items: int, n_users: int, n: int) -> Pass:
    tiles = spec(3, min(n_items, _tile_rows(n_users)), n_users)
    return Pass(
        _rank_items,
        shares=ranker.nbytes,
        sums=(spec(), TopK.spec(n_users, min(n, n_items), ranker.dtype)),
        task_temporaries=(ranker.temporary_bytes, TILE_BYTES, tiles),
        row_work=ranker.work + 50 * n_users,
    )


def _take_columns(block: Block, columns: np.ndarray) -> Block:
    return from_scipy(to_scipy(block)[:, columns]) if isinstance(block, Csr) else block.take(columns, axis=1)


def _tile_rows(n_users: int) -> int:
    return max(_TILE_SCORES // n_users, _LEAST_TILE_ROWS)


def _rank_items(items: Sequence[Block], rows: range, ranker: Ranker, total: tuple[np.ndarray, TopK]) -> None:
    (ndcg, best), (*content, relevance) = total, items
    for tile in slices(len(relevance), _tile_rows(relevance.shape[1])):
        scores = ranker.score([block[tile] for block in content])
        ndcg += len(scores) * metrics.ndcg(scores, to_scipy(relevance[tile]))
        best.offer_columns(scores, np.arange(scores.shape[1]), rows.start + indices_in(tile))
