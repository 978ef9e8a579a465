"""DeepMVC as a scikit-learn estimator."""

from typing import ClassVar

from sklearn.base import ClusterMixin
from sklearn.utils.metadata_routing import UNUSED

from dmvf.base.estimator import Estimator
from dmvf.deepmvc.model import DeepMVCModel


class DeepMVC(DeepMVCModel, ClusterMixin, Estimator):
    __doc__ = DeepMVCModel.__doc__

    # scikit-learn takes every argument but X and y for metadata.
    __metadata_request__fit: ClassVar = {"views": UNUSED}
    __metadata_request__transform: ClassVar = {"views": UNUSED}
    __metadata_request__predict: ClassVar = {"views": UNUSED}

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_sizes_)
