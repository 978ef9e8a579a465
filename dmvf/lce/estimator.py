"""LCE as a scikit-learn estimator."""

from typing import ClassVar

from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from dmvf.base.estimator import Estimator
from dmvf.lce.model import LCEModel


class LCE(LCEModel, Estimator):
    __doc__ = LCEModel.__doc__

    # scikit-learn takes every argument but X and y for metadata.
    __metadata_request__fit: ClassVar = {"content": UNUSED}
    __metadata_request__transform: ClassVar = {"content": UNUSED}
    __metadata_request__predict: ClassVar = {"content": UNUSED}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._fold_in.rank
