"""DeepMVC's formulas for one block of samples.

A sample's weight in a view is a_v·0.5/sqrt(e² + eps). The view weight a_v is known only after a pass, so
samples store the rest, their "closeness". a_v cancels in the view's centres. Closeness is 0 in a view that the
sample lacks.
"""

from dataclasses import dataclass

import numpy as np

from dmvf.deepmvc.centres import Centres, ClusterSums
from dmvf.engine.engine import Rows
from dmvf.engine.views import Views
from dmvf.kernels.clustering.bounds import find_unsure, renew_bounds, transpose_into
from dmvf.kernels.clustering.sums import add_by_closeness


@dataclass(frozen=True)
class Assignment:
    labels: Rows  # (samples,); at the start (samples, 1), or (samples, views) if each view has its own
    closeness: Rows  # (samples, views)
    bounds: Rows | None = None  # (samples,): no other centre is nearer than this


@dataclass(frozen=True)
class Step:
    """What the blocks of one iteration share."""

    centres: Centres
    previous_centres: Centres | None  # if given, residuals are from those at the previous labels, as the authors do
    view_weights: np.ndarray
    eps: float
    drifts: np.ndarray  # (views,): the largest squared move of a centre since the bounds were taken
    shrink: float  # the least factor by which the new view weights can have changed a distance


def label_columns(labels: np.ndarray, n_views: int) -> np.ndarray:
    """Return each view's labels, of shape (views, samples). A sample without views, and weight, goes to 0."""
    return np.maximum(np.broadcast_to(labels.reshape(len(labels), -1).T, (n_views, len(labels))), 0, order="C")


def search_block(data: Views, step: Step, old: Assignment, new: Assignment, rows: slice, sums: ClusterSums) -> None:
    """Search the indicator, then weigh the residuals and add the samples to the next centres' sums."""
    blocks, before = data.read(rows), _transposed(old.closeness[rows])
    weights = before * step.view_weights.astype(data.dtype)[:, None]
    labels, bounds, unsure = _screen(step, old, rows, weights, before)
    previous = None if step.previous_centres is None else label_columns(old.labels[rows], len(blocks))
    residuals, after, gaps = np.empty_like(before), before.copy(), np.full_like(bounds, np.nan)
    tiles = step.centres.tiles(blocks)
    for tile in tiles:
        # A full batch keeps the product efficient, though it may reach far beyond this tile.
        if len(unsure) and unsure[0] < tile.stop:
            batch, unsure = unsure[: tiles[0].stop], unsure[tiles[0].stop :]
            step.centres.search(blocks, weights, batch, labels, gaps)
        found = labels[tile]
        for view, block in enumerate(blocks):
            at = found if previous is None else previous[view, tile]
            own, out = (step.previous_centres or step.centres).views[view], (after[view, tile], residuals[view, tile])
            sums.losses[view] += add_by_closeness(sums.of_view(view), block[tile], found, own, at, step.eps, *out)
    renew_bounds(weights, before, after, residuals, gaps, bounds)
    if previous is not None:
        # A bound needs the residuals at the sample's own centre.
        bounds[(previous != labels).any(axis=0) | (step.previous_centres is not step.centres)] = 0
    if before.min() == 0:
        labels[~before.any(axis=0)] = -1
    assert new.bounds is not None
    new.labels[rows], new.closeness[rows], new.bounds[rows] = labels, _transposed(after), bounds


def _screen(
    step: Step, old: Assignment, rows: slice, weights: np.ndarray, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the block's labels and bounds so far, and the rows that must be searched."""
    n_rows = weights.shape[1]
    if old.bounds is None:
        return np.empty(n_rows, np.int32), np.zeros(n_rows, weights.dtype), np.arange(n_rows)
    bounds = old.bounds[rows].copy()
    unsure = find_unsure(weights, before, step.eps, step.drifts, step.shrink, bounds)
    return np.maximum(old.labels[rows], 0), bounds, unsure


def _transposed(values: np.ndarray) -> np.ndarray:
    out = np.empty(values.shape[::-1], values.dtype)
    transpose_into(out, values)
    return out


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
    near = assignment.closeness[rows]
    losses = (0.5 / np.where(near > 0, near, np.inf)) @ view_weights
    chosen = np.argsort(-losses, kind="stable")[:count]
    worst[:] = worst_first(worst + list(zip(losses[chosen].tolist(), (rows.start + chosen).tolist(), strict=True)))[
        :count
    ]


def worst_first(candidates: list[tuple[float, int]]) -> list[tuple[float, int]]:
    return sorted(candidates, key=lambda candidate: (-candidate[0], candidate[1]))
