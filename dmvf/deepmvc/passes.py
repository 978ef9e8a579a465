"""DeepMVC's formulas for one block of samples, and the passes that they make.

A sample's weight in a view is d = a_v·0.5/sqrt(e² + eps). The view weight a_v is known only after a pass, and it
cancels in the view's centres, so the stored sample weights leave it out. They are 0 in a view that a sample lacks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dmvf.deepmvc.centres import Centres, ClusterSums
from dmvf.engine.passes import Pass, spec
from dmvf.kernels.blocks import Block, indices_in
from dmvf.kernels.clustering.bounds import find_unsure, renew_bounds, transpose_into
from dmvf.kernels.clustering.sums import add_by_sample_weight
from dmvf.search.top_k import TopK


@dataclass(frozen=True)
class Iterate:
    """What the blocks of one iteration share."""

    centres: Centres
    previous_centres: Centres | None  # if given, residuals are from those at the previous labels, as the authors do
    view_weights: np.ndarray
    eps: float
    drifts: np.ndarray  # (views,): the largest squared move of a centre since the bounds were taken
    shrink: float  # the least factor by which the new view weights can have changed a distance


def searching(n_clusters: int, widths: Sequence[int], dtype: np.dtype) -> Pass:
    n_views, n_features = len(widths), sum(widths)
    sample_weights, bound = spec(n_views, dtype=dtype), spec(dtype=dtype)
    return Pass(
        search_indicator,
        reads=(spec(n_views, dtype=np.int32), sample_weights, bound),  # At the start, each view may have its labels.
        shares=(spec(n_clusters, n_features, dtype=dtype), spec(n_features, n_clusters, dtype=dtype, padded=True)),
        writes=(spec(dtype=np.int32), sample_weights, bound),
        sums=ClusterSums.spec(n_clusters, widths),
        row_temporaries=(spec(4, n_views), spec(4)),
        task_temporaries=spec(256, n_clusters, n_views),
        rank=n_clusters + 16,
        row_work=n_views * 20 * (n_clusters + 16),
    )


def search_indicator(
    X: Sequence[Block],
    old_labels: np.ndarray | None,
    sample_weights: np.ndarray,
    bounds: np.ndarray | None,
    now: Iterate,
    sums: ClusterSums,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the samples' next labels, weights and bounds, and add the samples to the next centres' sums.

        label = argmin_c Σ_v d_v·‖x_v − μ_vc‖²
        e_v = ‖x_v − μ_v,label‖
        weight_v = 0.5 / sqrt(e_v² + eps)

    No centre but its own is nearer to a sample than its bound, which spares most samples the search.
    """
    before = _transposed(sample_weights)
    d = before * now.view_weights.astype(before.dtype)[:, None]
    labels, bounds, unsure = _screen(old_labels, bounds, d, before, now)
    # The authors take the residuals at the previous labels and centres.
    previous = None if now.previous_centres is None else label_columns(old_labels, len(X))
    measured_from = now.previous_centres or now.centres

    squared_residuals, after, gaps = np.empty_like(before), before.copy(), np.full_like(bounds, np.nan)
    for tile in _search_by_tiles(X, d, now.centres, unsure, labels, gaps):
        for v, view in enumerate(X):
            at = labels[tile] if previous is None else previous[v, tile]
            out = after[v, tile], squared_residuals[v, tile]
            sums.losses[v] += add_by_sample_weight(
                sums.of_view(v), view[tile], labels[tile], measured_from.views[v], at, now.eps, *out
            )

    renew_bounds(d, before, after, squared_residuals, gaps, bounds)
    if previous is not None:
        # A bound needs the residuals at the sample's own centre.
        bounds[(previous != labels).any(axis=0) | (measured_from is not now.centres)] = 0
    if before.min() == 0:
        labels[~before.any(axis=0)] = -1
    return labels, _transposed(after), bounds


def label_columns(labels: np.ndarray | None, n_views: int) -> np.ndarray:
    """Return each view's labels, of shape (views, samples). A sample without views, and weight, goes to 0."""
    assert labels is not None
    return np.maximum(np.broadcast_to(labels.reshape(len(labels), -1).T, (n_views, len(labels))), 0, order="C")


def sum_clusters(X: Sequence[Block], present: np.ndarray, labels: np.ndarray, sums: ClusterSums) -> None:
    """Add the samples to their given clusters, with weight 1 in the views that they have."""
    weights = present.T.copy()
    for v, (view, own) in enumerate(zip(X, label_columns(labels, len(X)), strict=True)):
        sums.add(v, view, own, weights[v])


def relabel(labels: np.ndarray, renames: np.ndarray) -> np.ndarray:
    """Give each view's group j the label `renames[view, j]`."""
    return renames[np.arange(len(renames)), labels]


def find_worst_fitted(sample_weights: np.ndarray, rows: range, view_weights: np.ndarray, worst: TopK) -> None:
    """Keep the samples that add most to the objective."""
    losses = (0.5 / np.where(sample_weights > 0, sample_weights, np.inf)) @ view_weights
    worst.offer(losses[None], np.zeros(1, np.int64), indices_in(rows))


def _screen(
    labels: np.ndarray | None, bounds: np.ndarray | None, d: np.ndarray, sample_weights: np.ndarray, now: Iterate
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return copies of the labels and bounds so far, and the rows that must be searched."""
    n_rows = d.shape[1]
    if labels is None or bounds is None:
        return np.empty(n_rows, np.int32), np.zeros(n_rows, d.dtype), np.arange(n_rows)
    bounds = bounds.copy()
    return np.maximum(labels, 0), bounds, find_unsure(d, sample_weights, now.eps, now.drifts, now.shrink, bounds)


def _search_by_tiles(
    X: Sequence[Block], d: np.ndarray, centres: Centres, unsure: np.ndarray, labels: np.ndarray, gaps: np.ndarray
) -> Iterator[slice]:
    """Yield each tile once its labels are found, while its rows are still in cache."""
    tiles = centres.tiles(X)
    for tile in tiles:
        # A full batch keeps the product efficient, though it may reach far beyond this tile.
        if len(unsure) and unsure[0] < tile.stop:
            batch, unsure = unsure[: tiles[0].stop], unsure[tiles[0].stop :]
            centres.search(X, d, batch, labels, gaps)
        yield tile


def _transposed(values: np.ndarray) -> np.ndarray:
    out = np.empty(values.shape[::-1], values.dtype)
    transpose_into(out, values)
    return out
