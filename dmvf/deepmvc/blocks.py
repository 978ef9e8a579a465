"""DeepMVC's formulas for one block of samples.

A sample's weight in a view is a_v·0.5/sqrt(e² + eps). The view weight a_v is known only after a pass, so
samples store the rest, their "closeness". a_v cancels in the view's centres. Closeness is 0 in a view that the
sample lacks.
"""

from dataclasses import dataclass

import numpy as np

from dmvf.algorithms.centres import Centres, ClusterSums
from dmvf.engine.engine import Rows
from dmvf.engine.views import Views


@dataclass(frozen=True)
class Assignment:
    labels: Rows  # (samples,); at the start (samples, 1), or (samples, views) if each view has its own
    closeness: Rows  # (samples, views)


def label_columns(labels: np.ndarray, n_views: int) -> np.ndarray:
    """Return each view's labels, of shape (views, samples). A sample without views, and weight, goes to 0."""
    return np.maximum(np.broadcast_to(labels.reshape(len(labels), -1).T, (n_views, len(labels))), 0, order="C")


def search_block(
    data: Views,
    centres: Centres,
    previous_centres: Centres | None,
    view_weights: np.ndarray,
    eps: float,
    old: Assignment,
    new: Assignment,
    rows: slice,
    sums: ClusterSums,
) -> None:
    """Search the indicator, then weigh the residuals and add the samples to the next centres' sums.

    With `previous_centres`, residuals are taken from those at the previous labels, as the authors do.
    """
    blocks, weights = data.read(rows), old.closeness[rows]
    present, weights = (weights > 0).T.copy(), weights * view_weights
    previous = None if previous_centres is None else label_columns(old.labels[rows], len(blocks))
    labels, closeness = np.empty(len(weights), np.int32), np.empty_like(weights)
    for tile in centres.tiles(blocks):
        parts = [block[tile] for block in blocks]
        labels[tile] = found = centres.nearest(parts, weights[tile])
        for view, part in enumerate(parts):
            at = found if previous is None else previous[view, tile]
            lengths = np.sqrt((previous_centres or centres).squared_residuals(view, part, at) + eps)
            has = present[view, tile].astype(float)
            closeness[tile, view] = near = 0.5 * has / lengths
            sums.losses[view] += lengths @ has
            sums.add(view, part, found, near)
    labels[~present.any(axis=0)] = -1
    new.labels[rows], new.closeness[rows] = labels, closeness


def sum_block(data: Views, present: Rows, labels: Rows, rows: slice, sums: ClusterSums) -> None:
    """Add the samples to their given clusters, with weight 1 in the views that they have."""
    blocks, weights = data.read(rows), present[rows].T.copy()
    for view, (block, own) in enumerate(zip(blocks, label_columns(labels[rows], len(blocks)), strict=True)):
        sums.add(view, block, own, weights[view])


def relabel_block(labels: Rows, renames: np.ndarray, new_labels: Rows, rows: slice) -> None:
    """Give each view's group j the number `renames[view, j]`."""
    new_labels[rows] = renames[np.arange(len(renames)), labels[rows]]


def find_worst_fitted(
    assignment: Assignment, view_weights: np.ndarray, count: int, rows: slice, worst: list[tuple[float, int]]
) -> None:
    """Keep the (loss, row) of the samples that add most to the objective."""
    closeness = assignment.closeness[rows]
    losses = (0.5 / np.where(closeness > 0, closeness, np.inf)) @ view_weights
    chosen = np.argsort(-losses, kind="stable")[:count]
    worst[:] = worst_first(worst + list(zip(losses[chosen].tolist(), (rows.start + chosen).tolist(), strict=True)))[
        :count
    ]


def worst_first(candidates: list[tuple[float, int]]) -> list[tuple[float, int]]:
    return sorted(candidates, key=lambda candidate: (-candidate[0], candidate[1]))
