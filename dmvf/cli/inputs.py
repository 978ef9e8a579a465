"""From the paths on a command line to matrices."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dmvf


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how to read users' files."""
    parser.add_argument("--samples", choices=["rows", "columns"], help="where a .mat file's samples are, if unclear")


@contextmanager
def open_inputs(arguments: argparse.Namespace, *groups: Sequence[str], model: Any = None) -> Iterator[list[list[Any]]]:
    """Yield the views in each group of paths, all about the same samples. A file may hold several views.

    `model` is the fitted model that the first group is new data for, if any.
    """
    yield [[view for path in paths for view in _open(arguments, path)] for paths in groups]


def _open(arguments: argparse.Namespace, path: str) -> list[Any]:
    if path.lower().endswith(".mat"):
        return dmvf.read_views(path, samples=arguments.samples)[0]
    dmvf.open_matrix(path)  # A mistyped path should fail before a cluster starts.
    return [path]
