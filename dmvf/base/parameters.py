"""An estimator's parameters, and their checks."""

import copy
import inspect
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from dmvf.errors import InputError, suggest

# Places on the machine that ran the fit. They are not saved with a model.
LOCATIONS = ("work_dir", "checkpoint")
# These say how to run a fit, and not what to fit.
RUN_SETTINGS = (*LOCATIONS, "max_memory", "n_jobs", "verbose")


class Parameters:
    """The constructor's arguments, as scikit-learn's `clone`, pipelines and searches read and set them.

    Its `BaseEstimator` would do this, but takes longer to import than all else that a small job does.
    """

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name. None of them is an estimator, so `deep` changes nothing."""
        return {name: getattr(self, name) for name in sorted(self._defaults())}

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters by name, and return the estimator."""
        known = self._defaults()
        if unknown := sorted(parameters.keys() - known):
            raise InputError(f"{type(self).__name__} has no parameter {unknown[0]!r}. {suggest(unknown[0], known)}")
        for name, value in parameters.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = {name: value for name, value in self.get_params().items() if repr(value) != repr(defaults[name])}
        return f"{type(self).__name__}({', '.join(f'{name}={v!r}' for name, v in changed.items())})"

    def _with(self, **changes: Any) -> Self:
        """Return a copy that is not fitted, with these parameters changed."""
        return type(self)(**copy.deepcopy(self.get_params())).set_params(**changes)

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        arguments = inspect.signature(cls).parameters.values()
        return {argument.name: argument.default for argument in arguments if argument.kind != argument.VAR_KEYWORD}


def require_integer(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise InputError(f"{name} is {value!r}. It must be a whole number {_range(least, most)}.")


def require_number(name: str, value: Any, least: float = 0, most: float = math.inf) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        raise InputError(f"{name} is {value!r}. It must be a number {_range(least, most)}.")


def require_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} is {value!r}. It must be one of {', '.join(map(repr, choices))}.")


def require_dtype(dtype: Any) -> None:
    require_choice("dtype", dtype_name(dtype), [None, "float32", "float64"])


def dtype_name(dtype: Any) -> str | None:
    try:
        return None if dtype is None else np.dtype(dtype).name
    except TypeError:
        return str(dtype)


def draw_seed(random_state: Any) -> int:
    """Turn None, a number, a `Generator` or a `RandomState` into the one seed of a fit."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**63, dtype=np.int64))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        require_integer("random_state", random_state, 0)
    return int(np.random.default_rng(random_state).integers(2**63))


def _range(least: float, most: float) -> str:
    return f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
