"""What a fitted LCE model can do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from dmvf.base.footprint import held_bytes
from dmvf.base.model import Model, finish
from dmvf.base.parameters import require_integer
from dmvf.engine.arguments import is_lazy
from dmvf.engine.blas import one_blas_thread
from dmvf.errors import InputError
from dmvf.kernels.blocks import indices_in
from dmvf.lce.passes import column_ranges
from dmvf.lce.serving.lists import MAX_RECOMMENDATIONS, Lists
from dmvf.lce.serving.naming import find_rows, name_feature
from dmvf.lce.serving.scoring import BlendedScorer, FoldIn, Scorer
from dmvf.lce.serving.seen import open_seen
from dmvf.lce.serving.service import Service
from dmvf.search.scores import Candidates
from dmvf.search.shortlists import Shortlist, make_shortlists
from dmvf.search.top_k import TopK
from dmvf.storage.batches import Axis
from dmvf.storage.ids import row_ids_of
from dmvf.storage.matrices import DenseMatrix, Matrix


class Recommender(Model):
    _SAVED = (*Model._SAVED, "content_components_", "user_components_", "idf_", "user_ids_", "blend_")

    content_weight: float
    regularization: float
    scoring: str
    content_components_: Any
    user_components_: np.ndarray | None
    idf_: Sequence[np.ndarray] | None
    user_ids_: np.ndarray | None
    blend_: dict[str, np.ndarray] | None
    _fold_in: FoldIn
    _held_bytes: int  # counted once, since that looks at every name
    _shortlisted: tuple[FoldIn | None, Sequence[Shortlist]] = (None, ())

    @property
    def embedding_(self) -> Any:
        return self._per_sample_result("embedding_")

    def fit_transform(
        self, content: Any, y: Any = None, graph: Any = None, init: Any = None, *, interactions: Any = None
    ) -> Any:
        """Fit, and return `embedding_`."""
        self.fit(content, y, graph, init, interactions=interactions)
        return self._as_output(self.embedding_, content, self._per_sample.get("row_ids_"))

    def transform(self, content: Any) -> Any:
        """Embed new items from their content alone: max(0, x·Hsᵀ(Hs·Hsᵀ + (λ/α)·I)⁺), of shape (items, k).

        With `scoring="clipped"`, the term in λ is left out.
        """
        with self._serving() as service:
            matrices = self._open_new(service.engine, content, "content")
            embedding = finish(service.embed(matrices), matrices)
        return self._as_output(embedding, content, row_ids_of(matrices))

    def predict(self, content: Any) -> Any:
        """Score every user for new items, in a matrix of shape (items, users)."""
        with self._serving() as service:
            return service.score(self._scorer(), self._open_new(service.engine, content, "content"))

    def recommend_users(self, content: Any, n: int = 10, *, as_table: bool = False) -> Any:
        """Return the IDs and scores of the `n` best users for each new item, best first, of shape (items, n).

        A user without an ID is named by column number. Ties go to the earlier user.

        With `as_table`, return batches for `dmvf.write_table` instead, which need not fit in memory.
        """
        with self._serving(n) as service:
            scorer, matrices = self._scorer(), self._open_new(service.engine, content, "content")
            n = min(n, len(scorer.users.dense))
            found = service.best_users(scorer, partial(self._shortlists_of, scorer), matrices, n)
        lists = Lists(Axis("item", row_ids_of(matrices)), Axis("user", self.user_ids_), *found)
        return lists if as_table else lists.lazily() if is_lazy(matrices) else lists.in_memory()

    def recommend_items(
        self, users: Any = None, content: Any = None, n: int = 10, *, exclude: Any = None, as_table: bool = False
    ) -> Any:
        """Return the IDs and scores of the `n` best items for each user, best first, of shape (users, n).

        Parameters
        ----------
        users : an ID or a list of them, optional
            By default, every user.
        content : (items, features), optional
            New items to choose from. By default, the fitted items, which are scored by W·Hu.
        exclude : (items, users), optional
            Pairs to leave out, such as the interactions of the fit. Where fewer than `n` items remain, the last
            places have score −∞ and ID −1, or None among text.
        as_table : bool
            As for `recommend_users`.
        """
        with self._serving(n, as_table) as service:
            scorer = self._scorer(known=content is None)
            n_users = len(scorer.users.dense)
            rows = np.arange(n_users) if users is None else find_rows(self.user_ids_, n_users, users, "user")
            items = [self._known_items()] if content is None else self._open_new(service.engine, content, "content")
            seen = None if exclude is None else open_seen(service.engine, exclude, items, n_users, self.user_ids_)
            found = service.best_items(scorer, items, seen, rows, min(n, len(items[0])), known=content is None)
            lists = Lists(Axis("user", self.user_ids_, rows), Axis("item", row_ids_of(items)), *found)
            return lists if as_table else lists.in_memory()

    def similar_items(self, items: Any = None, content: Any = None, n: int = 10, *, as_table: bool = False) -> Any:
        """Return the IDs and cosines of the `n` fitted items whose embeddings are nearest, of shape (items, n).

        Give either the IDs of fitted `items`, which are left out of their own lists, or new items' `content`.
        `as_table` is as for `recommend_users`.
        """
        if (items is None) == (content is None):
            raise InputError("Pass either items, the IDs of fitted items, or content, for new ones.")
        with self._serving(n, as_table) as service:
            known = self._known_items()
            if content is None:
                rows = find_rows(known.row_ids, len(known), items, "item")
                owner, found = Axis("item", known.row_ids, rows), service.nearest_items(known, rows, n)
            else:
                matrices = self._open_new(service.engine, content, "content")
                owner, found = Axis("item", row_ids_of(matrices)), service.nearest_items(known, matrices, n)
            lists = Lists(owner, Axis("similar_item", known.row_ids), *found)
            return lists if as_table else lists.in_memory()

    def top_features(self, n: int = 10) -> list[list[dict[str, Any]]]:
        """Return each component's `n` heaviest features, heaviest first, as dicts of view, feature and weight."""
        self._require_fitted()
        require_integer("n", n, 1, MAX_RECOMMENDATIONS)
        best = TopK(self._fold_in.rank, n, self._fold_in.projector.dtype)
        for view, columns in zip(self._content_views(), column_ranges(self.view_widths_), strict=True):
            best.offer(view, np.arange(len(view)), indices_in(columns))
        naming = self.view_widths_, self.feature_names_, self.view_names_
        return [
            [{**name_feature(j, *naming), "weight": w} for w, j in zip(weights, columns, strict=True) if w > 0]
            for weights, columns in zip(best.scores.tolist(), best.indices.tolist(), strict=True)
        ]

    @classmethod
    def _from_bundle(cls, record: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        model = super()._from_bundle(record, arrays)
        with one_blas_thread():
            model._fold_in = model._fold_in_of(model._content_views(), model.idf_, model.user_components_ is not None)
        model._count_held_bytes()
        return model

    def _record_fit(self, *arguments: Any, **per_sample: Any) -> None:
        super()._record_fit(*arguments, **per_sample)
        self._count_held_bytes()

    def _count_held_bytes(self) -> None:
        self._held_bytes = held_bytes([self._fold_in.projector, *(getattr(self, name) for name in self._SAVED)])

    def _fold_in_of(
        self, components: Sequence[np.ndarray], idf: Sequence[np.ndarray] | None, has_users: bool
    ) -> FoldIn:
        # With α = 0 the content's components vanish, and any ridge gives w = 0.
        alpha = (self.content_weight or 1) if has_users else 1
        return FoldIn.of(components, self.regularization / alpha if self.scoring == "auto" else 0, idf)

    def _content_views(self) -> list[np.ndarray]:
        fitted = self.content_components_
        return fitted if isinstance(fitted, list) else [fitted]

    def _known_items(self) -> Matrix:
        return DenseMatrix("the model", self._per_sample["embedding_"]).with_ids(self._per_sample.get("row_ids_"), None)

    def _scorer(self, known: bool = False) -> Scorer:
        if self.user_components_ is None:
            raise InputError("This model has no users to score. Fit it with interactions, or call transform.")
        if known or self.blend_ is None:
            return Scorer(self._fold_in, Candidates(self.user_components_.T))
        return BlendedScorer.from_arrays(self._fold_in, self.blend_)

    def _shortlists_of(self, scorer: Scorer) -> Sequence[Shortlist]:
        """Make them once for each fit: it takes longer than recommending a few items."""
        if self._shortlisted[0] is not scorer.fold_in:
            self._shortlisted = scorer.fold_in, make_shortlists(scorer.users)
        return self._shortlisted[1]

    @contextmanager
    def _serving(self, n: int = 1, as_table: bool = False) -> Iterator[Service]:
        self._require_fitted()
        require_integer("n", n, 1, MAX_RECOMMENDATIONS)
        with self._engine() as engine:
            yield Service(engine, self._fold_in, self._held_bytes, returns_lists_whole=not as_table)
