"""How samples stand to fitted clusters, for one block: distances, labels, outlier scores and margins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmvf.deepmvc.centres import Centres, ClusterSums, least_and_gaps, own_and_rival
from dmvf.deepmvc.inputs import weigh_counts
from dmvf.engine.passes import Pass, Spec, spec
from dmvf.kernels.blocks import Block

RESULT_TYPES = {"label": np.int32, "outlier_score": np.float32, "margin": np.float32}
FITTED_RESULTS = ("outlier_score", "margin")
# Each view's block, before counts are weighted, and which views each row has.
Unweighted = tuple[list[Block], np.ndarray]


def scoring_new(names: Sequence[str], n_clusters: int, widths: Sequence[int], dtype: np.dtype) -> Pass:
    """`names` are "distances", or any of `RESULT_TYPES`."""
    return Pass(
        score_new,
        shares=spec(2 * n_clusters + 16, sum(widths), dtype=dtype),
        writes=tuple(_result_row(name, n_clusters, dtype) for name in names),
        row_temporaries=spec(2 * len(widths) + 6),
        rank=n_clusters + 16,
    )


def score_new(data: Unweighted, scorer: "Scorer", names: Sequence[str]) -> np.ndarray | list[np.ndarray]:
    results = scorer.score(*data, None, names)
    return results[0] if len(results) == 1 else results


def scoring_fitted(n_clusters: int, count_widths: Sequence[int]) -> Pass:
    """`count_widths` has the width of each view of counts, and 0 for the others."""
    return Pass(
        score_fitted,
        reads=(spec(dtype=np.int32), spec(len(count_widths) + 1)),  # The labels, beside the rest of the last state.
        writes=tuple(spec(dtype=RESULT_TYPES[name]) for name in FITTED_RESULTS),
        sums=(spec(n_clusters, dtype=np.int64), ClusterSums.spec(n_clusters, count_widths)),
    )


def score_fitted(
    data: Unweighted, labels: np.ndarray, scorer: "Scorer", totals: tuple[np.ndarray, ClusterSums]
) -> list[np.ndarray]:
    """Score samples at their labels. Add up the clusters' sizes, and their counts in the views of counts."""
    (blocks, present), (sizes, sums), own = data, totals, np.maximum(labels, 0)
    sizes += np.bincount(labels + 1, minlength=len(sizes) + 1)[1:]
    for view, idf in enumerate(scorer.idf):
        if idf is not None:
            sums.add(view, blocks[view], own, present[:, view].astype(float))
    return scorer.score(blocks, present, own, FITTED_RESULTS)


def _result_row(name: str, n_clusters: int, dtype: np.dtype) -> Spec:
    return spec(n_clusters, dtype=dtype) if name == "distances" else spec(dtype=RESULT_TYPES[name])


@dataclass(frozen=True)
class Scorer:
    idf: Sequence[np.ndarray | None]
    centres: Centres
    view_weights: np.ndarray
    mean_residuals: np.ndarray

    def score(
        self, blocks: list[Block], present: np.ndarray, labels: np.ndarray | None, names: Sequence[str]
    ) -> list[np.ndarray]:
        """Return the named results, at the given labels or at the nearest."""
        rows = {name: _result_row(name, self.centres.n_clusters, self.centres.dtype) for name in names}
        results = {name: np.empty((len(present), *row.shape), row.dtype) for name, row in rows.items()}
        weights = np.multiply(present.T, self.view_weights[:, None], dtype=self.centres.dtype, order="C")
        blocks = weigh_counts(blocks, self.idf)
        for tile in self.centres.tiles(blocks):
            distances = self.centres.distances([block[tile] for block in blocks], weights[:, tile])
            values = self._read_off(distances, weights[:, tile], None if labels is None else labels[tile], list(names))
            for name, result in results.items():
                result[tile] = values[name]
        viewless = np.empty(0, int) if present.all() else ~present.any(axis=1)
        for name, result in results.items():
            result[viewless] = -1 if name == "label" else np.nan
        return list(results.values())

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
