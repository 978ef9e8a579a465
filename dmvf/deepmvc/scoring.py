"""How samples stand to fitted clusters, for one block: distances, labels, outlier scores and margins."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dmvf.deepmvc.centres import Centres, ClusterSums, least_and_gaps, own_and_rival
from dmvf.deepmvc.inputs import Samples
from dmvf.engine.engine import Rows
from dmvf.kernels.blocks import Block

RESULT_TYPES = {"label": np.int32, "outlier_score": np.float32, "margin": np.float32}


@dataclass(frozen=True)
class Scorer:
    samples: Samples
    centres: Centres
    view_weights: np.ndarray
    mean_residuals: np.ndarray

    def score_new(self, out: Mapping[str, Rows], rows: slice) -> None:
        """Write the results named in `out`: "distances", or any of `RESULT_TYPES`."""
        self._score(*self.samples.read_unweighted(rows, check=True), None, out, rows)

    def score_fitted(
        self, labels: Rows, out: Mapping[str, Rows], rows: slice, totals: tuple[np.ndarray, ClusterSums]
    ) -> None:
        """Score samples at their labels. Add up the clusters' sizes, and their counts in the views of counts."""
        (blocks, present), own = self.samples.read_unweighted(rows), labels[rows]
        self._score(blocks, present, np.maximum(own, 0), out, rows)
        sizes, sums = totals
        sizes += np.bincount(own + 1, minlength=len(sizes) + 1)[1:]
        for view, idf in enumerate(self.samples.idf):
            if idf is not None:
                sums.add(view, blocks[view], np.maximum(own, 0), present[:, view].astype(float))

    def zero(self) -> tuple[np.ndarray, ClusterSums]:
        """Return empty totals for `score_fitted`."""
        widths = [0 if idf is None else len(idf) for idf in self.samples.idf]
        return np.zeros(self.centres.n_clusters, np.int64), ClusterSums.zeros(self.centres.n_clusters, widths)

    def _score(
        self, blocks: list[Block], present: np.ndarray, labels: np.ndarray | None, out: Mapping[str, Rows], rows: slice
    ) -> None:
        results = {name: np.empty((len(present), *array.shape[1:]), array.dtype) for name, array in out.items()}
        weights = np.multiply(present.T, self.view_weights[:, None], dtype=self.centres.dtype, order="C")
        blocks = self.samples.weigh(blocks)
        for tile in self.centres.tiles(blocks):
            distances = self.centres.distances([block[tile] for block in blocks], weights[:, tile])
            values = self._read_off(distances, weights[:, tile], None if labels is None else labels[tile], list(out))
            for name, result in results.items():
                result[tile] = values[name]
        viewless = np.empty(0, int) if present.all() else ~present.any(axis=1)
        for name, result in results.items():
            result[viewless] = -1 if name == "label" else np.nan
            out[name][rows] = result

    def _read_off(
        self, distances: np.ndarray, weights: np.ndarray, labels: np.ndarray | None, names: list[str]
    ) -> dict[str, np.ndarray]:
        """Return at least the named results."""
        n_clusters = self.centres.n_clusters
        if names == ["distances"]:
            return {"distances": distances[:, :n_clusters]}
        if names == ["label"]:
            return {"label": least_and_gaps(distances, n_clusters)[0]}
        labels, own, rival = own_and_rival(distances, n_clusters, labels)
        usual = self.mean_residuals.astype(weights.dtype) @ weights
        return {
            "label": labels,
            "outlier_score": own / np.where(usual > 0, usual, 1),
            "margin": np.where(rival > 0, 1 - own / np.where(rival > 0, rival, 1), 0),
        }
