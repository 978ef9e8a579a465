import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from dmvf.kernels.algebra.nonnegative import coordinate_step
from dmvf.kernels.algebra.products import add_product, add_transposed_product
from dmvf.kernels.algebra.sparse import in_bands, transpose
from dmvf.kernels.blocks import padded_copy, stack, take, to_dense
from dmvf.kernels.values.checks import is_canonical
from dmvf.kernels.values.hashing import fingerprint, uniform_rows
from dmvf.storage.matrices import from_scipy

sizes, dtypes = st.integers(1, 40), st.sampled_from([np.float32, np.float64])


def block_of(n_rows, n_columns, dtype=float):
    random = np.random.default_rng([n_rows, n_columns])
    dense = (random.random((n_rows, n_columns)) * (random.random((n_rows, n_columns)) < 0.3)).astype(dtype)
    return dense, from_scipy(scipy.sparse.csr_array(dense))


@given(sizes, sizes, st.integers(1, 150), dtypes)
def test_products_equal_numpy(n_rows, n_columns, rank, dtype):
    dense, sparse = block_of(n_rows, n_columns, dtype)
    random = np.random.default_rng(rank)
    left, right = (padded_copy(random.random((n, rank)), dtype) for n in (n_rows, n_columns))
    results = []
    for block in dense, sparse, in_bands(sparse, 1 + rank % 7):
        results.append((left.copy(), right.copy()))
        add_product(results[-1][0], block, right, 0.3)
        add_transposed_product(results[-1][1], block, left, 0.3)
        assert_allclose(results[-1][0], left + 0.3 * dense @ right, rtol=1e-5)
        assert_allclose(results[-1][1], right + 0.3 * dense.T @ left, rtol=1e-5)
    # A fit that is resumed in other blocks has other bands, which must not change a bit.
    for by_rows, by_columns in zip(results[1], results[2], strict=True):
        assert_array_equal(by_rows, by_columns)


@given(st.integers(1, 150), st.integers(1, 12), st.integers(1, 3))
def test_coordinate_step_equals_one_entry_at_a_time(n_rows, rank, n_sweeps):
    random = np.random.default_rng([n_rows, rank])
    factor, target, ridge = random.random((n_rows, rank)), 5 * random.random((n_rows, rank)), random.random(n_rows)
    root = random.random((rank, rank))
    gram, out = root @ root.T, np.full((n_rows, rank + 3), np.nan)
    coordinate_step(factor, target, gram, ridge, out, n_sweeps)

    def loss(w):
        return ((w @ gram + ridge[:, None] * w - 2 * target) * w).sum(axis=1)

    new = factor.copy()
    for j in list(range(rank)) * n_sweeps:
        slope = new @ gram[j] + ridge * new[:, j] - target[:, j]
        new[:, j] = np.maximum(new[:, j] - (1.6 if n_sweeps == 1 else 1) * slope / (gram[j, j] + ridge), 0)
    if n_sweeps > 1:
        further = np.maximum(factor + 1.6 * (new - factor), 0)
        new = np.where((loss(further) < loss(factor))[:, None], further, new)
    assert_allclose(out, np.pad(new, ((0, 0), (0, 3))), atol=1e-12)
    assert (loss(out[:, :rank]) <= loss(factor)).all()


@given(sizes, sizes, st.data())
def test_sparse_blocks_slice_take_and_stack(n_rows, n_columns, data):
    dense, sparse = block_of(n_rows, n_columns)
    cut, rows = data.draw(st.integers(0, n_rows)), np.array(data.draw(st.lists(st.integers(0, n_rows - 1))), int)
    assert_array_equal(to_dense(stack([sparse[cut:], sparse[:cut]])), np.roll(dense, -cut, axis=0))
    assert_array_equal(to_dense(take(sparse, rows)), dense[rows])
    assert_array_equal(to_dense(transpose(sparse)), dense.T)


@given(st.lists(st.lists(st.integers(-1, 5), max_size=3), min_size=1, max_size=5))
def test_is_canonical(rows):
    indices, indptr = np.array([j for row in rows for j in row], np.int32), np.cumsum([0, *map(len, rows)])
    assert is_canonical(indices, indptr, 5) == all(row == sorted(set(row) & set(range(5))) for row in rows)


def test_random_rows_are_uniform_and_do_not_depend_on_the_split():
    whole = uniform_rows(7, slice(0, 5000), 20, np.float64)
    assert_array_equal(uniform_rows(7, slice(123, 456), 20, np.float32), whole[123:456])
    assert 0 < whole.min() <= whole.max() < 1
    assert_allclose(np.histogram(whole, 10, (0, 1))[0], 10_000, rtol=0.04)
    assert np.abs(np.corrcoef(whole.T) - np.eye(20)).max() < 0.06


@given(st.integers(2, 40), st.integers(2, 40), dtypes)
def test_a_fingerprint_follows_the_values_alone(n_rows, n_columns, dtype):
    dense, sparse = block_of(n_rows, n_columns, dtype)
    whole = fingerprint(dense, 0)
    assert (fingerprint(sparse[:1], 0) + fingerprint(sparse[1:], 1)) % 2**64 == whole
    nudged = dense.copy()
    nudged[-1, -1] = np.nextafter(nudged[-1, -1], dtype(2))
    for other in nudged, dense[::-1].copy(), dense[:, ::-1].copy():
        assert (fingerprint(other, 0) == whole) == np.array_equal(other, dense)
