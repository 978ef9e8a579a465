"""Where a command may write."""

import argparse
import os
from collections.abc import Iterable

from dmvf.errors import InputError


def is_inside(path: str, folder: str) -> bool:
    return f"{_normalize(path)}/".startswith(f"{_normalize(folder)}/")


def require_apart(output: str, others: Iterable[str]) -> None:
    """Refuse to write into an input, or over one."""
    for other in others:
        if is_inside(other, output) or is_inside(output, other):
            raise InputError(f"Writing {output} would change {other}. Choose a path apart from it.")


def beside_output(arguments: argparse.Namespace) -> str | None:
    """The system's temporary folder is often small, in memory, or private to a node. The output's is not."""
    if not getattr(arguments, "output", None):
        return None
    output = _normalize(arguments.output)
    # Without a cluster to share it with, scratch data is quicker on this machine than beside a remote output.
    is_usable = "://" not in output or arguments.cluster or arguments.scheduler
    return os.path.dirname(output) if is_usable else None


def _normalize(path: str) -> str:
    local = path.removeprefix("file://")
    return (local if "://" in local else os.path.realpath(os.path.expanduser(local))).rstrip("/")
