"""The LCE estimator."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse

from dmvf.algorithms import neighbors
from dmvf.algorithms.estimator import Estimator, finish, is_lazy
from dmvf.algorithms.graph import Laplacian, require_symmetric
from dmvf.algorithms.iteration import Stopping
from dmvf.algorithms.parameters import draw_seed, require_choice, require_integer, require_number
from dmvf.algorithms.survey import survey, survey_here
from dmvf.engine.engine import Engine
from dmvf.engine.plan import Needs, Plan
from dmvf.engine.views import Views, choose_dtype, is_several, name_views
from dmvf.errors import InputError
from dmvf.kernels.blocks import padded_zeros
from dmvf.kernels.products import by_columns_if_faster
from dmvf.lce.blocks import STEPS, Problem, fold_in_block, tiles_of
from dmvf.lce.solver import WARM_UP_ITERATIONS, Solver, fit_needs
from dmvf.storage.files import Location
from dmvf.storage.matrices import Matrix
from dmvf.storage.opening import as_matrix

MAX_COMPONENTS = 10_000
_SCORES_PER_CHUNK = 1 << 23


@dataclass(frozen=True)
class _Inputs:
    names: list[str]
    views: list[Matrix]  # the content, then any interactions
    n_content: int
    graph: Matrix | None
    dtype: np.dtype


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
        How new items are scored. Both mean the authors' rule: least squares, clipped at zero.
    preprocess : None
        The matrices are used as given.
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
    n_iter_, converged_, objective_history_
    """

    _SAVED = (*Estimator._SAVED, "content_components_", "user_components_")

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
        preprocess: str | None = None,
        max_iter: int = 200,
        tol: float = 1e-5,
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
            start = None if init is None else self._open_start(engine, init, inputs)
            given = inputs.views + ([] if inputs.graph is None else [inputs.graph])

            progress.say(f"checking {engine.plan.n_rows:,} items")
            ready = Views(engine.prepare(given), inputs.dtype)
            summaries = survey(engine, ready, non_negative=True, with_digest=self.checkpoint is not None)
            identities = {n: s.identity(m.shape) for n, s, m in zip(inputs.names, summaries, given, strict=True)}
            for index, factor in enumerate(start or ()):
                identities[f"init {index}"] = survey_here(factor, inputs.dtype).identity(factor.shape)
            if inputs.graph is not None:
                require_symmetric(engine, ready.matrices[-1])
            checkpoint = self._open_checkpoint(engine, identities)

            n_views = len(inputs.views)
            laplacian = None
            if self.graph_weight > 0:
                if inputs.graph is None:
                    progress.say("building the neighbour graph")
                    edges = self._build_graph(engine, Views(ready.matrices[: inputs.n_content], inputs.dtype))
                laplacian = Laplacian(engine, edges if inputs.graph is None else ready.matrices[-1], inputs.dtype)
            problem = self._problem(engine, Views(ready.matrices[:n_views], inputs.dtype), inputs.n_content)
            solver = Solver(engine, problem, summaries[:n_views], laplacian, self.solver, seed, start)
            min_iter = 2 if self.solver == "mu" else WARM_UP_ITERATIONS + 1
            state = self._minimize(solver, Stopping(self.max_iter, self.tol, self.atol, min_iter), checkpoint, progress)

        components = [state.components[columns, : self.n_components].T for columns in problem.columns]
        self.content_components_ = components[: inputs.n_content] if is_several(content) else components[0]
        self.user_components_ = None if interactions is None else components[-1]
        self._record_fit(content, inputs.views[: inputs.n_content], is_lazy(inputs.views), embedding_=state.embedding)
        return self

    def fit_transform(self, content: Any, interactions: Any = None, graph: Any = None, init: Any = None) -> Any:
        """Fit, and return `embedding_`."""
        return self.fit(content, interactions, graph, init).embedding_

    def transform(self, content: Any) -> Any:
        """Embed new items from their content alone: max(0, x·Hsᵀ(Hs·Hsᵀ)⁺), of shape (items, k)."""
        with self._engine() as engine:
            matrices = self._open_new(engine, content, "content")
            projector, rank = self._projector()
            needs = Needs(
                row_bytes=3 * projector[0].nbytes,
                sample_bytes=rank * projector.itemsize,
                shared_bytes=projector.nbytes,
                total_bytes=0,
                driver_bytes=projector.nbytes,
                rank=rank,
            )
            engine.make_plan(matrices, projector.dtype, needs)
            views = Views(engine.prepare(matrices), projector.dtype)
            embedding = engine.new_rows((rank,), projector.dtype)
            engine.collect(partial(fold_in_block, views, projector, embedding))
        return finish(embedding, matrices)

    def predict(self, content: Any) -> Any:
        """Score every user for new items: `transform(content)`·Hu, of shape (items, users)."""
        self._require_fitted()
        users = self.user_components_
        if users is None:
            raise InputError("This model has no users to score. Fit it with interactions, or call transform.")
        embedding = self.transform(content)
        if isinstance(embedding, np.ndarray):
            return embedding @ users
        height = min(max(_SCORES_PER_CHUNK // users.shape[1], 1), embedding.chunksize[0])
        embedding = embedding.rechunk({0: height})
        return embedding.map_blocks(
            np.matmul, users, chunks=(embedding.chunks[0], users.shape[1]), meta=embedding._meta
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_integer("n_components", self.n_components, 1, MAX_COMPONENTS)
        require_integer("n_neighbors", self.n_neighbors, 1)
        require_number("content_weight", self.content_weight, 0, 1)
        for name in ("graph_weight", "regularization", "atol"):
            require_number(name, getattr(self, name))
        require_choice("solver", self.solver, STEPS)
        require_choice("scoring", self.scoring, ["auto", "clipped"])

    def _plan(self, engine: Engine, content: Any, interactions: Any, graph: Any) -> _Inputs:
        sources = name_views(content, "content")
        n_content = len(sources)
        if interactions is not None:
            sources["interactions"] = interactions
        views = engine.open(sources)
        dtype, n_items = choose_dtype(self.dtype, views), len(views[0])
        opened, n_edges, search_bytes = None, None, 0
        if self.graph_weight > 0 and graph is not None:
            opened = _open_graph(engine, graph, n_items)
            sources["graph"], n_edges = graph, opened.n_values
        elif self.graph_weight > 0:
            neighbors.require_searchable(n_items)
            n_neighbors = min(self.n_neighbors, n_items)
            n_edges, search_bytes = 2 * n_items * n_neighbors, neighbors.search_bytes(n_items, n_neighbors)
        needs = fit_needs(views, int(self.n_components), dtype, n_edges, search_bytes)
        engine.make_plan(views + ([] if opened is None else [opened]), dtype, needs)
        return _Inputs(list(sources), views, n_content, opened, dtype)

    def _open_start(self, engine: Engine, init: Any, inputs: _Inputs) -> list[Matrix]:
        if not isinstance(init, list | tuple) or len(init) not in (2, 3):
            raise InputError("init must be (W, Hs, Hu), or (W, Hs) without interactions.")
        sources = {"init W": init[0], **name_views(init[1], "init Hs")}
        if len(init) == 3 and init[2] is not None:
            sources["init Hu"] = init[2]
        factors = [engine.open({name: source})[0] for name, source in sources.items()]
        expected = [
            (len(inputs.views[0]), self.n_components),
            *((self.n_components, v.shape[1]) for v in inputs.views),
        ]
        if (shapes := [factor.shape for factor in factors]) != expected:
            raise InputError(f"init has factors of shapes {shapes}. For this data and rank they must be {expected}.")
        if factors[0].is_sparse:
            raise InputError("init W is sparse. Pass it as a dense array.")
        return factors

    def _build_graph(self, engine: Engine, content: Views) -> Matrix:
        return engine.share(
            as_matrix(neighbors.neighbor_graph(engine, content, self.n_neighbors), "the neighbour graph")
        )

    def _problem(self, engine: Engine, data: Views, n_content: int) -> Problem:
        alpha = float(self.content_weight)
        weights = [1.0] * n_content if len(data.widths) == n_content else [*[alpha] * n_content, 1 - alpha]
        kept = engine.keep(data, by_columns_if_faster)
        return Problem(kept, weights, int(self.n_components), float(self.graph_weight), float(self.regularization))

    def _projector(self) -> tuple[np.ndarray, int]:
        """Return Hsᵀ(Hs·Hsᵀ)⁺, padded, and the rank. It is worked out in float64, a tile at a time."""
        fitted = self.content_components_
        views = fitted if isinstance(fitted, list) else [fitted]
        tiles = [view.T[tile] for view in views for tile in tiles_of(view.T)]
        gram = sum((tile.T.astype(float) @ tile for tile in tiles), np.zeros(1))
        # Dead and repeated components make it singular, up to the rounding of the components.
        inverse = np.linalg.pinv(gram, rtol=max(np.finfo(views[0].dtype).eps ** 2 * 100, 1e-13), hermitian=True)
        projector, row = padded_zeros(self.n_features_in_, len(gram), views[0].dtype), 0
        for tile in tiles:
            projector[row : row + len(tile), : len(gram)] = tile @ inverse
            row += len(tile)
        return projector, len(gram)


def _open_graph(engine: Engine, graph: Any, n_items: int) -> Matrix:
    (opened,) = engine.open({"graph": graph})
    if opened.shape != (n_items, n_items):
        raise InputError(
            f"{opened.name} has shape {opened.shape}. It needs a row and a column for each item: {(n_items, n_items)}."
        )
    if opened.in_memory and not opened.is_sparse:
        return as_matrix(
            scipy.sparse.csr_array(opened[:].astype(np.promote_types(opened.dtype, "f4"), copy=False)),
            "graph",
        )
    return opened
