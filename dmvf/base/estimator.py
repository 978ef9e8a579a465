"""What makes a model one of scikit-learn's estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from dmvf.base.model import Model
from dmvf.base.output import as_configured
from dmvf.errors import InputError, suggest
from dmvf.storage.ids import Ids


class Estimator(Model, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """It comes after a method's model among the bases. scikit-learn then leaves that model's `transform` unwrapped."""

    # BaseEstimator's would read every property, and some are large.
    __dir__ = object.__dir__
    get_params = BaseEstimator.get_params  # A model's own knows no nested estimators, which a subclass may have.

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters by name, and return the estimator. If a name is unknown, none is set."""
        known = self.get_params()
        if unknown := sorted(parameters.keys() - known):
            raise InputError(f"{type(self).__name__} has no parameter {unknown[0]!r}. {suggest(unknown[0], known)}")
        return super().set_params(**parameters)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, after a fit on one view whose columns are named by text."""
        self._require_fitted()
        names, *others = self.feature_names_
        if others or names is None or names.dtype != object:
            raise AttributeError("feature_names_in_ needs one view whose columns have names. See feature_names_.")
        return names

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_per_sample")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _as_output(self, values: Any, views: Any, row_ids: Ids | None) -> Any:
        return as_configured(self, values, views, row_ids)
