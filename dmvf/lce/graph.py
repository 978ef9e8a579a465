"""An item graph's Laplacian: check the graph, and multiply by it."""

from functools import partial

import numpy as np

from dmvf.engine.engine import Engine, Rows
from dmvf.engine.passes import Pass, Spec, spec
from dmvf.engine.products import SplitProduct, read_sparse
from dmvf.errors import InputError
from dmvf.kernels.algebra.graphs import laplacian_trace
from dmvf.kernels.blocks import Csr, indices_in
from dmvf.storage.matrices import Matrix, to_scipy

# Weights computed in float32 from either end of an edge may differ by rounding.
_SYMMETRY_TOLERANCE = 1e-5
_FLOAT64 = np.dtype(np.float64)
_PROBE = spec(2)


class Laplacian:
    """L = D − A for a symmetric graph A, and embeddings with this `row`."""

    def __init__(self, engine: Engine, graph: Matrix, row: Spec) -> None:
        self._engine, self._graph, self._row = engine, graph, row
        self._product = SplitProduct(engine, graph, row, is_symmetric=True)
        self._penalizing = penalizing(row)

    def degrees(self) -> Rows:
        """Return the diagonal of D."""
        summing = Pass(sum_edges, writes=(spec(dtype=self._row.dtype),))
        return self._engine.run(summing, [partial(read_sparse, self._graph, _FLOAT64)])

    def apply(self, embedding: Rows, degrees: Rows) -> tuple[Rows, float]:
        """Return A·W and the graph penalty, tr(WᵀLW)."""
        product, penalty = self._product.run(embedding, self._penalizing, [embedding, degrees])
        return product, float(penalty)


def sum_edges(A: Csr) -> np.ndarray:
    return to_scipy(A).sum(axis=1)


def penalizing(row: Spec) -> Pass:
    return Pass(add_graph_penalty, reads=(row, spec(dtype=row.dtype)), writes=(row,), sums=spec())


def add_graph_penalty(AW: np.ndarray, W: np.ndarray, degrees: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """tr(WᵀLW) = ⟨W, D·W − A·W⟩. The product is kept for the next update."""
    penalty += laplacian_trace(W, degrees, AW)
    return AW


def probing() -> Pass:
    """The first pass of `require_symmetric`. The product that follows is as large as its result."""
    return Pass(_draw_probe, reads=(_PROBE,), writes=(_PROBE,))


def require_symmetric(engine: Engine, graph: Matrix) -> None:
    """Compare A·r with Aᵀ·r for random r, which needs no transposed copy of the graph."""
    edges, everything = partial(read_sparse, graph, _FLOAT64), range(len(graph))

    def find_suspects() -> list[int]:
        probe = engine.run(probing(), [everything])
        return SplitProduct(engine, graph, _PROBE, is_symmetric=False).run(
            probe, Pass(_find_suspect), [edges, everything]
        )

    suspects = engine.attempt(find_suspects)
    if not suspects:
        return
    row = suspects[0]
    incoming = dict(pair for pairs in engine.run(Pass(_take_column), [edges, everything], [row]) for pair in pairs)
    own = edges(slice(row, row + 1))
    outgoing = dict(zip(own.indices.tolist(), own.data.tolist(), strict=True))
    column = max(incoming.keys() | outgoing.keys(), key=lambda j: abs(incoming.get(j, 0) - outgoing.get(j, 0)))
    raise InputError(
        f"{graph.name} is not symmetric: row {row}, column {column} is {outgoing.get(column, 0):g}, but "
        f"row {column}, column {row} is {incoming.get(column, 0):g}. Make it so, as with graph.maximum(graph.T)."
    )


def _probe_values(indices: np.ndarray) -> np.ndarray:
    """Return two numbers in (−1, 1) for each row number, which any task can work out for itself."""
    return np.sin(np.multiply.outer(indices + 1.0, [12.9898, 78.233]) ** 2 % 1e6)


def _draw_probe(rows: range) -> np.ndarray:
    return _probe_values(indices_in(rows))


def _find_suspect(incoming: np.ndarray, edges: Csr, rows: range) -> int | None:
    sources = edges.entry_rows()
    terms = edges.data[:, None] * _probe_values(edges.indices)
    outgoing = np.stack([np.bincount(sources, column, len(edges)) for column in terms.T], axis=1)
    # Rounding errors add up like a random walk, so one missing edge shows even among millions.
    allowed = _SYMMETRY_TOLERANCE * np.sqrt(np.bincount(sources, edges.data**2, len(edges)))
    wrong = np.abs(incoming - outgoing).max(axis=1) > allowed
    return rows.start + int(np.argmax(wrong)) if wrong.any() else None


def _take_column(edges: Csr, rows: range, column: int) -> list[tuple[int, float]]:
    found = to_scipy(edges)[:, [column]].tocoo()
    return list(zip((rows.start + found.row).tolist(), found.data.tolist(), strict=True))
