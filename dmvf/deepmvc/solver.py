"""The order of DeepMVC's passes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmvf.deepmvc import passes
from dmvf.deepmvc.centres import Centres, ClusterSums, Scales
from dmvf.deepmvc.dataset import Dataset
from dmvf.deepmvc.init.starts import Start
from dmvf.engine.engine import Rows
from dmvf.engine.passes import Pass
from dmvf.kernels.blocks import to_dense
from dmvf.preprocess.sampling import take_rows
from dmvf.search.top_k import TopK
from dmvf.storage.chunks import ChunkedArray

# A centre exactly on a sample gives that sample so much weight that the centre could never leave it.
_RECOVERY_OFFSET = 0.1
# A sample's loss in a view is sqrt(e² + eps) + toll. Weighted views have a variance of 1, so that these can bound
# the weight of a sample or a view that is fitted exactly. Views as given have the authors' loss.
_WEIGHTED_LOSS, _AUTHORS_LOSS = (0.05**2, 0.25), (float(np.finfo(np.float64).eps), 0.0)
_SAMPLE_WEIGHTS = "closeness"  # their name in stored checkpoints


@dataclass(frozen=True)
class Assignment:
    labels: Rows | None  # (samples,); at the start None, (samples, 1), or (samples, views) if each view has its own
    sample_weights: Rows  # (samples, views)
    bounds: Rows | None = None  # (samples,): no other centre is nearer than this


@dataclass(frozen=True)
class State:
    assignment: Assignment
    sums: ClusterSums
    view_weights: np.ndarray
    centres: list[np.ndarray]  # those that the labels were found with, before `scales`
    scales: Scales
    trust: np.ndarray  # each view's factor in the objective
    floor: float = 0.0
    shrink: float = 0.0  # as `Iterate` has it


@dataclass(frozen=True)
class Solver:
    data: Dataset
    n_clusters: int
    residuals: str
    find_start: Callable[[Rows], Start]  # is given which views each sample has

    def iterate(self, state: State, n_done: int) -> tuple[State, float]:
        """Update the centres, then the labels and the weights, reading the data once."""
        means = self._recover_empty(state, state.sums.means())
        centres = fitted = self._prepare(means, state)
        if state.floor:
            centres = self._prepare([_solve_floored(view, state.floor) for view in means], state)
        del means
        return self._search(state, centres, fitted if self.residuals == "previous" else None)

    def start(self) -> State:
        present, n_views = self.data.find_present(), len(self.data.summaries)
        start = self.find_start(present)
        centres = [view.astype(self.data.views.dtype) for view in start.sums.means()]
        trust = self.data.informative * start.trust
        state = State(
            Assignment(start.labels, present), start.sums, trust / n_views, centres, start.scales, trust, start.floor
        )
        # This pass also weighs the samples, so that outliers do not drag the first centres of all the data.
        return self._search(state, self._prepare(centres, state), None)[0] if start.labels is None else state

    def snapshot(self, state: State) -> Mapping[str, Any]:
        assignment = state.assignment
        per_sample = {
            "labels": assignment.labels,
            _SAMPLE_WEIGHTS: assignment.sample_weights,
            "bounds": assignment.bounds,
        }
        return {
            **{name: rows for name, rows in per_sample.items() if rows is not None},
            **{f"sums{view}": sums for view, sums in enumerate(state.sums.sums)},
            **{f"centres{view}": centres for view, centres in enumerate(state.centres)},
            **{f"scales{view}": scales for view, scales in enumerate(state.scales) if scales is not None},
            "totals": state.sums.totals,
            "sizes": state.sums.sizes,
            "losses": state.sums.losses,
            "view_weights": state.view_weights,
            "trust": state.trust,
            "floor": np.array([state.floor]),
            "shrink": np.array([state.shrink]),
        }

    def restore(self, arrays: Mapping[str, ChunkedArray]) -> State:
        views = range(len(self.data.summaries))
        sums = tuple(arrays[f"sums{view}"][:] for view in views)
        copy, dtype = self.data.engine.copy_rows, self.data.views.dtype
        bounds = copy(arrays["bounds"], dtype) if "bounds" in arrays else None
        return State(
            Assignment(copy(arrays["labels"], np.int32), copy(arrays[_SAMPLE_WEIGHTS], dtype), bounds),
            ClusterSums(sums, arrays["totals"][:], arrays["sizes"][:], arrays["losses"][:]),
            arrays["view_weights"][:],
            [arrays[f"centres{view}"][:] for view in views],
            [arrays[f"scales{view}"][:] if f"scales{view}" in arrays else None for view in views],
            arrays["trust"][:],
            float(arrays["floor"][:][0]),
            0.0 if bounds is None else float(arrays["shrink"][:][0]),
        )

    def _prepare(self, centres: list[np.ndarray], state: State) -> Centres:
        return Centres(centres, self.data.views.dtype, state.sums.sizes.sum(axis=0), state.scales)

    def _search(self, state: State, centres: Centres, previous: Centres | None) -> tuple[State, float]:
        engine, views = self.data.engine, self.data.views
        eps, toll = _WEIGHTED_LOSS if self.data.weighted else _AUTHORS_LOSS
        old, drifts = state.assignment, centres.drifts(state.centres)
        *new, sums = engine.run(
            passes.searching(self.n_clusters, views.widths, views.dtype),
            rows=(views, old.labels, old.sample_weights, old.bounds),
            shared=[passes.Iterate(centres, previous, state.view_weights, eps, drifts, state.shrink)],
        )
        counts = sums.sizes.sum(axis=1)
        losses, used = sums.losses + toll * counts, counts > 0
        # A view is weighed by the loss that it would have if every sample had it.
        view_weights = (
            used * state.trust * 0.5 / np.sqrt(np.where(used, losses * views.n_rows / np.maximum(counts, 1), 1))
        )
        weighed = state.view_weights > 0
        shrink = float(np.sqrt((view_weights[weighed] / state.view_weights[weighed]).min(initial=1)))
        after = State(Assignment(*new), sums, view_weights, centres.values, state.scales, state.trust, shrink=shrink)
        return after, float(view_weights @ losses)

    def _recover_empty(self, state: State, means: list[np.ndarray]) -> list[np.ndarray]:
        """Put each empty cluster's centre by one of the worst-fitted samples. That cannot raise the objective."""
        empty = np.flatnonzero(~state.sums.sizes.any(axis=0))
        if len(empty) == 0:
            return means
        engine, old = self.data.engine, state.assignment
        finding = Pass(passes.find_worst_fitted, sums=TopK.spec(1, len(empty), float))
        worst = engine.run(finding, (old.sample_weights, range(len(old.sample_weights))), [state.view_weights])
        rows = np.sort(worst.indices[0])
        assert old.labels is not None
        labels, weights = (np.concatenate([x[row : row + 1] for row in rows]) for x in (old.labels, old.sample_weights))
        samples, owners = take_rows(engine, self.data.views, rows), passes.label_columns(labels, len(means))
        for view, sample, own, weight in zip(means, samples, owners, weights.T, strict=True):
            values = np.where(weight[:, None] > 0, to_dense(sample), view[own])
            view[empty] = values + _RECOVERY_OFFSET * (view[own] - values)
        return means


def _solve_floored(means: np.ndarray, floor: float) -> np.ndarray:
    """Return the least-squares centres for an indicator whose zeros are `floor`."""
    return (means - floor * means.sum(axis=0) / (1 - floor + floor * len(means))) / (1 - floor)
