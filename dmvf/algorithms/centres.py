"""Cluster centres in several views: finding the nearest, and summing clusters to make new ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmvf.kernels import clustering
from dmvf.kernels.blocks import Block, padded_copy, padded_width, slices
from dmvf.kernels.products import product

_TILE_BYTES = 2 << 20


class Centres:
    """Centres, of shape (clusters, features) in each view, prepared for blocks of `dtype`."""

    def __init__(self, centres: Sequence[np.ndarray], dtype: np.dtype, sizes: np.ndarray | None = None) -> None:
        self.values = [np.ascontiguousarray(view, dtype) for view in centres]
        self.n_clusters = len(centres[0])
        self._norms = [np.einsum("ij,ij->i", view, view, dtype=float) for view in self.values]
        # ‖x − μ‖² = ‖x − m‖² + bias + x·direction. Taking m in the middle of the data keeps the terms small, so
        # data far from the origin loses little precision, and sparse rows need no centring.
        shares = np.full(self.n_clusters, 1 / self.n_clusters) if sizes is None else sizes / sizes.sum()
        self._directions, biases = [], []
        for view in self.values:
            middle = shares @ view
            directions = padded_copy(-2 * (view - middle).T, dtype)
            rounded = directions[:, : self.n_clusters]
            self._directions.append(directions)
            biases.append(np.einsum("ij,ij->j", rounded, rounded, dtype=float) / 4 - middle @ rounded)
        self._biases = np.array(biases)

    def nearest(self, blocks: Sequence[Block], weights: np.ndarray | None = None) -> np.ndarray:
        """Return argmin_c Σ_v weights[i, v]·‖x_vi − μ_vc‖² for each row i."""
        labels = np.empty(len(blocks[0]), np.int32)
        weights = np.ones((len(labels), len(blocks))) if weights is None else weights
        clustering.cheapest(self._products(blocks), self._biases, weights, labels)
        return labels

    def squared_residuals(self, view: int, block: Block, labels: np.ndarray) -> np.ndarray:
        return clustering.squared_residuals(block, self.values[view], self._norms[view], labels)

    def squared_distances(self, blocks: Sequence[Block]) -> np.ndarray:
        """Return ‖x_vi − μ_vc‖², of shape (views, rows, clusters)."""
        distances = self._products(blocks)[:, :, : self.n_clusters] + self._biases[:, None]
        for view, block in enumerate(blocks):
            # The constant of each row follows from its exact distance to its nearest centre.
            nearest = distances[view].argmin(axis=1).astype(np.int32)
            lowest = distances[view, np.arange(len(nearest)), nearest]
            distances[view] -= lowest[:, None]
            distances[view] += self.squared_residuals(view, block, nearest)[:, None]
        return distances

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
        """Return each view's weighted means; zero for an empty cluster."""
        divisors = np.where(self.totals > 0, self.totals, 1)
        return [sums / totals[:, None] for sums, totals in zip(self.sums, divisors, strict=True)]
