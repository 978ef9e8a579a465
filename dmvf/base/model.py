"""What both methods share: settings, checkpoints, per-sample results, saving and loading.

Commands use these models as they are. `estimator.py` adds scikit-learn, which would double a small command's time.
"""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from dmvf import __version__
from dmvf.base.iteration import Result, Solver, State, Stopping, minimize
from dmvf.base.parameters import (
    LOCATIONS,
    RUN_SETTINGS,
    describe_generator,
    draw_seed,
    dtype_name,
    require_choice,
    require_dtype,
    require_integer,
    require_number,
)
from dmvf.base.progress import Progress
from dmvf.engine.arguments import is_lazy, is_named, name_views, spread_modalities
from dmvf.engine.engine import Engine, StoredRows
from dmvf.engine.lazy import as_dask
from dmvf.engine.resources import find_resources
from dmvf.engine.signals import exit_on_sigterm
from dmvf.errors import InputError
from dmvf.storage import files, locks
from dmvf.storage.bundles import write_bundle
from dmvf.storage.checkpoints import Checkpoint
from dmvf.storage.ids import Ids, detach_ids, row_ids_of
from dmvf.storage.matrices import Matrix
from dmvf.storage.overlap import require_apart
from dmvf.storage.pairing import first_difference
from dmvf.storage.publishing import publish


class Model:
    _METHOD: ClassVar[str]  # as saved models and messages name it
    # The fitted attributes that a saved model holds, beside the per-sample results: arrays and JSON values, also
    # nested in lists and dicts.
    _SAVED: ClassVar[tuple[str, ...]] = (
        "n_iter_",
        "converged_",
        "objective_history_",
        "view_names_",
        "view_widths_",
        "feature_names_",
        "readings_",
    )

    _PREPROCESSING: ClassVar[tuple[str | None, ...]] = (None,)

    _input_urls: Sequence[str] = ()

    preprocess: str | None
    max_iter: int
    tol: float
    random_state: Any
    dtype: Any
    max_memory: str | int | None
    n_jobs: int | None
    work_dir: files.Location | None
    checkpoint: files.Location | None
    verbose: int
    fit: Callable[..., Any]
    _first_draw: tuple[Any, Any, str | None] = (None, None, None)

    def save(self, path: files.Location, *, overwrite: bool = False) -> None:
        """Write the fitted model as a Zarr group, without pickle. It appears whole or not at all.

        `path` may be a URL. `overwrite` replaces a dmvf store there, once the new one is whole.
        """
        self._require_fitted()
        require_apart(path, self._input_urls)
        arrays: dict[str, Any] = dict(self._per_sample)
        record = {
            "method": self._METHOD,
            "dmvf_version": __version__,
            "parameters": self._fit_parameters,
            "results": {name: _set_arrays_aside(getattr(self, name), name, arrays) for name in self._SAVED},
            "per_sample": list(self._per_sample),
            "lazy": self._lazy,
        }
        with publish(path, overwrite) as url:
            write_bundle(url, "model", record, arrays)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name. None of them is an estimator, so `deep` changes nothing."""
        arguments = inspect.signature(type(self)).parameters.values()
        return {name: getattr(self, name) for name in sorted(a.name for a in arguments if a.kind != a.VAR_KEYWORD)}

    def check_parameters(self) -> None:
        """Raise `InputError` now for a parameter that `fit` would refuse."""
        self._check_parameters()
        draw_seed(copy.deepcopy(self.random_state))
        find_resources(self.max_memory, self.n_jobs, [])

    @classmethod
    def _from_bundle(cls, record: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        parameters = record["parameters"]
        model = cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in parameters.items()})
        model._fit_parameters, model._lazy = parameters, record["lazy"]
        model._per_sample = {name: arrays[name] if model._lazy else arrays[name][:] for name in record["per_sample"]}
        results = {"readings_": [None] * len(record["results"]["view_widths_"]), **record["results"]}
        for name in cls._SAVED:
            setattr(model, name, _put_arrays_back(results[name], arrays))
        return model

    @property
    def row_ids_(self) -> Any:
        """The fitted samples' own IDs, or None if the input had none."""
        self._require_fitted()
        return self._per_sample_result("row_ids_") if "row_ids_" in self._per_sample else None

    @property
    def n_features_in_(self) -> int:
        return sum(self.view_widths_)

    def __getstate__(self) -> dict[str, Any]:
        # A pickle must hold the results themselves: scratch files go away with this object.
        state = dict(super().__getstate__())  # type: ignore[call-overload]
        if "_per_sample" in state:
            state["_per_sample"] = {name: rows[:] for name, rows in self._per_sample.items()}
        return state

    def _with(self, **changes: Any) -> Self:
        """Return a copy that is not fitted, with these parameters changed."""
        return type(self)(**copy.deepcopy(self.get_params(deep=False)) | changes)

    def _as_output(self, values: Any, views: Any, row_ids: Ids | None) -> Any:
        """Return what `transform` found for these samples, in the form that the user asked for."""
        return values

    def _check_parameters(self) -> None:
        require_choice("preprocess", self.preprocess, self._PREPROCESSING)
        require_integer("max_iter", self.max_iter, 1)
        require_number("tol", self.tol)
        require_dtype(self.dtype)
        if self.n_jobs is not None:
            require_integer("n_jobs", self.n_jobs, -1024 if self.n_jobs else 1)

    def _engine(self) -> Engine:
        return Engine(self.max_memory, self.n_jobs, self.work_dir)

    @contextmanager
    def _fitting(self) -> Iterator[tuple[Engine, Progress]]:
        self._check_parameters()
        with ExitStack() as stack:
            stack.enter_context(exit_on_sigterm())
            if self.checkpoint is not None:
                stack.enter_context(locks.lock(files.locate(self.checkpoint)))
                self._note_generator()
            engine, progress = stack.enter_context(self._engine()), Progress(self._METHOD, self.verbose)
            engine.report = progress.say
            yield engine, progress

    def _note_generator(self) -> None:
        """A fit advances its generator, so a checkpoint knows one by the seed that it drew there first."""
        generator, checkpoint, _ = self._first_draw
        if generator is not self.random_state or checkpoint != self.checkpoint:
            self._first_draw = self.random_state, self.checkpoint, describe_generator(self.random_state)

    def _open_checkpoint(self, engine: Engine, inputs: Mapping[str, str]) -> Checkpoint | None:
        """`inputs` identifies each matrix by its contents."""
        if self.checkpoint is None:
            return None
        may_change = (*RUN_SETTINGS, "max_iter")
        parameters = {name: value for name, value in self._plain_parameters().items() if name not in may_change}
        job = {"method": self._METHOD, **parameters, "dtype": engine.plan.dtype, **inputs}
        if generator := self._first_draw[-1]:
            job["random_state"] = generator
        job["the order of the inputs"] = list(inputs)
        return Checkpoint(files.locate(self.checkpoint), job, engine.scratch.url)

    def _minimize(
        self,
        engine: Engine,
        solver: Solver[State],
        finish: Callable[[State], Result],
        stopping: Stopping,
        checkpoint: Checkpoint | None,
        progress: Progress,
    ) -> Result:
        result, history = minimize(engine, solver, finish, stopping, checkpoint, progress)
        if checkpoint is not None:
            checkpoint.hand_over_scratch()
        self.objective_history_ = np.array(history)
        self.n_iter_ = len(history)
        self.converged_ = bool(stopping.has_converged(history))
        return result

    def _record_fit(self, views: Any, opened: Sequence[Matrix], lazy: bool, **per_sample: Any) -> None:
        """`opened` are the views as `Engine.open` returned them. `per_sample` are results with a row a sample."""
        self.feature_names_ = [None if matrix.column_ids is None else matrix.column_ids[:] for matrix in opened]
        self._input_urls = [url for matrix in opened for url in matrix.urls]
        self.readings_ = [matrix.reading for matrix in opened]
        if (row_ids := row_ids_of(opened)) is not None:
            per_sample["row_ids_"] = detach_ids(row_ids, self.work_dir)
        self.view_names_ = names_of(views)
        self.view_widths_ = [matrix.shape[1] for matrix in opened]
        self._fit_parameters, self._lazy = self._plain_parameters(), lazy
        self._per_sample = {name: rows if lazy else rows[:] for name, rows in per_sample.items()}

    def _per_sample_result(self, name: str) -> Any:
        self._require_fitted()
        return as_dask(self._per_sample[name]) if self._lazy else self._per_sample[name]

    def _open_new(self, engine: Engine, views: Any, noun: str) -> list[Matrix]:
        """Open new samples' views, in the order of the fit, and check their columns."""
        self._require_fitted()
        if is_named(views := spread_modalities(views)) and self.view_names_ is not None:
            given = {str(name): view for name, view in views.items()}
            if sorted(given) != sorted(self.view_names_):
                raise InputError(
                    f"The model was fitted on the views {self.view_names_}, not {list(given)}. Pass those."
                )
            views = {name: given[name] for name in self.view_names_}
        matrices = engine.open(name_views(views, noun), list(zip(self.feature_names_, self.readings_, strict=True)))
        if len(matrices) != len(self.view_widths_):
            raise InputError(
                f"The model was fitted on {len(self.view_widths_)} views, and {len(matrices)} were given. "
                "Pass the same views, in the same order."
            )
        for matrix, width, names in zip(matrices, self.view_widths_, self.feature_names_, strict=True):
            if matrix.shape[1] != width:
                mend = "It looks transposed." if len(matrix) == width else "Give it the same columns, in order."
                raise InputError(
                    f"In {matrix.name}, X has {matrix.shape[1]} features, but {self._METHOD} is expecting "
                    f"{width} features as input. {mend}"
                )
            if (
                names is not None
                and matrix.column_ids is not None
                and (odd := first_difference(names, matrix.column_ids))
            ):
                raise InputError(
                    f"Column {odd[0]} of {matrix.name} is {odd[2]!r}, but was {odd[1]!r} in the fit. "
                    "Give it the same columns, in order."
                )
        return matrices

    def _require_fitted(self) -> None:
        if not hasattr(self, "_per_sample"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {self._METHOD} is not fitted yet. Call fit, or use dmvf.load.")

    def _plain_parameters(self) -> dict[str, Any]:
        """Return the parameters as JSON values. Generators and per-sample arrays become None."""
        parameters = {**self.get_params(deep=False), "dtype": dtype_name(self.dtype)}
        if not isinstance(parameters.get("init", ""), str):
            parameters["init"] = None
        return {name: _plain(value) for name, value in parameters.items() if name not in LOCATIONS}


def names_of(views: Any) -> list[str] | None:
    return [str(name) for name in views] if is_named(views := spread_modalities(views)) else None


def finish(rows: StoredRows, matrices: Sequence[Matrix]) -> Any:
    """Return a per-sample result: NumPy for input in memory, a Dask array otherwise."""
    return as_dask(rows) if is_lazy(matrices) else rows[:]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float) else None


def _set_arrays_aside(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """Return a fitted attribute as JSON, in which each array is replaced by its name in `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, list):
        return [_set_arrays_aside(item, f"{name}{index}_", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _set_arrays_aside(v, f"{name}{index}_", arrays) for index, (key, v) in enumerate(value.items())}
    return value


def _put_arrays_back(value: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_put_arrays_back(item, arrays) for item in value]
    if isinstance(value, dict):
        return (
            arrays[value["$array"]][:]
            if "$array" in value
            else {k: _put_arrays_back(v, arrays) for k, v in value.items()}
        )
    return value
