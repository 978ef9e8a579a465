"""The weighting of counts that `preprocess="auto"` means: damped, times idf, in rows of unit length."""

from collections.abc import Sequence

import numpy as np

from dmvf.engine.views import Views
from dmvf.preprocess.survey import Summary
from dmvf.preprocess.weighting import WeightedViews, Weighting

# Measurements, unlike words, are present in every item. Their idf would be 0.
_LEAST_IDF = 0.25


def learn_idf(summaries: Sequence[Summary], views: Views) -> list[np.ndarray] | None:
    """Return the idf of the views whose columns the survey counted, or None if it counted none."""
    counted = [summary.column_counts for summary in summaries if summary.column_counts is not None]
    return [idf_of(counts, views.n_rows, views.dtype) for counts in counted] or None


def idf_of(counts: np.ndarray, n_rows: int, dtype: np.dtype, smooth: bool = False) -> np.ndarray:
    """Return LCE's ln(n / df), or DeepMVC's `smooth` 1 + ln((n + 1) / (df + 1)). A feature that no row has gets 0."""
    idf = smooth + np.log((n_rows + smooth) / np.maximum(counts + smooth, 1))
    return (np.maximum(idf, _LEAST_IDF) * (counts > 0)).astype(dtype)


def weightings_of(idf: Sequence[np.ndarray], widths: Sequence[int]) -> list[Weighting]:
    """Views after those that have an idf are interactions, in which all users weigh the same."""
    scales = [*idf, *(np.ones(width, idf[0].dtype) for width in widths[len(idf) :])]
    return [Weighting(view_scales, "1+log", unit_rows=True) for view_scales in scales]


def weigh(views: Views, idf: Sequence[np.ndarray] | None) -> Views:
    return views if idf is None else WeightedViews(views, weightings_of(idf, views.widths))
