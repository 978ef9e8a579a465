"""An item graph's Laplacian: check the graph, and multiply by it."""

from functools import partial

import numpy as np

from dmvf.engine.engine import Engine, Rows
from dmvf.engine.exchange import multiply_symmetric, multiply_transposed, read_edges
from dmvf.errors import InputError
from dmvf.kernels.algebra.graphs import laplacian_trace
from dmvf.storage.matrices import Matrix, to_scipy

# Weights computed in float32 from either end of an edge may differ by rounding.
_SYMMETRY_TOLERANCE = 1e-5
_FLOAT64 = np.dtype(np.float64)


class Laplacian:
    """L = D − A for a symmetric graph A."""

    def __init__(self, engine: Engine, graph: Matrix, dtype: np.dtype) -> None:
        self._engine, self._graph = engine, graph
        self.degrees = engine.new_rows((), dtype)
        engine.collect(partial(_write_degrees, graph, self.degrees))

    def apply(self, embedding: Rows) -> tuple[Rows, float]:
        """Return A·W and tr(WᵀLW)."""
        sums = self._engine.new_rows(embedding.shape[1:], embedding.dtype)
        keep = partial(_keep_sums, embedding, self.degrees, sums)
        return sums, sum(multiply_symmetric(self._engine, self._graph, embedding, keep))


def require_symmetric(engine: Engine, graph: Matrix) -> None:
    """Compare A·r with Aᵀ·r for random r, which needs no transposed copy of the graph."""
    probe = engine.new_rows((2,), _FLOAT64)
    engine.collect(partial(_write_probe, probe))
    suspects = multiply_transposed(engine, graph, probe, partial(_find_suspect, graph))
    if not suspects:
        return
    row = suspects[0]
    incoming = dict(pair for pairs in engine.collect(partial(_read_column, graph, row)) for pair in pairs)
    edges = read_edges(graph, slice(row, row + 1), _FLOAT64)
    outgoing = dict(zip(edges.indices.tolist(), edges.data.tolist(), strict=True))
    column = max(incoming.keys() | outgoing.keys(), key=lambda j: abs(incoming.get(j, 0) - outgoing.get(j, 0)))
    raise InputError(
        f"{graph.name} is not symmetric: row {row}, column {column} is {outgoing.get(column, 0):g}, but "
        f"row {column}, column {row} is {incoming.get(column, 0):g}. Make it so, as with graph.maximum(graph.T)."
    )


def _write_degrees(graph: Matrix, degrees: Rows, rows: slice) -> None:
    degrees[rows] = to_scipy(read_edges(graph, rows, _FLOAT64)).sum(axis=1)


def _keep_sums(embedding: Rows, degrees: Rows, sums: Rows, rows: slice, block: np.ndarray) -> float:
    sums[rows] = block
    return laplacian_trace(embedding[rows], degrees[rows], block)


def _probe_values(indices: np.ndarray) -> np.ndarray:
    """Return two numbers in (−1, 1) for each row number, which any task can work out for itself."""
    return np.sin(np.multiply.outer(indices + 1.0, [12.9898, 78.233]) ** 2 % 1e6)


def _write_probe(probe: Rows, rows: slice) -> None:
    probe[rows] = _probe_values(np.arange(rows.start, rows.stop))


def _find_suspect(graph: Matrix, rows: slice, incoming: np.ndarray) -> int | None:
    edges = read_edges(graph, rows, _FLOAT64)
    sources = edges.entry_rows()
    terms = edges.data[:, None] * _probe_values(edges.indices)
    outgoing = np.stack([np.bincount(sources, column, len(edges)) for column in terms.T], axis=1)
    # Rounding errors add up like a random walk, so one missing edge shows even among millions.
    allowed = _SYMMETRY_TOLERANCE * np.sqrt(np.bincount(sources, edges.data**2, len(edges)))
    wrong = np.abs(incoming - outgoing).max(axis=1) > allowed
    return rows.start + int(np.argmax(wrong)) if wrong.any() else None


def _read_column(graph: Matrix, column: int, rows: slice) -> list[tuple[int, float]]:
    found = to_scipy(read_edges(graph, rows, _FLOAT64))[:, [column]].tocoo()
    return list(zip((rows.start + found.row).tolist(), found.data.tolist(), strict=True))
