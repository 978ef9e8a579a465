"""The order of DeepMVC's passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmvf.algorithms.centres import Centres, ClusterSums
from dmvf.algorithms.kmeans import MAX_PASSES
from dmvf.algorithms.sampling import sample_bytes, take_rows
from dmvf.deepmvc import blocks
from dmvf.deepmvc.blocks import Assignment
from dmvf.deepmvc.starts import Start
from dmvf.engine.engine import Engine
from dmvf.engine.plan import Needs
from dmvf.engine.views import Views
from dmvf.kernels.blocks import padded_width, to_dense
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.matrices import Matrix

# A centre exactly on a sample gives that sample so much weight that the centre could never leave it.
_RECOVERY_OFFSET = 0.1


@dataclass(frozen=True)
class State:
    assignment: Assignment
    sums: ClusterSums
    view_weights: np.ndarray
    centres: list[np.ndarray]  # those that the labels were found with
    floor: float = 0.0


@dataclass(frozen=True)
class Solver:
    engine: Engine
    data: Views
    n_clusters: int
    residuals: str
    find_start: Callable[[], Start]

    def iterate(self, state: State, n_done: int) -> tuple[State, float]:
        """Update the centres, then the labels and the weights, reading the data once."""
        means, sizes = self._recover_empty(state, state.sums.means()), state.sums.sizes[0]
        centres = fitted = Centres(means, self.data.dtype, sizes)
        if state.floor:
            centres = Centres([_solve_floored(view, state.floor) for view in means], self.data.dtype, sizes)
        del means
        assignment = Assignment(self.engine.new_rows((), np.int32), self._new_closeness())
        previous = fitted if self.residuals == "previous" else None
        step = partial(
            blocks.search_block,
            self.data,
            centres,
            previous,
            state.view_weights,
            state.assignment,
            assignment,
        )
        sums = self.engine.map_reduce(step, partial(ClusterSums.zeros, self.n_clusters, self.data.widths))
        view_weights = 0.5 / np.sqrt(sums.losses)
        return State(assignment, sums, view_weights, centres.values), float(view_weights @ sums.losses)

    def start(self) -> State:
        start, closeness, n_views = self.find_start(), self._new_closeness(), len(self.data.widths)
        self.engine.collect(partial(blocks.write_ones, closeness))
        centres = [view.astype(self.data.dtype) for view in start.sums.means()]
        return State(
            Assignment(start.labels, closeness),
            start.sums,
            np.full(n_views, 1 / n_views),
            centres,
            start.floor,
        )

    def snapshot(self, state: State) -> Mapping[str, Any]:
        return {
            **vars(state.assignment),
            **{f"sums{view}": sums for view, sums in enumerate(state.sums.sums)},
            **{f"centres{view}": centres for view, centres in enumerate(state.centres)},
            "totals": state.sums.totals,
            "sizes": state.sums.sizes,
            "losses": state.sums.losses,
            "view_weights": state.view_weights,
            "floor": np.array([state.floor]),
        }

    def restore(self, arrays: Mapping[str, ChunkedArray]) -> State:
        views = range(len(self.data.widths))
        sums = tuple(arrays[f"sums{view}"][:] for view in views)
        return State(
            Assignment(*(self.engine.copy_rows(arrays[name], arrays[name].dtype) for name in ("labels", "closeness"))),
            ClusterSums(sums, arrays["totals"][:], arrays["sizes"][:], arrays["losses"][:]),
            arrays["view_weights"][:],
            [arrays[f"centres{view}"][:] for view in views],
            float(arrays["floor"][:][0]),
        )

    def _new_closeness(self) -> Any:
        return self.engine.new_rows((len(self.data.widths),), np.float64)

    def _recover_empty(self, state: State, means: list[np.ndarray]) -> list[np.ndarray]:
        """Put each empty cluster's centre by one of the worst-fitted samples. That cannot raise the objective."""
        empty = np.flatnonzero(~state.sums.sizes.any(axis=0))
        if len(empty) == 0:
            return means
        search = partial(blocks.find_worst_fitted, state.assignment, state.view_weights, len(empty))
        rows = np.sort([row for _, row in blocks.worst_first(self.engine.map_reduce(search, list))[: len(empty)]])
        labels = np.concatenate([state.assignment.labels[row : row + 1] for row in rows])
        samples = take_rows(self.engine, self.data, rows)
        for view, sample, own in zip(means, samples, blocks.label_columns(labels, len(means)), strict=True):
            values = to_dense(sample)
            view[empty] = values + _RECOVERY_OFFSET * (view[own] - values)
        return means


def _solve_floored(means: np.ndarray, floor: float) -> np.ndarray:
    """Return the least-squares centres for an indicator whose zeros are `floor`."""
    return (means - floor * means.sum(axis=0) / (1 - floor + floor * len(means))) / (1 - floor)


def fit_needs(views: Sequence[Matrix], n_clusters: int, n_start_clusters: int, dtype: np.dtype) -> Needs:
    """`n_start_clusters` is the most clusters that the start makes, or 0 for given labels."""
    widest = max(n_clusters, n_start_clusters)
    n_features = sum(view.shape[1] for view in views)
    sums = widest * n_features * 8
    centres = (widest + padded_width(widest, dtype)) * n_features * dtype.itemsize
    start = f"up to {2 + MAX_PASSES}" if n_start_clusters else "2"
    return Needs(
        row_bytes=32 * len(views) + 8,
        sample_bytes=2 * 12 * len(views),
        shared_bytes=centres,
        total_bytes=sums,
        # Each thread may run a restart of k-means.
        temporary_bytes=(2 * sums + centres if n_start_clusters else 0) + 128 * 16 * widest * len(views),
        driver_bytes=3 * sums + (sample_bytes(views, n_start_clusters, dtype) if n_start_clusters else 0),
        rank=n_clusters + 16,
        row_work=len(views) * 20 * (n_clusters + 16),
        passes=f"{start} to start, then 1 an iteration",
    )
