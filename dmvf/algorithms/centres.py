"""Cluster centres in several views: finding the nearest, and summing clusters to make new ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmvf.kernels import clustering
from dmvf.kernels.blocks import Block, padded_copy, padded_width, slices
from dmvf.kernels.products import product

_TILE_BYTES = 2 << 20


# For each view, a factor for each column, or None.
Scales = Sequence[np.ndarray | None]


class Centres:
    """Centres, of shape (clusters, features) in each view, prepared for blocks of `dtype`.

    With `scales`, distances are those between scaled rows and scaled centres, though neither is scaled.
    """

    def __init__(
        self,
        centres: Sequence[np.ndarray],
        dtype: np.dtype,
        sizes: np.ndarray | None = None,
        scales: Scales | None = None,
    ) -> None:
        self.values = [np.ascontiguousarray(view, dtype) for view in centres]
        self.n_clusters = len(centres[0])
        self._scales = [None if view is None else view.astype(dtype) for view in scales or [None] * len(centres)]
        # ‖x − μ‖² = ‖x − m‖² + bias + x·direction. Taking m in the middle of the data keeps the terms small, so
        # data far from the origin loses little precision, and sparse rows need no centring.
        shares = np.full(self.n_clusters, 1 / self.n_clusters) if sizes is None else sizes / sizes.sum()
        self._norms, self._directions, biases = [], [], []
        for view, scale in zip(self.values, self._scales, strict=True):
            middle = shares @ view
            offsets = -2 * (view - middle)
            if scale is not None:
                offsets *= scale.astype(float) ** 2
            directions = padded_copy(offsets.T, dtype)
            rounded = directions[:, : self.n_clusters]
            scaled = view if scale is None else view * scale.astype(float)
            steps = rounded if scale is None else rounded / np.where(scale > 0, scale, 1).astype(float)[:, None]
            self._norms.append(np.einsum("ij,ij->i", scaled, scaled, dtype=float))
            self._directions.append(directions)
            biases.append(np.einsum("ij,ij->j", steps, steps, dtype=float) / 4 - middle @ rounded)
        self._biases = np.array(biases)

    def nearest(self, blocks: Sequence[Block], weights: np.ndarray | None = None) -> np.ndarray:
        """Return argmin_c Σ_v weights[i, v]·‖x_vi − μ_vc‖² for each row i."""
        labels = np.empty(len(blocks[0]), np.int32)
        weights = np.ones((len(labels), len(blocks))) if weights is None else weights
        clustering.cheapest(self._products(blocks), self._biases, weights, labels)
        return labels

    def squared_residuals(self, view: int, block: Block, labels: np.ndarray) -> np.ndarray:
        return clustering.squared_residuals(block, self.values[view], self._scales[view], self._norms[view], labels)

    def distances(self, blocks: Sequence[Block], weights: np.ndarray) -> np.ndarray:
        """Return Σ_v weights[i, v]·‖x_vi − μ_vc‖, of shape (rows, clusters)."""
        products, labels = self._products(blocks), np.empty(len(weights), np.int32)
        # The constant of each row follows from its exact distance to a near centre.
        clustering.cheapest(products, self._biases, weights, labels)
        residuals = np.array([self.squared_residuals(view, block, labels) for view, block in enumerate(blocks)])
        out = np.empty((len(labels), self.n_clusters))
        clustering.sum_distances(products, self._biases, weights, labels, residuals, out)
        return out

    def tiles(self, blocks: Sequence[Block]) -> list[slice]:
        """Split rows so that they stay in cache between the search and the sums."""
        n_rows = len(blocks[0])
        row_bytes = sum(block.nbytes for block in blocks) // n_rows + 8 * self._biases.size
        return slices(n_rows, max(_TILE_BYTES // row_bytes, 128))

    def _products(self, blocks: Sequence[Block]) -> np.ndarray:
        dtype = self.values[0].dtype
        products = np.empty((len(blocks), len(blocks[0]), padded_width(self.n_clusters, dtype)), dtype)
        for block, directions, out in zip(blocks, self._directions, products, strict=True):
            product(block, directions, out)
        return products


@dataclass
class ClusterSums:
    """Each cluster's weighted sum and total weight in each view, and each view's loss."""

    sums: tuple[np.ndarray, ...]  # (clusters, features) for each view
    totals: np.ndarray  # (views, clusters)
    sizes: np.ndarray  # (views, clusters): rows, unweighted
    losses: np.ndarray  # (views,)

    @classmethod
    def zeros(cls, n_clusters: int, widths: Sequence[int]) -> "ClusterSums":
        sums, shape = tuple(np.zeros((n_clusters, width)) for width in widths), (len(widths), n_clusters)
        return cls(sums, np.zeros(shape), np.zeros(shape), np.zeros(len(widths)))

    def add(self, view: int, block: Block, labels: np.ndarray, weights: np.ndarray) -> None:
        clustering.add_to_clusters(self.sums[view], block, labels, weights)
        clustering.count(self.totals[view], self.sizes[view], labels, weights)

    def means(self) -> list[np.ndarray]:
        """Return each view's weighted means. A cluster without rows in a view gets the mean of all its rows."""
        means = []
        for sums, totals in zip(self.sums, self.totals, strict=True):
            means.append(sums / np.where(totals > 0, totals, 1)[:, None])
            if totals.any() and not totals.all():
                means[-1][totals == 0] = sums.sum(axis=0) / totals.sum()
        return means
