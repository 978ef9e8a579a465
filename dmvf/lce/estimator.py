"""The LCE estimator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from dmvf.algorithms import neighbors
from dmvf.algorithms.estimator import Estimator, finish, is_lazy
from dmvf.algorithms.gathering import gather
from dmvf.algorithms.graph import Laplacian, require_symmetric
from dmvf.algorithms.iteration import Stopping
from dmvf.algorithms.parameters import draw_seed, require_choice, require_integer, require_number
from dmvf.algorithms.progress import Progress
from dmvf.algorithms.ranking import Best, Candidates
from dmvf.algorithms.survey import Summary, survey, survey_here
from dmvf.algorithms.tfidf import learn_idf, weigh
from dmvf.engine.engine import Engine
from dmvf.engine.passes import one_blas_thread
from dmvf.engine.plan import Plan
from dmvf.engine.views import Views, is_several
from dmvf.errors import InputError
from dmvf.kernels.products import by_columns_if_faster
from dmvf.lce.blending import learn_scorer, with_blending
from dmvf.lce.blocks import STEPS, Problem, column_ranges
from dmvf.lce.inputs import Inputs, open_inputs, open_seen, open_start
from dmvf.lce.naming import find_rows, name_feature, name_rows
from dmvf.lce.scoring import BlendedScorer, FoldIn, Scorer
from dmvf.lce.serving import Service
from dmvf.lce.solver import MIN_ITERATIONS, Solver, fit_needs
from dmvf.storage.checkpoints import Checkpoint
from dmvf.storage.files import Location
from dmvf.storage.matrices import DenseMatrix, Matrix

MAX_COMPONENTS = 10_000
MAX_RECOMMENDATIONS = 10_000


class LCE(Estimator):
    """Local Collective Embeddings: non-negative factors of items' content and interactions, with one embedding.

    Minimises, over W, Hs, Hu ≥ 0 and with L the Laplacian of an item graph,

        α‖Xs − W·Hs‖² + (1 − α)‖Xu − W·Hu‖² + β·tr(WᵀLW) + λ(‖W‖² + ‖Hs‖² + ‖Hu‖²)

    Parameters
    ----------
    n_components : int
        The rank k.
    content_weight, graph_weight, regularization : float
        α, β and λ. Without interactions, α is 1.
    n_neighbors : int
        Neighbours of each item, when `fit` builds the graph.
    solver : "cd" or "mu"
        Coordinate descent, or the authors' multiplicative updates.
    scoring : "auto" or "clipped"
        How new items are scored. "auto" blends a regression on the factors with the users' profiles. "clipped" is
        the authors' rule: least squares, clipped at zero, times Hu.
    preprocess : "auto" or None
        "auto" weighs counts by (1 + ln tf)·idf and gives every row length 1. None uses the matrices as given.
    max_iter, tol, atol
        Stop when the objective moves by at most `tol` of itself, or by `atol`. With both 0, run every iteration.
    random_state : int, Generator or None
    dtype : "float32", "float64" or None
        None is float32 if the only floats in the input are float32.
    max_memory : str, int or None
        The resident size of this process, or of each worker. None is half of what the process may use.
    n_jobs : int or None
        Threads, when there is no cluster. None is every core.
    work_dir : path, URL or None
        Where to keep what does not fit in memory. On a cluster, all workers must share it.
    checkpoint : path, URL or None
        Where to save progress. The same call again resumes from it.
    verbose : int
        Whether to report progress on standard error.

    Attributes
    ----------
    embedding_ : (items, k)
        W. A NumPy array if the input was in memory, and a Dask array otherwise.
    content_components_ : (k, features), or a list of them if `content` was a list or a dict
        Hs.
    user_components_ : (k, users) or None
        Hu.
    idf_ : a list with an array for each content view, or None
        The features' weights, which new items get too.
    row_ids_, user_ids_, feature_names_
        The input's own names for the items, the users and each view's features, or None.
    n_iter_, converged_, objective_history_
    """

    _SAVED = (*Estimator._SAVED, "content_components_", "user_components_", "idf_", "user_ids_", "blend_")
    _PREPROCESSING = ("auto", None)

    def __init__(
        self,
        n_components: int = 100,
        *,
        content_weight: float = 0.5,
        graph_weight: float = 0.05,
        regularization: float = 0.5,
        n_neighbors: int = 1,
        solver: str = "cd",
        scoring: str = "auto",
        preprocess: str | None = "auto",
        max_iter: int = 200,
        tol: float = 1e-4,
        atol: float = 0.0,
        random_state: Any = None,
        dtype: Any = None,
        max_memory: str | int | None = None,
        n_jobs: int | None = None,
        work_dir: Location | None = None,
        checkpoint: Location | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.content_weight = content_weight
        self.graph_weight = graph_weight
        self.regularization = regularization
        self.n_neighbors = n_neighbors
        self.solver = solver
        self.scoring = scoring
        self.preprocess = preprocess
        self.max_iter = max_iter
        self.tol = tol
        self.atol = atol
        self.random_state = random_state
        self.dtype = dtype
        self.max_memory = max_memory
        self.n_jobs = n_jobs
        self.work_dir = work_dir
        self.checkpoint = checkpoint
        self.verbose = verbose

    @property
    def embedding_(self) -> Any:
        return self._per_sample_result("embedding_")

    def plan(self, content: Any, interactions: Any = None, graph: Any = None) -> Plan:
        """Return the memory, disk, passes and block sizes that `fit` would use."""
        self._check_parameters()
        with self._engine() as engine:
            self._plan(engine, content, interactions, graph)
            return engine.plan

    def fit(self, content: Any, interactions: Any = None, graph: Any = None, init: Any = None) -> Self:
        """Learn the embedding and the components.

        Parameters
        ----------
        content : (items, features), or a list or dict of such matrices
        interactions : (items, users), optional
            Without them, this is NMF of the content.
        graph : (items, items), optional
            Symmetric and non-negative. If None and `graph_weight` > 0, it is built from the content.
        init : (W, Hs, Hu), optional
            Starting factors, shaped like the fitted attributes.
        """
        with self._fitting() as (engine, progress):
            seed = draw_seed(self.random_state)
            inputs = self._plan(engine, content, interactions, graph)
            start = None if init is None else open_start(engine, init, inputs, self.n_components)

            progress.say(f"checking {engine.plan.n_rows:,} items")
            ready = Views(engine.prepare(inputs.matrices), inputs.dtype)
            summaries, checkpoint = self._check_values(engine, inputs, ready, start)
            items = Views(ready.matrices[: inputs.n_content], inputs.dtype)
            idf = None if self.preprocess is None else learn_idf(engine, items)
            data = weigh(Views(ready.matrices[: len(inputs.views)], inputs.dtype), idf)
            if idf is not None:
                summaries = survey(engine, data, non_negative=True, with_digest=False)

            given_graph = None if inputs.graph is None else ready.matrices[-1]
            laplacian = self._laplacian(engine, progress, weigh(items, idf), given_graph, checkpoint)
            solver = Solver(engine, self._problem(engine, data, inputs), summaries, laplacian, self.solver, seed, start)
            stopping = Stopping(self.max_iter, self.tol, self.atol, MIN_ITERATIONS[self.solver])
            state = self._minimize(solver, stopping, checkpoint, progress)
            components = [state.components[columns, : self.n_components].T for columns in column_ranges(data.widths)]
            embedding = state.embedding
            del solver, state, laplacian  # The scorer needs their room.

            fold_in, blend = self._fold_in_of(components[: inputs.n_content], idf, interactions is not None), None
            if interactions is not None and self.scoring == "auto":
                progress.say("learning to score new items")
                blend = learn_scorer(engine, data, fold_in, summaries[-1]).to_arrays()

        self.content_components_ = components[: inputs.n_content] if is_several(content) else components[0]
        self.user_components_ = None if interactions is None else components[-1]
        user_ids = None if interactions is None else inputs.views[-1].column_ids
        self.user_ids_ = None if user_ids is None else user_ids[:]
        self.idf_, self.blend_, self._fold_in = idf, blend, fold_in
        self._record_fit(content, inputs.content, is_lazy(inputs.views), embedding_=embedding)
        return self

    def fit_transform(self, content: Any, interactions: Any = None, graph: Any = None, init: Any = None) -> Any:
        """Fit, and return `embedding_`."""
        return self.fit(content, interactions, graph, init).embedding_

    def transform(self, content: Any) -> Any:
        """Embed new items from their content alone: max(0, x·Hsᵀ(Hs·Hsᵀ + (λ/α)·I)⁺), of shape (items, k).

        With `scoring="clipped"`, the term in λ is left out.
        """
        with self._serving() as service:
            matrices = self._open_new(service.engine, content, "content")
            return finish(service.embed(matrices), matrices)

    def predict(self, content: Any) -> Any:
        """Score every user for new items, in a matrix of shape (items, users)."""
        with self._serving() as service:
            return service.score(self._scorer(), self._open_new(service.engine, content, "content"))

    def recommend_users(self, content: Any, n: int = 10) -> tuple[Any, Any]:
        """Return the IDs and scores of the `n` best users for each new item, best first, of shape (items, n).

        A user without an ID is named by column number. Ties go to the earlier user.
        """
        with self._serving(n) as service:
            scorer, matrices = self._scorer(), self._open_new(service.engine, content, "content")
            return service.best_users(scorer, matrices, min(n, len(scorer.users.dense)), self.user_ids_)

    def recommend_items(
        self, users: Any = None, content: Any = None, n: int = 10, *, exclude: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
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
        """
        with self._serving(n) as service:
            scorer = self._scorer(known=content is None)
            n_users = len(scorer.users.dense)
            rows = np.arange(n_users) if users is None else find_rows(self.user_ids_, n_users, users, "user")
            items = [self._known_items()] if content is None else self._open_new(service.engine, content, "content")
            seen = None if exclude is None else open_seen(service.engine, exclude, items, n_users, self.user_ids_)
            best = service.best_items(scorer, items, seen, rows, min(n, len(items[0])), known=content is None)
            ids = next((matrix.row_ids for matrix in items if matrix.row_ids is not None), None)
            return name_rows(ids, best.numbers), best.scores

    def similar_items(self, items: Any = None, content: Any = None, n: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """Return the IDs and cosines of the `n` fitted items whose embeddings are nearest, of shape (items, n).

        Give either the IDs of fitted `items`, which are left out of their own lists, or new items' `content`.
        """
        if (items is None) == (content is None):
            raise InputError("Pass either items, the IDs of fitted items, or content, for new ones.")
        with self._serving(n) as service:
            known = self._known_items()
            if content is None:
                rows = find_rows(known.row_ids, len(known), items, "item")
                scores, numbers = service.nearest_items(known, rows, min(n + 1, len(known))).without(rows)
            else:
                embedding = service.embed(self._open_new(service.engine, content, "content"))
                best = service.nearest_items(known, embedding, min(n, len(known)))
                scores, numbers = best.scores, best.numbers
            return name_rows(known.row_ids, numbers), scores

    def top_features(self, n: int = 10) -> list[list[dict[str, Any]]]:
        """Return each component's `n` heaviest features, heaviest first, as dicts of view, feature and weight."""
        self._require_fitted()
        require_integer("n", n, 1, MAX_RECOMMENDATIONS)
        best = Best(self._fold_in.rank, n, self._fold_in.projector.dtype)
        for view, columns in zip(self._content_views(), column_ranges(self.view_widths_), strict=True):
            best.offer(slice(None), view, columns.start)
        naming = self.view_widths_, self.feature_names_, self.view_names_
        return [
            [{**name_feature(j, *naming), "weight": w} for w, j in zip(weights, columns, strict=True) if w > 0]
            for weights, columns in zip(best.scores.tolist(), best.numbers.tolist(), strict=True)
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_integer("n_components", self.n_components, 1, MAX_COMPONENTS)
        require_integer("n_neighbors", self.n_neighbors, 1, neighbors.MAX_NEIGHBORS)
        require_number("content_weight", self.content_weight, 0, 1)
        for name in ("graph_weight", "regularization", "atol"):
            require_number(name, getattr(self, name))
        require_choice("solver", self.solver, STEPS)
        require_choice("scoring", self.scoring, ["auto", "clipped"])

    @classmethod
    def _from_bundle(cls, record: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        model = super()._from_bundle(record, arrays)
        with one_blas_thread():
            model._fold_in = model._fold_in_of(model._content_views(), model.idf_, model.user_components_ is not None)
        return model

    def _plan(self, engine: Engine, content: Any, interactions: Any, graph: Any) -> Inputs:
        inputs = open_inputs(engine, content, interactions, graph if self.graph_weight > 0 else None, self.dtype)
        n_items, builds_graph = len(inputs.views[0]), self.graph_weight > 0 and graph is None
        n_given = None if inputs.graph is None else inputs.graph.n_values
        n_edges = 2 * n_items * min(self.n_neighbors, n_items) if builds_graph else n_given
        needs = fit_needs(inputs.views, int(self.n_components), inputs.dtype, n_edges)
        needs = replace(needs, weighted=self.preprocess is not None)
        if builds_graph:
            needs = neighbors.with_search(needs, inputs.content, self.n_neighbors)
        if interactions is not None and self.scoring == "auto":
            needs = with_blending(needs, inputs.views)
        engine.make_plan(inputs.matrices, inputs.dtype, needs)
        return inputs

    def _check_values(
        self, engine: Engine, inputs: Inputs, ready: Views, start: Sequence[Matrix] | None
    ) -> tuple[Sequence[Summary], Checkpoint | None]:
        summaries = survey(engine, ready, non_negative=True, with_digest=self.checkpoint is not None)
        identities = {n: s.identity(m.shape) for n, s, m in zip(inputs.names, summaries, ready.matrices, strict=True)}
        for index, factor in enumerate(start or ()):
            identities[f"init {index}"] = survey_here(factor, inputs.dtype).identity(factor.shape)
        if inputs.graph is not None:
            require_symmetric(engine, ready.matrices[-1])
        return summaries[: len(inputs.views)], self._open_checkpoint(engine, identities)

    def _laplacian(
        self, engine: Engine, progress: Progress, content: Views, graph: Matrix | None, checkpoint: Checkpoint | None
    ) -> Laplacian | None:
        if self.graph_weight == 0:
            return None
        if graph is None and checkpoint is not None and (saved := checkpoint.load_graph()) is not None:
            graph = gather(engine, saved.stream(), saved.name, engine.plan.results_in_memory)
        if graph is None:
            progress.say("building the neighbour graph")
            graph = neighbors.build_graph(engine, content, self.n_neighbors)
            if checkpoint is not None:
                checkpoint.save_graph(graph)
        return Laplacian(engine, graph, content.dtype)

    def _problem(self, engine: Engine, data: Views, inputs: Inputs) -> Problem:
        alpha, n_content = float(self.content_weight), inputs.n_content
        weights = [1.0] * n_content if len(data.widths) == n_content else [*[alpha] * n_content, 1 - alpha]
        kept = engine.keep(data, by_columns_if_faster)
        return Problem(kept, weights, int(self.n_components), float(self.graph_weight), float(self.regularization))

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

    @contextmanager
    def _serving(self, n: int = 1) -> Iterator[Service]:
        self._require_fitted()
        require_integer("n", n, 1, MAX_RECOMMENDATIONS)
        held = [self._fold_in.projector, *self._content_views(), self.user_components_, *(self.blend_ or {}).values()]
        with self._engine() as engine:
            yield Service(engine, self._fold_in, sum(array.nbytes for array in held if array is not None))
