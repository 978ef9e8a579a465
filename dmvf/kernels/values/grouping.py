"""Sort places by the small whole numbers that they hold."""

import itertools
from collections.abc import Iterator

import numpy as np

from dmvf.kernels.blocks import offsets_of


def sort_by_group(groups: np.ndarray) -> tuple[np.ndarray, list[tuple[int, slice]]]:
    """Return the stable order of the places, and each group that occurs with its run in that order."""
    # NumPy sorts narrow integers by radix, in linear time.
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")
    runs = enumerate(itertools.pairwise(offsets_of(np.bincount(groups)).tolist()))
    return order, [(group, slice(start, stop)) for group, (start, stop) in runs if start < stop]


def by_group(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each group that occurs, and its places in rising order."""
    order, runs = sort_by_group(groups)
    return ((group, order[run]) for group, run in runs)
