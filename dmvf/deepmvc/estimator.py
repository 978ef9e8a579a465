"""The DeepMVC estimator."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from dmvf.algorithms.centres import Centres
from dmvf.algorithms.estimator import Estimator, finish, is_lazy
from dmvf.algorithms.iteration import Stopping
from dmvf.algorithms.parameters import draw_seed, require_choice, require_integer
from dmvf.algorithms.survey import survey
from dmvf.deepmvc import starts
from dmvf.deepmvc.blocks import measure_block
from dmvf.deepmvc.layers import fit_layers
from dmvf.deepmvc.solver import Solver, fit_needs
from dmvf.engine.engine import Engine
from dmvf.engine.plan import Needs, Plan
from dmvf.engine.views import Views, choose_dtype, name_views
from dmvf.errors import InputError
from dmvf.storage.files import Location
from dmvf.storage.matrices import Matrix

MAX_CLUSTERS = 100_000
MAX_LAYER_SIZE = 5_000


class DeepMVC(ClusterMixin, Estimator):
    """Multi-view clustering that weighs each view, and each sample in it, by how well it fits.

    Each view X_v is approximated by V·(U_1⋯U_r)ᵀ, with one indicator matrix V for all views. With e_vi the
    length of sample i's residual in view v, the objective is Σ_v a_v·Σ_i e_vi, where a_v = 0.5 / sqrt(Σ_i e_vi).

    Parameters
    ----------
    n_clusters : int
    hidden_layer_sizes : sequence of int
        The widths between the features and the clusters. They shape `layers_` and the layer-wise start.
    init : "auto", "kmeans", "layerwise" or labels of shape (samples,)
        "kmeans" (and "auto") clusters all views side by side. "layerwise" is the authors' start.
    residuals : "current" or "previous"
        The labels at which residuals are taken. The authors use "previous", with which the objective can rise.
    preprocess : None
        The views are used as given.
    max_iter, tol
        Stop when the objective moves by at most `tol` of itself. With 0, run every iteration.
    random_state, dtype, max_memory, n_jobs, work_dir, checkpoint, verbose
        As for `LCE`.

    Attributes
    ----------
    labels_ : (samples,)
        A NumPy array if the input was in memory, and a Dask array otherwise.
    cluster_centers_ : list of (clusters, features), one for each view
    layers_ : list of [U_1, …, U_r], one for each view
    view_weights_ : (views,)
        a_v.
    n_iter_, converged_, objective_history_
    """

    _SAVED = (*Estimator._SAVED, "cluster_centers_", "view_weights_", "cluster_weights_")

    def __init__(
        self,
        n_clusters: int = 10,
        *,
        hidden_layer_sizes: Sequence[int] = (100, 50),
        init: Any = "auto",
        residuals: str = "current",
        preprocess: str | None = None,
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

    @property
    def labels_(self) -> Any:
        return self._per_sample_result("labels_")

    @property
    def layers_(self) -> list[list[np.ndarray]]:
        # Worked out on demand: the first layer of a wide view can be far larger than its centres.
        self._require_fitted()
        sizes = self._fit_parameters["hidden_layer_sizes"]
        return [fit_layers(*view, sizes) for view in zip(self.cluster_centers_, self.cluster_weights_, strict=True)]

    def plan(self, views: Any) -> Plan:
        """Return the memory, disk, passes and block sizes that `fit` would use."""
        self._check_parameters()
        with self._engine() as engine:
            self._plan(engine, views)
            return engine.plan

    def fit(self, views: Any, y: Any = None) -> Self:
        """Cluster the samples. `views` is a (samples, features) matrix, or a list or dict of them; `y` is ignored."""
        with self._fitting() as (engine, progress):
            seed = draw_seed(self.random_state)
            matrices, dtype = self._plan(engine, views)
            identities, n_clusters = {}, int(self.n_clusters)
            if not isinstance(self.init, str):
                labels, identities["init"] = starts.read_labels(engine, self.init, n_clusters)

            progress.say(f"checking {engine.plan.n_rows:,} samples")
            data = engine.keep(Views(engine.prepare(matrices), dtype))
            summaries = survey(engine, data, non_negative=False, with_digest=self.checkpoint is not None)
            for name, summary, matrix in zip(name_views(views, "view"), summaries, matrices, strict=True):
                identities[name] = summary.identity(matrix.shape)
            checkpoint = self._open_checkpoint(engine, identities)

            def find_start() -> starts.Start:
                progress.say("finding the first clusters")
                if not isinstance(self.init, str):
                    return starts.from_labels(engine, data, n_clusters, labels)
                if self.init == "layerwise":
                    return starts.layerwise(engine, data, n_clusters, self.hidden_layer_sizes, seed)
                return starts.joint_kmeans(engine, data, n_clusters, seed)

            solver = Solver(engine, data, n_clusters, self.residuals, find_start)
            state = self._minimize(solver, Stopping(self.max_iter, self.tol), checkpoint, progress)

        self.cluster_centers_, self.view_weights_ = state.centres, state.view_weights
        self.cluster_weights_ = state.sums.totals * state.view_weights[:, None]
        self._record_fit(views, matrices, is_lazy(matrices), labels_=state.assignment.labels)
        if (found := np.count_nonzero(state.sums.sizes[0])) < n_clusters:
            message = f"Only {found} of {n_clusters} clusters have samples. There may be too few distinct samples."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, views: Any, y: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(views).labels_

    def transform(self, views: Any) -> Any:
        """Return each sample's distance to each cluster, Σ_v a_v·‖x_v − μ_v‖, of shape (samples, clusters)."""
        return self._measure(views, as_labels=False)

    def predict(self, views: Any) -> Any:
        """Return each sample's nearest cluster by `transform`, which is where it adds least to the objective."""
        return self._measure(views, as_labels=True)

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
            require_choice("init", self.init, ["auto", "kmeans", "layerwise"])
        require_choice("residuals", self.residuals, ["current", "previous"])

    def _plan(self, engine: Engine, views: Any) -> tuple[list[Matrix], np.dtype]:
        matrices = engine.open(name_views(views, "view"))
        n_samples, dtype = len(matrices[0]), choose_dtype(self.dtype, matrices)
        if self.n_clusters > n_samples:
            raise InputError(
                f"n_clusters is {self.n_clusters}, but {matrices[0].name} has only {n_samples} samples (rows). "
                "Ask for fewer clusters, or transpose the views if their samples are in columns."
            )
        n_start_clusters = 0
        if isinstance(self.init, str):
            first_layer = [*self.hidden_layer_sizes, self.n_clusters][0]
            n_start_clusters = min(first_layer, n_samples) if self.init == "layerwise" else self.n_clusters
        engine.make_plan(matrices, dtype, fit_needs(matrices, int(self.n_clusters), int(n_start_clusters), dtype))
        return matrices, dtype

    def _measure(self, views: Any, as_labels: bool) -> Any:
        with self._engine() as engine:
            matrices = self._open_new(engine, views, "view")
            n_clusters, dtype = len(self.cluster_centers_[0]), self.cluster_centers_[0].dtype
            result_bytes = 4 if as_labels else n_clusters * dtype.itemsize
            centre_bytes = (2 * n_clusters + 16) * self.n_features_in_ * dtype.itemsize
            needs = Needs(
                row_bytes=result_bytes,
                sample_bytes=result_bytes,
                shared_bytes=centre_bytes,
                total_bytes=0,
                driver_bytes=2 * centre_bytes,
                rank=n_clusters + 16,
            )
            engine.make_plan(matrices, dtype, needs)
            data = Views(engine.prepare(matrices), dtype)
            out = engine.new_rows((), np.int32) if as_labels else engine.new_rows((n_clusters,), dtype)
            engine.collect(partial(measure_block, data, Centres(self.cluster_centers_, dtype), self.view_weights_, out))
        return finish(out, matrices)
