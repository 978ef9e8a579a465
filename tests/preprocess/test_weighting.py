import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize

from dmvf.kernels.blocks import to_dense
from dmvf.preprocess.weighting import Weighting
from dmvf.storage.matrices import from_scipy

FORMULAS = {"log1p": np.log1p, "1+log": lambda x: np.where(x > 1, 1 + np.log(x + (x == 0)), x)}


@pytest.mark.parametrize("damping", FORMULAS)
@pytest.mark.parametrize("odd", [1, 0.5, 2.5, 1023, 1024, 2.0**32, 1e30])
@pytest.mark.parametrize("most", [1, 5])
def test_counts_and_other_values_follow_one_formula(damping, odd, most):
    random = np.random.default_rng(0)
    values, scales = random.integers(most + 1, size=(400, 200)).astype(float), random.random(200)
    values[300, 7] = odd
    expected = normalize(FORMULAS[damping](values) * scales)
    for block in values, from_scipy(scipy.sparse.csr_array(values)):
        assert_allclose(to_dense(Weighting(scales, damping, unit_rows=True).apply(block)), expected, rtol=1e-12)
