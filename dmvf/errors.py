"""The errors that users can mend. Each message names the cause and what to do about it."""

import difflib
from collections.abc import Iterable
from typing import Any


class DmvfError(Exception):
    """Base of all errors that dmvf raises on purpose."""


class InputError(DmvfError, ValueError):
    """The data or a parameter is not acceptable."""


class BudgetError(InputError):
    """The job cannot run within `max_memory`."""


class MissingPathError(DmvfError, FileNotFoundError):
    """An input does not exist."""


class OutputExistsError(DmvfError, FileExistsError):
    """An output exists already, or another process is writing it."""


class StorageError(DmvfError, OSError):
    """A write failed, for example on a full disk."""


class DamagedStoreError(StorageError, ValueError):
    """A store is unfinished, or its contents are not what was written."""


class ClusterError(DmvfError, RuntimeError):
    """The cluster did not start, or its workers cannot run the job."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Say what a mistyped name may have meant."""
    by_lower_case = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[close[0]]!r}?" if close else f"There are: {listed(by_lower_case.values())}."


def listed(names: Iterable[Any], limit: int = 20) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")
