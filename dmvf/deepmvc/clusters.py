"""What a fitted DeepMVC holds, and what it can tell of new samples."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dmvf.base.footprint import held_bytes
from dmvf.base.model import Model, finish
from dmvf.base.parameters import require_integer
from dmvf.deepmvc.centres import Centres
from dmvf.deepmvc.dataset import Dataset
from dmvf.deepmvc.features import top_features
from dmvf.deepmvc.inputs import open_mask, prepare_samples
from dmvf.deepmvc.layers import fit_layers
from dmvf.deepmvc.scoring import RESULT_TYPES, Scorer, scoring_fitted, scoring_new
from dmvf.deepmvc.solver import State
from dmvf.engine.engine import StoredRows
from dmvf.engine.passes import Needs
from dmvf.storage.batches import TABLE_BYTES
from dmvf.storage.ids import Ids, row_ids_of


class Clusters(Model):
    """The fitted side of `DeepMVC`."""

    _SAVED = (
        *Model._SAVED,
        "cluster_centers_",
        "original_centers_",
        "cluster_sizes_",
        "cluster_weights_",
        "view_weights_",
        "mean_residuals_",
        "view_kinds_",
        "feature_scales_",
    )

    @property
    def labels_(self) -> Any:
        return self._per_sample_result("labels_")

    @property
    def outlier_scores_(self) -> Any:
        return self._per_sample_result("outlier_scores_")

    @property
    def margins_(self) -> Any:
        return self._per_sample_result("margins_")

    @property
    def layers_(self) -> list[list[np.ndarray]]:
        # Worked out on demand: the first layer of a wide view can be far larger than its centres.
        self._require_fitted()
        sizes = self._fit_parameters["hidden_layer_sizes"]
        return [fit_layers(*view, sizes) for view in zip(self.cluster_centers_, self.cluster_weights_, strict=True)]

    def fit_transform(self, views: Any, y: Any = None, *, mask: Any = None) -> Any:
        """Fit, and transform the same samples."""
        return self.fit(views, mask=mask).transform(views, mask=mask)

    def transform(self, views: Any, *, mask: Any = None) -> Any:
        """Return Σ_v a_v·‖x_v − μ_v‖ over the weighted views that a sample has, of shape (samples, clusters)."""
        results, row_ids = self._measure(views, mask, ["distances"])
        return self._as_output(results["distances"], views, row_ids)

    def predict(self, views: Any, *, mask: Any = None) -> Any:
        """Return each sample's nearest cluster by `transform`, or −1 if it has no view."""
        return self._measure(views, mask, ["label"])[0]["label"]

    def score_new(self, views: Any, *, mask: Any = None) -> dict[str, Any]:
        """Return each sample's `label`, `outlier_score` and `margin`, reading the views once.

        The outlier score is the distance to the cluster over the mean such distance in the fit. The margin is 0
        on the border with another cluster, and 1 at the centre. Both are NaN for a sample with no view.
        """
        return self._measure(views, mask, list(RESULT_TYPES))[0]

    def top_features(self, n: int = 10) -> list[list[dict[str, Any]]]:
        """Return, for each cluster, the `n` features in which its weighted centre is furthest from the others'.

        Each is a dict of `view`, `feature`, the signed `score`, and the `center` and `others` in the input's units.
        """
        self._require_fitted()
        require_integer("n", n, 1)
        names = zip(self.view_names_ or range(len(self.view_widths_)), self.feature_names_, strict=True)
        return top_features(self.cluster_centers_, self.original_centers_, self.cluster_sizes_, dict(names), n)

    def _describe(self, data: Dataset, state: State) -> dict[str, StoredRows]:
        """Set the fitted attributes, in one last pass. Returns those with a row for each sample."""
        engine, samples, labels = data.engine, data.samples, state.assignment.labels
        self.view_weights_, self.cluster_weights_ = state.view_weights, state.sums.totals * state.view_weights[:, None]
        self.mean_residuals_ = state.sums.losses / np.maximum(state.sums.sizes.sum(axis=1), 1)
        centres = Centres(state.centres, samples.dtype, state.sums.sizes.sum(axis=0), state.scales)
        scorer = Scorer(samples.idf, centres, self.view_weights_, self.mean_residuals_)
        scoring = scoring_fitted(centres.n_clusters, [0 if idf is None else len(idf) for idf in samples.idf])
        outlier_scores, margins, (self.cluster_sizes_, counts) = engine.run(
            scoring, (samples.read_unweighted, labels), [scorer], lasting=True
        )

        self.view_kinds_, self.feature_scales_, self.cluster_centers_, self.original_centers_ = [], [], [], []
        for idf, scales, fitted, means in zip(samples.idf, state.scales, state.centres, counts.means(), strict=True):
            self.view_kinds_.append("counts" if idf is not None else "given" if scales is None else "numbers")
            self.feature_scales_.append(scales if idf is None else idf)
            self.cluster_centers_.append(fitted if scales is None else (fitted * scales).astype(samples.dtype))
            self.original_centers_.append(fitted if idf is None else means.astype(samples.dtype))
        assert labels is not None
        return {"labels_": engine.lasting(labels), "outlier_scores_": outlier_scores, "margins_": margins}

    def _measure(self, views: Any, mask: Any, names: Sequence[str]) -> tuple[dict[str, Any], Ids | None]:
        """Return the named results, and the samples' IDs."""
        with self._engine() as engine:
            matrices = self._open_new(engine, views, "view")
            matrices += open_mask(engine, mask, matrices, self.view_names_)
            n_clusters, dtype = len(self.cluster_sizes_), self.cluster_centers_[0].dtype
            scoring = scoring_new(names, n_clusters, self.view_widths_, dtype)
            # Preparing the centres takes two more copies of them.
            held = held_bytes([getattr(self, name) for name in self._SAVED]), scoring.shares, scoring.shares
            weighted = "counts" in self.view_kinds_
            needs = Needs.of(scoring, driver=held, reserved_bytes=TABLE_BYTES, weighted=weighted, passes="1")
            engine.make_plan(matrices, dtype, needs)

            # Counts are weighted as they are read. Other views' scales are folded into the centres.
            idf, scales, centres = [], [], []
            for view, (kind, factors) in enumerate(zip(self.view_kinds_, self.feature_scales_, strict=True)):
                idf.append(factors if kind == "counts" else None)
                scales.append(None if kind == "counts" else factors)
                centres.append((self.cluster_centers_ if kind == "counts" else self.original_centers_)[view])
            samples = prepare_samples(engine, matrices, mask is not None, idf)
            prepared = Centres(centres, dtype, self.cluster_sizes_, scales)
            scorer = Scorer(idf, prepared, self.view_weights_, self.mean_residuals_)
            results = engine.run(scoring, [partial(samples.read_unweighted, check=True)], (scorer, names), lasting=True)
        found = zip(names, results if len(names) > 1 else [results], strict=True)
        return {name: finish(rows, matrices) for name, rows in found}, row_ids_of(matrices)
