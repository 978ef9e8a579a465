"""Cluster centres in several views: finding the nearest, and summing clusters to make new ones."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmvf.engine.passes import allocate, spec
from dmvf.kernels.algebra.products import add_product, product
from dmvf.kernels.blocks import Block, Csr, padded_empty, padded_zeros, slices, take
from dmvf.kernels.clustering import sums as clustering
from dmvf.kernels.clustering.nearest import find_least, search_dense
from dmvf.kernels.clustering.scores import add_distances, directions, pack_dense, pack_sparse

_TILE_BYTES = 2 << 20
# A score may be wrong by this many roundings.
_ROUNDINGS = 16
# Threads share one copy of the directions.
_PREPARING = threading.Lock()

# For each view, a factor for each column, or None.
Scales = Sequence[np.ndarray | None]


class Centres:
    """Centres, of shape (clusters, features) in each view, prepared for blocks of `dtype`.

    With `scales`, distances are those between scaled rows and scaled centres, though neither is scaled.
    Weights have the shape (views, rows), and the blocks' dtype.
    """

    def __init__(
        self,
        centres: Sequence[np.ndarray],
        dtype: np.dtype,
        sizes: np.ndarray | None = None,
        scales: Scales | None = None,
    ) -> None:
        self.values = [np.ascontiguousarray(view, dtype) for view in centres]
        self.n_clusters, self.dtype = len(centres[0]), np.dtype(dtype)
        self.views = []
        for values, given in zip(self.values, scales or [None] * len(centres), strict=True):
            factors = np.ones(values.shape[1], dtype) if given is None else given.astype(dtype)
            self.views.append(clustering.ViewCentres(values, factors, clustering.squared_norms(values, factors)))
        # Scores are taken from the middle of the data, so that data far from the origin loses little precision.
        shares = np.full(self.n_clusters, 1 / self.n_clusters) if sizes is None else sizes / sizes.sum()
        self._middles = [shares.astype(dtype) @ view for view in self.values]
        self._tolerance = _ROUNDINGS * float(np.finfo(dtype).eps)
        self._columns: dict[tuple[int, bool], np.ndarray] = {}

    def search(
        self, blocks: Sequence[Block], weights: np.ndarray, rows: np.ndarray, labels: np.ndarray, gaps: np.ndarray
    ) -> None:
        """Set labels[i] = argmin_c Σ_v weights[v, i]·‖x_vi − μ_vc‖² for each i in `rows`.

        `gaps[i]` becomes the least by which that sum is greater at any other centre.
        """
        dense = [block for block in blocks if not isinstance(block, Csr)]
        if len(dense) < len(blocks):
            scores = self._view_scores(0, blocks[0], weights[0], rows)
            for view in range(1, len(blocks)):
                add_product(scores, *self._operands(view, blocks[view], weights[view], rows))
            n_close = find_least(scores, self.n_clusters, self._tolerance, rows, labels, gaps)
        else:
            n_close = search_dense(dense, weights, *self._joined, self._tolerance, rows, labels, gaps)
        if n_close and len(blocks) > 1:
            close = rows[gaps[rows] <= 0]
            labels[close] = self._break_ties([take(block, close) for block in blocks], weights[:, close])

    def squared_residuals(self, view: int, block: Block, labels: np.ndarray) -> np.ndarray:
        out = np.empty(len(block), self.dtype)
        clustering.squared_residuals(block, self.views[view], labels, out)
        return out

    def distances(self, blocks: Sequence[Block], weights: np.ndarray) -> np.ndarray:
        """Return Σ_v weights[v, i]·‖x_vi − μ_vc‖, of shape (rows, clusters), padded."""
        out = padded_zeros(len(blocks[0]), self.n_clusters, self.dtype)
        for view, block in enumerate(blocks):
            scores = self._view_scores(view, block)
            # The constant of each row follows from its exact distance to the nearest centre.
            labels = least_and_gaps(scores, self.n_clusters)[0]
            add_distances(scores, labels, self.squared_residuals(view, block, labels), weights[view], out)
        return out

    def drifts(self, earlier: Sequence[np.ndarray]) -> np.ndarray:
        """Return the largest squared distance in each view between a centre and its earlier place."""
        labels = np.arange(self.n_clusters, dtype=np.int32)
        return np.array([self.squared_residuals(view, old, labels).max() for view, old in enumerate(earlier)], float)

    def tiles(self, blocks: Sequence[Block]) -> list[slice]:
        """Split rows so that they stay in cache between the search and the sums."""
        n_rows = len(blocks[0])
        row_bytes = sum(block.nbytes for block in blocks) // n_rows + self.n_clusters * self.dtype.itemsize
        return slices(n_rows, max(_TILE_BYTES // row_bytes // 32 * 32, 64))

    @cached_property
    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle, and each centre's directions and biases, view after view."""
        middle = np.concatenate([part for view in self._middles for part in (view, view[:1])])  # Biases need none.
        return middle, np.concatenate([self._directions(view, True) for view in range(len(self.values))], axis=1)

    def _directions(self, view: int, centred: bool, clusters: slice = slice(None)) -> np.ndarray:
        return directions(self.values[view][clusters], self._middles[view], self.views[view].scales, centred)

    def _turn(self, view: int, centred: bool) -> np.ndarray:
        """Return one view's directions and biases as padded columns."""
        columns = padded_zeros(len(self._middles[view]) + 1, self.n_clusters, self.dtype)
        for band in slices(self.n_clusters, 16):
            columns[:, band] = self._directions(view, centred, band).T
        return columns

    def _operands(self, view: int, block: Block, weights: np.ndarray, rows: np.ndarray) -> tuple[Block, np.ndarray]:
        """Return the two matrices whose product is the rows' weighted scores in one view."""
        key = view, not isinstance(block, Csr)
        with _PREPARING:
            if key not in self._columns:
                self._columns[key] = self._turn(*key)
        if isinstance(block, Csr):
            return pack_sparse(block, rows, weights), self._columns[key]
        return pack_dense(block, rows, weights, self._middles[view]), self._columns[key]

    def _view_scores(
        self, view: int, block: Block, weights: np.ndarray | None = None, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return one view's scores: by default those of all rows, with the weight 1."""
        rows = np.arange(len(block)) if rows is None else rows
        weights = np.ones(len(block), self.dtype) if weights is None else weights
        scores = padded_empty(len(rows), self.n_clusters, self.dtype)
        product(*self._operands(view, block, weights, rows), scores)
        return scores

    def _break_ties(self, blocks: Sequence[Block], weights: np.ndarray) -> np.ndarray:
        """Search view by view. In a joint score, the rounding of a view that fits exactly drowns the others."""
        costs = np.zeros((len(blocks[0]), self.n_clusters))
        for view, block in enumerate(blocks):
            scores = self._view_scores(view, block)[:, : self.n_clusters].astype(float)
            costs += weights[view, :, None] * (scores - scores.min(axis=1, keepdims=True))
        return costs.argmin(axis=1)


def least_and_gaps(scores: np.ndarray, n_clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where each row of the padded scores is least, and by how much."""
    labels, gaps = np.empty(len(scores), np.int32), np.empty(len(scores), scores.dtype)
    find_least(scores, n_clusters, 0.0, np.arange(len(scores)), labels, gaps)
    return labels, gaps


def own_and_rival(distances: np.ndarray, n_clusters: int, labels: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """Return the labels, by default the nearest, and each row's distance to that cluster and to the best other."""
    best, gaps = least_and_gaps(distances, n_clusters)
    starts = np.arange(len(distances)) * distances.shape[1]
    least = distances.take(starts + best)
    if labels is None:
        return best, least, least + gaps
    return labels, distances.take(starts + labels), np.where(labels == best, least + gaps, least)


@dataclass
class ClusterSums:
    """Each cluster's weighted sum and total weight in each view, and each view's loss."""

    sums: tuple[np.ndarray, ...]  # (clusters, features) for each view
    totals: np.ndarray  # (views, clusters)
    sizes: np.ndarray  # (views, clusters): rows, unweighted
    losses: np.ndarray  # (views,)

    @classmethod
    def spec(cls, n_clusters: int, widths: Sequence[int]) -> "ClusterSums":
        by_view = spec(len(widths), n_clusters)
        return cls(tuple(spec(n_clusters, width) for width in widths), by_view, by_view, spec(len(widths)))

    @classmethod
    def zeros(cls, n_clusters: int, widths: Sequence[int]) -> "ClusterSums":
        return allocate(cls.spec(n_clusters, widths))

    def of_view(self, view: int) -> clustering.ViewSums:
        return clustering.ViewSums(self.sums[view], self.totals[view], self.sizes[view])

    def add(self, view: int, block: Block, labels: np.ndarray, weights: np.ndarray) -> None:
        clustering.add_to_clusters(self.of_view(view), block, labels, np.ascontiguousarray(weights, block.dtype))

    def means(self) -> list[np.ndarray]:
        """Return each view's weighted means. A cluster without rows in a view gets the mean of all its rows."""
        means = []
        for sums, totals in zip(self.sums, self.totals, strict=True):
            means.append(sums / np.where(totals > 0, totals, 1)[:, None])
            if totals.any() and not totals.all():
                means[-1][totals == 0] = sums.sum(axis=0) / totals.sum()
        return means
