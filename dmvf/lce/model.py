"""LCE: its parameters, and the steps of a fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from dmvf.base.footprint import name_bytes
from dmvf.base.iteration import Stopping
from dmvf.base.parameters import draw_seed, require_choice, require_integer, require_number
from dmvf.base.progress import Progress
from dmvf.engine.arguments import is_lazy, is_several
from dmvf.engine.engine import Engine
from dmvf.engine.gathering import gather
from dmvf.engine.plan import Plan
from dmvf.engine.views import Views
from dmvf.lce.graph import Laplacian, require_symmetric
from dmvf.lce.inputs import Inputs, open_inputs, open_start
from dmvf.lce.passes import BandedViews, Problem
from dmvf.lce.serving.blending import blending_needs, learn_scorer
from dmvf.lce.serving.recommender import Recommender
from dmvf.lce.solver import MIN_ITERATIONS, SOLVERS, Solver, fit_needs
from dmvf.preprocess.survey import Summary, survey, survey_here
from dmvf.preprocess.tfidf import learn_idf, weigh
from dmvf.search import neighbors
from dmvf.storage.checkpoints import Checkpoint
from dmvf.storage.files import Location
from dmvf.storage.matrices import Matrix

MAX_COMPONENTS = 10_000


class LCEModel(Recommender):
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
        Where to keep what does not fit in memory. A cluster's workers use it directly if they can reach it.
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

    _METHOD = "LCE"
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

    def plan(self, content: Any, interactions: Any = None, graph: Any = None) -> Plan:
        """Return the memory, disk, passes and block sizes that `fit` would use."""
        self._check_parameters()
        with self._engine() as engine:
            self._plan(engine, content, interactions, graph)
            return engine.plan

    def fit(
        self, content: Any, y: Any = None, graph: Any = None, init: Any = None, *, interactions: Any = None
    ) -> Self:
        """Learn the embedding and the components.

        Parameters
        ----------
        content : (items, features), or a list or dict of such matrices
        interactions : (items, users), optional
            Pass them second, as `y`, or by name, in which case `y` is ignored. Without them, this is NMF.
        graph : (items, items), optional
            Symmetric and non-negative. If None and `graph_weight` > 0, it is built from the content.
        init : (W, Hs, Hu), optional
            Starting factors, shaped like the fitted attributes.
        """
        # A pipeline passes y by position even when it routes the interactions by name.
        interactions = y if interactions is None else interactions
        with self._fitting() as (engine, progress):
            seed = draw_seed(self.random_state)
            inputs = self._plan(engine, content, interactions, graph)
            start = None if init is None else open_start(engine, init, inputs, self.n_components)

            progress.say(f"checking {engine.plan.n_rows:,} items")
            ready = Views(engine.prepare(inputs.matrices, repeated=True), inputs.dtype)
            summaries, checkpoint = self._check_values(engine, inputs, ready, start)
            items = Views(ready.matrices[: inputs.n_content], inputs.dtype)
            idf = learn_idf(summaries, items)
            data = weigh(Views(ready.matrices[: len(inputs.views)], inputs.dtype), idf)
            if idf is not None:
                summaries = survey(engine, data, non_negative=True, with_digest=False).views

            given_graph = None if inputs.graph is None else ready.matrices[-1]
            problem = self._problem(inputs)
            laplacian = self._laplacian(engine, progress, problem, weigh(items, idf), given_graph, checkpoint)
            kept = engine.keep(BandedViews(data, problem.rank))
            solver = Solver(engine, kept, problem, summaries, laplacian, self.solver, seed, start)
            stopping = Stopping(self.max_iter, self.tol, self.atol, MIN_ITERATIONS[self.solver])
            embedding, components = self._minimize(engine, solver, solver.finish, stopping, checkpoint, progress)
            del solver, kept, laplacian  # The scorer needs their room.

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
        self._input_urls = [url for matrix in inputs.matrices for url in matrix.urls]
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_integer("n_components", self.n_components, 1, MAX_COMPONENTS)
        require_integer("n_neighbors", self.n_neighbors, 1, neighbors.MAX_NEIGHBORS)
        require_number("content_weight", self.content_weight, 0, 1)
        for name in ("graph_weight", "regularization", "atol"):
            require_number(name, getattr(self, name))
        require_choice("solver", self.solver, SOLVERS)
        require_choice("scoring", self.scoring, ["auto", "clipped"])

    def _plan(self, engine: Engine, content: Any, interactions: Any, graph: Any) -> Inputs:
        inputs = open_inputs(engine, content, interactions, graph if self.graph_weight > 0 else None, self.dtype)
        n_items, builds_graph = len(inputs.views[0]), self.graph_weight > 0 and graph is None
        n_given = None if inputs.graph is None else inputs.graph.n_values
        n_edges = 2 * n_items * min(self.n_neighbors, n_items) if builds_graph else n_given
        problem = self._problem(inputs)
        needs = fit_needs(problem, inputs.views, n_edges)
        needs = replace(needs, weighted=self.preprocess is not None or any(view.is_sparse for view in inputs.views))
        if builds_graph:
            needs = neighbors.with_search(needs, inputs.content, self.n_neighbors)
        if interactions is not None and self.scoring == "auto":
            needs |= blending_needs(problem, inputs.views)
        engine.make_plan(inputs.matrices, inputs.dtype, needs.holding(name_bytes(inputs.views)))
        return inputs

    def _check_values(
        self, engine: Engine, inputs: Inputs, ready: Views, start: Sequence[Matrix] | None
    ) -> tuple[Sequence[Summary], Checkpoint | None]:
        n_counted = 0 if self.preprocess is None else inputs.n_content
        summaries = survey(
            engine, ready, non_negative=True, with_digest=self.checkpoint is not None, n_counted=n_counted
        ).views
        identities = {n: s.identity(m.shape) for n, s, m in zip(inputs.names, summaries, ready.matrices, strict=True)}
        for index, factor in enumerate(start or ()):
            identities[f"init {index}"] = survey_here(factor, inputs.dtype).identity(factor.shape)
        if inputs.graph is not None:
            require_symmetric(engine, ready.matrices[-1])
        return summaries[: len(inputs.views)], self._open_checkpoint(engine, identities)

    def _laplacian(
        self,
        engine: Engine,
        progress: Progress,
        problem: Problem,
        content: Views,
        graph: Matrix | None,
        checkpoint: Checkpoint | None,
    ) -> Laplacian | None:
        if self.graph_weight == 0:
            return None
        if graph is None:
            graph = engine.share(self._build_graph(engine, progress, content, checkpoint), repeated=False)
        return Laplacian(engine, graph, problem.embedding_row)

    def _build_graph(self, engine: Engine, progress: Progress, content: Views, checkpoint: Checkpoint | None) -> Matrix:
        if checkpoint is not None and (saved := checkpoint.load_graph()) is not None:
            return gather(engine, saved.stream(), saved.name, engine.plan.results_in_memory)
        progress.say("building the neighbour graph")
        graph = neighbors.build_graph(engine, content, self.n_neighbors)
        if checkpoint is not None:
            checkpoint.save_graph(graph)
        return graph

    def _problem(self, inputs: Inputs) -> Problem:
        alpha, n_content, widths = float(self.content_weight), inputs.n_content, [v.shape[1] for v in inputs.views]
        weights = [1.0] * n_content if len(widths) == n_content else [*[alpha] * n_content, 1 - alpha]
        rank, beta = int(self.n_components), float(self.graph_weight)
        return Problem(widths, weights, rank, inputs.dtype, beta, float(self.regularization))
