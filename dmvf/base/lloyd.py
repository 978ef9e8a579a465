"""Lloyd's loop, for every kind of k-means: in memory or over passes, Euclidean or spherical."""

import math
from collections.abc import Callable
from typing import TypeVar

Means = TypeVar("Means")
Members = TypeVar("Members")


def lloyd(
    centres: Means,
    assign: Callable[[Means], Members],
    move: Callable[[Means, Members], Means],
    max_steps: int,
    inertia: Callable[[Members], float] | None = None,
    tolerance: float = 0.0,
) -> tuple[Means, Members]:
    """Assign rows to centres and move the centres, in turn. Returns the last result of each.

    Given `inertia`, the loop ends once a step lowers it by no more than the share `tolerance`.
    """
    previous = math.inf
    for _ in range(max_steps):
        members = assign(centres)
        centres = move(centres, members)
        if inertia is not None:
            if inertia(members) >= previous * (1 - tolerance):
                break
            previous = inertia(members)
    return centres, members
