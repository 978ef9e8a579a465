"""DeepMVC: its parameters and its fit."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from dmvf.base.iteration import Stopping
from dmvf.base.model import names_of
from dmvf.base.parameters import draw_seed, require_choice, require_integer
from dmvf.base.progress import Progress
from dmvf.deepmvc.clusters import Clusters
from dmvf.deepmvc.dataset import Dataset
from dmvf.deepmvc.init import starts
from dmvf.deepmvc.init.sketch import MAX_SKETCH_CLUSTERS
from dmvf.deepmvc.inputs import open_mask, prepare_samples
from dmvf.deepmvc.needs import fit_needs
from dmvf.deepmvc.solver import Solver
from dmvf.deepmvc.sweeping import score_counts
from dmvf.engine.arguments import choose_dtype, is_lazy, name_views
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.plan import Plan
from dmvf.errors import InputError
from dmvf.storage.files import Location
from dmvf.storage.frames import in_order_of
from dmvf.storage.matrices import Matrix

MAX_CLUSTERS = 100_000
MAX_LAYER_SIZE = 5_000


class DeepMVCModel(Clusters):
    """Multi-view clustering that weighs each view, and each sample in it, by how well it fits.

    Each view X_v is approximated by V·(U_1⋯U_r)ᵀ, with one indicator matrix V for all views. With e_vi the
    length of sample i's residual in view v, the objective is Σ_v a_v·Σ_i e_vi, where a_v = 0.5 / sqrt(Σ_i e_vi).

    Parameters
    ----------
    n_clusters : int
    hidden_layer_sizes : sequence of int
        The widths between the features and the clusters. They shape `layers_` and the layer-wise start.
    init : "auto", "spectral", "kmeans", "layerwise" or labels of shape (samples,)
        "spectral" clusters neighbour graphs of a sample. "auto" first looks for well-separated clusters.
        "kmeans" clusters all views side by side. "layerwise" is the authors' start.
    residuals : "current" or "previous"
        The labels at which residuals are taken. The authors use "previous", with which the objective can rise.
    preprocess : "auto" or None
        "auto" weighs counts by tf-idf and standardises other views. None uses the views as given.
    max_iter, tol
        Stop when the objective moves by at most `tol` of itself. With 0, run every iteration.
    random_state, dtype, max_memory, n_jobs, work_dir, checkpoint, verbose
        As for `LCE`.

    Attributes
    ----------
    labels_, outlier_scores_, margins_ : (samples,)
        As `score_new` describes them. NumPy arrays if the input was in memory, and Dask arrays otherwise.
    cluster_sizes_ : (clusters,)
    cluster_centers_, original_centers_ : list of (clusters, features), one for each view
        In the weighted views, and in the units of the input.
    layers_ : list of [U_1, …, U_r], one for each view
    view_weights_, mean_residuals_ : (views,)
        a_v, and the mean of e_vi.
    view_kinds_, feature_scales_ : list, one for each view
        "counts" and the columns' idf, "numbers" and their factors, or "given" and None.
    n_iter_, converged_, objective_history_
    """

    _METHOD = "DeepMVC"
    _PREPROCESSING = ("auto", None)

    def __init__(
        self,
        n_clusters: int = 10,
        *,
        hidden_layer_sizes: Sequence[int] = (100, 50),
        init: Any = "auto",
        residuals: str = "current",
        preprocess: str | None = "auto",
        max_iter: int = 100,
        tol: float = 1e-7,
        random_state: Any = None,
        dtype: Any = None,
        max_memory: str | int | None = None,
        n_jobs: int | None = None,
        work_dir: Location | None = None,
        checkpoint: Location | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.hidden_layer_sizes = hidden_layer_sizes
        self.init = init
        self.residuals = residuals
        self.preprocess = preprocess
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.dtype = dtype
        self.max_memory = max_memory
        self.n_jobs = n_jobs
        self.work_dir = work_dir
        self.checkpoint = checkpoint
        self.verbose = verbose

    def plan(self, views: Any, *, mask: Any = None) -> Plan:
        """Return the memory, disk, passes and block sizes that `fit` would use."""
        self._check_parameters()
        with self._engine() as engine:
            self._plan(engine, views, mask)
            return engine.plan

    def fit(self, views: Any, y: Any = None, *, mask: Any = None) -> Self:
        """Cluster the samples. `views` is a (samples, features) matrix, or a list or dict of them; `y` is ignored.

        A sample lacks a view where its row is all NaN, or where `mask`, of shape (samples, views), is False.
        """
        with self._fitting() as (engine, progress):
            matrices, identities, labels = self._plan(engine, views, mask), {}, None
            if not isinstance(self.init, str):
                given = in_order_of(matrices, self.init, "init")
                labels, identities["init"] = starts.read_labels(engine, given, int(self.n_clusters))
            data = self._read(engine, matrices, mask is not None, progress)
            for name, summary, matrix in zip(name_views(views, "view"), data.summaries, matrices, strict=False):
                identities[name] = summary.identity(matrix.shape)
            checkpoint = self._open_checkpoint(engine, identities)
            solver = Solver(data, int(self.n_clusters), self.residuals, partial(self._start, data, labels, progress))
            stopping = Stopping(self.max_iter, self.tol)
            results = self._minimize(engine, solver, partial(self._describe, data), stopping, checkpoint, progress)

        self._record_fit(views, matrices[: len(data.summaries)], is_lazy(matrices), **results)
        if (found := np.count_nonzero(self.cluster_sizes_)) < self.n_clusters:
            from sklearn.exceptions import ConvergenceWarning

            message = f"Only {found} of {self.n_clusters} clusters have samples. There may be too few distinct samples."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, views: Any, y: Any = None, *, mask: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(views, mask=mask).labels_

    def _engine(self) -> Engine:
        engine = super()._engine()
        engine.takes_missing_rows = True
        return engine

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_integer("n_clusters", self.n_clusters, 1, MAX_CLUSTERS)
        if np.ndim(self.hidden_layer_sizes) != 1:
            raise InputError(
                f"hidden_layer_sizes is {self.hidden_layer_sizes!r}. It must be a tuple such as (100, 50)."
            )
        for size in self.hidden_layer_sizes:
            require_integer("A hidden layer's size", size, 1, MAX_LAYER_SIZE)
        if isinstance(self.init, str | None):
            require_choice("init", self.init, ["auto", "spectral", "kmeans", "layerwise"])
        require_choice("residuals", self.residuals, ["current", "previous"])
        if self._start_name() == "spectral" and self.n_clusters > MAX_SKETCH_CLUSTERS:
            raise InputError(
                f'n_clusters is {self.n_clusters}, but init="spectral" is limited to {MAX_SKETCH_CLUSTERS}. '
                'Use init="auto" or "kmeans".'
            )

    def _start_name(self) -> str:
        if not isinstance(self.init, str):
            return "labels"
        return "kmeans" if self.init == "auto" and self.n_clusters > MAX_SKETCH_CLUSTERS else self.init

    def _n_start_clusters(self, n_samples: int) -> int:
        """Return the most clusters that the start makes."""
        sizes = [*self.hidden_layer_sizes, self.n_clusters]
        return int(min(sizes[0 if self._start_name() == "layerwise" else -1], n_samples))

    def _plan(self, engine: Engine, views: Any, mask: Any) -> list[Matrix]:
        """Return the opened views, and after them the mask if there is one."""
        matrices = engine.open(name_views(views, "view"))
        n_samples, dtype = len(matrices[0]), choose_dtype(self.dtype, matrices)
        if self.n_clusters > n_samples:
            raise InputError(
                f"n_clusters is {self.n_clusters}, but {matrices[0].name} has only {n_samples} samples (rows). "
                "Ask for fewer clusters, or transpose the views if their samples are in columns."
            )
        start = self._start_name(), self._n_start_clusters(n_samples)
        needs = fit_needs(matrices, int(self.n_clusters), *start, self.preprocess is not None, dtype)
        matrices += open_mask(engine, mask, matrices, names_of(views))
        engine.make_plan(matrices, dtype, needs)
        return matrices

    def _read(self, engine: Engine, matrices: list[Matrix], has_mask: bool, progress: Progress) -> Dataset:
        progress.say(f"checking {engine.plan.n_rows:,} samples")
        return Dataset(
            engine,
            prepare_samples(engine, matrices, has_mask, repeated=True),
            weighted=self.preprocess is not None,
            n_clusters=int(self.n_clusters),
            n_start_clusters=self._n_start_clusters(engine.plan.n_rows),
            seed=draw_seed(self.random_state),
            with_digest=self.checkpoint is not None,
        )

    def _sweep(self, views: Any, mask: Any, counts: Sequence[int]) -> list[dict[str, Any]]:
        """Score numbers of clusters up to `n_clusters`."""
        with self._fitting() as (engine, progress):
            data = self._read(engine, self._plan(engine, views, mask), mask is not None, progress)
            return score_counts(data, counts, progress)

    def _start(self, data: Dataset, labels: Rows | None, progress: Progress, present: Rows) -> starts.Start:
        progress.say("finding the first clusters")
        name, n_clusters = self._start_name(), int(self.n_clusters)
        if labels is not None:
            return starts.from_labels(data, present, n_clusters, labels)
        if name == "layerwise":
            return starts.layerwise(data, present, n_clusters, self.hidden_layer_sizes)
        if name == "kmeans":
            return starts.joint_kmeans(data, present, n_clusters)
        return starts.from_sample(data, n_clusters, name)
