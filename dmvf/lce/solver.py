"""The order of LCE's passes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmvf.base.footprint import name_bytes
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.plan import Needs
from dmvf.kernels.algebra.nonnegative import coordinate_step, multiplicative_step
from dmvf.kernels.blocks import padded_empty, padded_width, padded_zeros, slices
from dmvf.kernels.values.hashing import uniform_rows
from dmvf.lce import passes as blocks
from dmvf.lce.graph import Laplacian
from dmvf.lce.passes import Components, Moments, Neighbourhood, Problem, Step
from dmvf.preprocess.survey import Summary
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.matrices import Matrix

SOLVERS = ("mu", "cd")
# From a rough start, coordinate descent sets whole components to zero for good; multiplicative steps cannot.
WARM_UP_ITERATIONS = 1
# A random start is near a saddle point, where the objective hardly moves for the first few steps.
MIN_ITERATIONS = {"mu": 2, "cd": 8}
_MAX_SWEEPS = 8
_JOB_VALUES = 1 << 19


@dataclass(frozen=True)
class State:
    embedding: Rows
    components: np.ndarray
    moments: Moments
    neighbourhood: Neighbourhood | None


@dataclass(frozen=True)
class Solver:
    engine: Engine
    problem: Problem
    summaries: Sequence[Summary]
    laplacian: Laplacian | None
    method: str
    seed: int
    init: Sequence[Matrix] | None  # W, then each view's H

    def iterate(self, state: State, n_done: int) -> tuple[State, float]:
        """Update the components, then the embedding, reading the data once."""
        problem = self.problem
        components = self._update_components(state, n_done)
        embedding = self.engine.new_rows((problem.rank,), problem.data.dtype)
        step = self._choose_step(n_done, sum(summary.n_positive for summary in self.summaries), len(embedding))
        update = partial(
            blocks.update_block, problem, step, components, state.embedding, state.neighbourhood, embedding
        )
        moments = self.engine.map_reduce(update, partial(Moments.zeros, problem))
        neighbourhood, roughness = self._apply_graph(embedding)

        data_norm = sum(w * summary.squares for w, summary in zip(problem.weights, self.summaries, strict=True))
        error = data_norm - 2 * moments.agreement + np.vdot(moments.gram, components.gram)
        size = np.trace(moments.gram) + components.squared_norm
        objective = max(error, 0) + problem.graph_weight * roughness + problem.regularization * size
        return State(embedding, components.values, moments, neighbourhood), float(objective)

    def start(self) -> State:
        data, rank = self.problem.data, self.problem.rank
        components = padded_zeros(sum(data.widths), rank, data.dtype)
        if self.init is not None:
            for columns, given in zip(self.problem.columns, self.init[1:], strict=True):
                components[columns, :rank] = np.asarray(given).T
            return self._measure(self.engine.copy_rows(self.init[0], data.dtype), components)
        embedding_scale, component_scales = self._start_scales()
        for columns, scale in zip(self.problem.columns, component_scales, strict=True):
            components[columns, :rank] = uniform_rows(self.seed + 1, columns, rank, data.dtype)
            components[columns] *= scale
        embedding = self.engine.new_rows((rank,), data.dtype)
        self.engine.collect(partial(blocks.write_random_block, embedding, self.seed, embedding_scale))
        return self._measure(embedding, components)

    def snapshot(self, state: State) -> Mapping[str, Any]:
        return {"embedding": state.embedding, "components": state.components[:, : self.problem.rank]}

    def restore(self, arrays: Mapping[str, ChunkedArray]) -> State:
        stored, dtype = arrays["components"], self.problem.data.dtype
        components = padded_zeros(len(stored), self.problem.rank, dtype)
        components[:, : self.problem.rank] = stored[:]
        return self._measure(self.engine.copy_rows(arrays["embedding"], dtype), components)

    def _start_scales(self) -> tuple[float, list[float]]:
        """The authors draw from (0, 1). For coordinate descent, match each view's mean and balance W with H."""
        data = self.problem.data
        if self.method == "mu":
            return 1.0, [1.0] * len(data.widths)
        means = np.array([s.total / (data.n_rows * d) for s, d in zip(self.summaries, data.widths, strict=True)])
        products = 4 * means / self.problem.rank
        scale = (np.dot(data.widths, products**2) / data.n_rows) ** 0.25 or 1.0
        return scale, (products / scale).tolist()

    def _measure(self, embedding: Rows, components: np.ndarray) -> State:
        step = partial(blocks.measure_block, self.problem, embedding)
        moments = self.engine.map_reduce(step, partial(Moments.zeros, self.problem))
        return State(embedding, components, moments, self._apply_graph(embedding)[0])

    def _apply_graph(self, embedding: Rows) -> tuple[Neighbourhood | None, float]:
        """One A·W serves this iteration's objective and the next one's update."""
        if self.laplacian is None:
            return None, 0.0
        sums, roughness = self.laplacian.apply(embedding)
        return Neighbourhood(self.laplacian.degrees, sums), roughness

    def _choose_step(self, n_done: int, n_values: int, n_rows: int) -> Step:
        """Return the step for `n_rows` rows of a factor, whose targets sum over `n_values` of the data."""
        if self.method == "mu" or n_done < WARM_UP_ITERATIONS:
            return multiplicative_step
        # The more a product with the data costs beside a sweep, the more sweeps it is worth.
        n_sweeps = math.isqrt(n_values // (n_rows * self.problem.rank))
        return partial(coordinate_step, n_sweeps=min(max(n_sweeps, 1), _MAX_SWEEPS))

    def _update_components(self, state: State, n_done: int) -> Components:
        problem = self.problem
        new = padded_empty(len(state.components), problem.rank, problem.data.dtype)
        weights, jobs = [], []
        for weight, columns, summary in zip(problem.weights, problem.columns, self.summaries, strict=True):
            width = columns.stop - columns.start
            step = self._choose_step(n_done, summary.n_positive, width)
            update = partial(blocks.update_components, problem, step, state.components, state.moments)
            # Few enough jobs that their Gram matrices take less room than the components.
            n_jobs = min(math.ceil(width * problem.rank / _JOB_VALUES), max(width // (2 * problem.rank), 1))
            for part in slices(width, -(-width // n_jobs)):
                jobs.append(partial(update, weight, new, slice(columns.start + part.start, columns.start + part.stop)))
                weights.append(weight)
        grams = self.engine.run_here(jobs)
        return Components(new, np.tensordot(weights, grams, 1), sum(map(np.trace, grams)))


def fit_needs(views: Sequence[Matrix], rank: int, dtype: np.dtype, n_edges: int | None) -> Needs:
    """`n_edges` is None without a graph."""
    row = padded_width(rank, dtype) * dtype.itemsize
    components, grams = sum(view.shape[1] for view in views) * row, 3 * 8 * rank**2
    # A dense block's product is a temporary as large as its view's components.
    dense = max((view.shape[1] * row for view in views if not view.is_sparse), default=0)
    return Needs(
        row_bytes=(3 if n_edges is None else 6) * row,
        sample_bytes=(2 * rank if n_edges is None else 4 * rank + 9) * dtype.itemsize,
        shared_bytes=components + grams,
        total_bytes=components + grams,
        temporary_bytes=dense,
        driver_bytes=components + components // 2 + name_bytes(views),
        rank=rank,
        row_work=2 * rank**2 + 20 * rank,
        exchange_bytes=(n_edges or 0) * (rank * dtype.itemsize + 4),
        passes="2 to start, then 1 an iteration" + ("" if n_edges is None else ", and 1 over the graph"),
    )
