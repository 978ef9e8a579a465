"""Checks of an estimator's parameters."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from dmvf.errors import InputError


def require_integer(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise InputError(f"{name} is {value!r}. It must be a whole number {_range(least, most)}.")


def require_number(name: str, value: Any, least: float = 0, most: float = math.inf) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        raise InputError(f"{name} is {value!r}. It must be a number {_range(least, most)}.")


def require_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} is {value!r}. It must be one of {', '.join(map(repr, choices))}.")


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
