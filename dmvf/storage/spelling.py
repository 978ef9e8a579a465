"""One spelling for an ID, whatever type held it."""

import re
from decimal import Decimal
from typing import Any

import numpy as np

from dmvf.errors import InputError

# A number as programs write one, with a point and no grouping.
PLAIN_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
# A whole number in text, also as programs write one that they held as a float: 7, 7.0, 1e+05. "7.000" may be 7000.
WHOLE_NUMBER = r"(0|-?[1-9]\d*)([.,]00?|[.,]0{4,})?|-?\d(\.\d+)?e\+\d\d"
# Text that starts with apostrophes already gets one more, so that the guard can be taken off again.
_FORMULA = r"'*[=+\-@\t\r]"
_IDLE_TIME = re.compile(r"( 00:00:00)?(\.0+)?$")


def as_ids(values: Any) -> np.ndarray:
    """Return whole numbers as int64, and anything else as text."""
    array = values if isinstance(values, np.ndarray) else np.asarray(values, _exact_type(values))
    kind = array.dtype.kind
    if kind in "iu" and (array.size == 0 or array.max() < 2**63):
        return array.astype(np.int64, copy=False)
    if kind == "f" and array.size and np.isfinite(array).all() and (array == np.round(array)).all():
        _require_exact(array[np.abs(array).argmax()])
        return array.astype(np.int64)
    if kind == "O" and set(map(type, array)) <= {str}:
        return array
    return np.fromiter(map(str if kind in "fU" else _spell, array), object, len(array))


def with_guard(texts: Any) -> Any:
    """Put an apostrophe before Arrow text that a spreadsheet would run as a formula."""
    import pyarrow.compute

    return pyarrow.compute.replace_substring_regex(texts, f"^({_FORMULA})", r"'\1")


def without_guard(texts: Any) -> Any:
    import pyarrow.compute

    if not pyarrow.compute.starts_with(texts, "'").true_count:
        return texts
    return pyarrow.compute.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1")


def _exact_type(values: Any) -> type | None:
    """NumPy would pad a list's texts to the longest, and make floats of whole numbers beside a missing one."""
    if isinstance(values, list | tuple):
        return None if all(isinstance(v, int | np.integer) and abs(int(v)) < 2**63 for v in values) else object
    is_nullable = hasattr(getattr(values, "dtype", None), "na_value")
    return object if is_nullable and values.isna().any() else None


def _spell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating) and value.is_integer():
        _require_exact(value)
        return str(int(value))
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return str(int(value))
    if isinstance(value, np.datetime64) and not np.isnat(value):
        return _IDLE_TIME.sub("", str(value).replace("T", " "), 1)
    return str(value)


def _require_exact(value: Any) -> None:
    if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
        raise InputError(
            f"The ID {value} is held as a float, which has lost its last digits. "
            "Load the IDs again, as whole numbers or as text."
        )
