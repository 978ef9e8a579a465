"""Checks of parameters, and the seed of a fit."""

import copy
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from dmvf.errors import InputError

# Places on the machine that ran the fit. They are not saved with a model.
LOCATIONS = ("work_dir", "checkpoint")
# These say how to run a fit, and not what to fit.
RUN_SETTINGS = (*LOCATIONS, "max_memory", "n_jobs", "verbose")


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


def describe_generator(random_state: Any) -> str | None:
    """Name a generator, for a checkpoint, by the seed that it would draw next. Return None for anything else."""
    if not isinstance(random_state, np.random.Generator | np.random.RandomState):
        return None
    return f"a generator that draws {draw_seed(copy.deepcopy(random_state))}"


def _range(least: float, most: float) -> str:
    return f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
