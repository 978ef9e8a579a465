"""The order of LCE's passes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dmvf.engine.engine import Engine, Rows, StoredRows
from dmvf.engine.passes import Needs, Pass
from dmvf.engine.views import Views
from dmvf.kernels.algebra.nonnegative import coordinate_step, multiplicative_step
from dmvf.kernels.blocks import padded_empty, padded_zeros, slices
from dmvf.kernels.values.hashing import uniform_rows
from dmvf.lce import graph, passes
from dmvf.lce.passes import Components, Moments, Problem, UpdateRule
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
    embedding: Rows  # W
    components: np.ndarray  # Hᵀ
    moments: Moments
    # With a graph: A·W, which serves one iteration's objective and the next one's update, and the diagonal of D.
    neighbour_sums: Rows | None = None
    degrees: Rows | None = None


@dataclass(frozen=True)
class Solver:
    engine: Engine
    data: Views
    problem: Problem
    summaries: Sequence[Summary]
    laplacian: graph.Laplacian | None
    method: str
    seed: int
    init: Sequence[Matrix] | None  # W, then each view's H

    def iterate(self, state: State, n_done: int) -> tuple[State, float]:
        """Update the components, then the embedding, reading the data once."""
        problem = self.problem
        H = self._update_components(state, n_done)
        rule = self._choose_rule(n_done, sum(summary.n_positive for summary in self.summaries), self.data.n_rows)
        W, moments = self.engine.run(
            self._updating, (self.data, state.embedding, state.neighbour_sums, state.degrees), shared=(problem, H, rule)
        )
        AW, graph_penalty = self._apply_graph(W, state.degrees)

        data_norm = sum(w * summary.squares for w, summary in zip(problem.weights, self.summaries, strict=True))
        error = data_norm - 2 * moments.agreement + np.vdot(moments.gram, H.gram)
        size = np.trace(moments.gram) + H.squared_norm
        objective = max(error, 0) + problem.graph_weight * graph_penalty + problem.regularization * size
        return State(W, H.values, moments, AW, state.degrees), float(objective)

    def start(self) -> State:
        data, rank = self.data, self.problem.rank
        components = padded_zeros(sum(data.widths), rank, data.dtype)
        if self.init is not None:
            for columns, given in zip(self.problem.columns, self.init[1:], strict=True):
                components[columns, :rank] = np.asarray(given).T
            return self._measure(self.engine.copy_rows(self.init[0], data.dtype), components)
        embedding_scale, component_scales = self._start_scales()
        for columns, scale in zip(self.problem.columns, component_scales, strict=True):
            components[columns, :rank] = uniform_rows(self.seed + 1, columns, rank, data.dtype)
            components[columns] *= scale
        shared = self.problem, self.seed, embedding_scale
        return self._measure(self.engine.run(passes.drawing(self.problem), [range(data.n_rows)], shared), components)

    def finish(self, state: State) -> tuple[StoredRows, list[np.ndarray]]:
        """Return W, and each view's H."""
        components = [state.components[columns, : self.problem.rank].T for columns in self.problem.columns]
        return self.engine.lasting(state.embedding), components

    def snapshot(self, state: State) -> Mapping[str, Any]:
        return {"embedding": state.embedding, "components": state.components[:, : self.problem.rank]}

    def restore(self, arrays: Mapping[str, ChunkedArray]) -> State:
        stored, dtype = arrays["components"], self.problem.dtype
        components = padded_zeros(len(stored), self.problem.rank, dtype)
        components[:, : self.problem.rank] = stored[:]
        return self._measure(self.engine.copy_rows(arrays["embedding"], dtype), components)

    @cached_property
    def _updating(self) -> Pass:
        return passes.updating(self.problem)

    def _start_scales(self) -> tuple[float, list[float]]:
        """The authors draw from (0, 1). For coordinate descent, match each view's mean and balance W with H."""
        data = self.data
        if self.method == "mu":
            return 1.0, [1.0] * len(data.widths)
        means = np.array([s.total / (data.n_rows * d) for s, d in zip(self.summaries, data.widths, strict=True)])
        products = 4 * means / self.problem.rank
        scale = (np.dot(data.widths, products**2) / data.n_rows) ** 0.25 or 1.0
        return scale, (products / scale).tolist()

    def _measure(self, embedding: Rows, components: np.ndarray) -> State:
        moments = self.engine.run(passes.measuring(self.problem), (self.data, embedding), [self.problem])
        degrees = None if self.laplacian is None else self.laplacian.degrees()
        return State(embedding, components, moments, self._apply_graph(embedding, degrees)[0], degrees)

    def _apply_graph(self, embedding: Rows, degrees: Rows | None) -> tuple[Rows | None, float]:
        return (None, 0.0) if self.laplacian is None or degrees is None else self.laplacian.apply(embedding, degrees)

    def _choose_rule(self, n_done: int, n_values: int, n_rows: int) -> UpdateRule:
        """Return the rule for `n_rows` rows of a factor, whose targets sum over `n_values` of the data."""
        if self.method == "mu" or n_done < WARM_UP_ITERATIONS:
            return multiplicative_step
        # The more a product with the data costs beside a sweep, the more sweeps it is worth.
        n_sweeps = math.isqrt(n_values // (n_rows * self.problem.rank))
        return partial(coordinate_step, n_sweeps=min(max(n_sweeps, 1), _MAX_SWEEPS))

    def _update_components(self, state: State, n_done: int) -> Components:
        problem, old, moments = self.problem, state.components, state.moments
        new = padded_empty(len(old), problem.rank, problem.dtype)
        weights, jobs = [], []
        for weight, columns, summary in zip(problem.weights, problem.columns, self.summaries, strict=True):
            width, gram = columns.stop - columns.start, weight * moments.gram
            rule = self._choose_rule(n_done, summary.n_positive, width)
            # Few enough jobs that their Gram matrices take less room than the components.
            n_jobs = min(math.ceil(width * problem.rank / _JOB_VALUES), max(width // (2 * problem.rank), 1))
            for part in slices(width, -(-width // n_jobs)):
                H, XW, out = (array[columns][part] for array in (old, moments.projections, new))
                jobs.append(partial(passes.update_components, H, XW, gram, problem, rule, out))
                weights.append(weight)
        grams = self.engine.run_here(jobs)
        return Components(new, np.einsum("j,jkl", weights, grams), sum(map(np.trace, grams)))


def fit_needs(problem: Problem, views: Sequence[Matrix], n_edges: int | None) -> Needs:
    """`n_edges` is None without a graph."""
    iteration = [passes.updating(problem, max((view.shape[1] for view in views if not view.is_sparse), default=0))]
    if n_edges is not None:
        iteration.append(graph.penalizing(problem.embedding_row))
    # The driver also has the previous components, and the Gram matrices of their update.
    n_features = sum(problem.widths)
    needs = Needs.of(
        *iteration,
        driver=(problem.factor(n_features), problem.factor(n_features // 2 + 4 * problem.rank)),
        shuffle_bytes=(n_edges or 0) * (problem.embedding_row.nbytes + 4),
        passes="2 to start, then 1 an iteration" + ("" if n_edges is None else ", and 1 over the graph"),
    )
    return needs if n_edges is None else needs | Needs.of(graph.probing())
