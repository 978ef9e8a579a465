import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

import dmvf
from dmvf.errors import InputError, MissingPathError, OutputExistsError
from dmvf.readers import views
from dmvf.storage import files, matrices

DENSE = np.random.default_rng(0).integers(0, 3, (9, 5)) * np.float32([[0], *[[1.5]] * 7, [0]])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(matrices.Matrix.stream, "__defaults__", (64,))
    monkeypatch.setattr(views, "STREAM_BYTES", 100)


def assert_reads(path, expected, is_sparse, **options):
    for samples, wanted in ("rows", expected), ("columns", expected.T):
        (view,), _ = dmvf.read_views(path, samples=samples, **options)
        assert sparse.issparse(view) == is_sparse
        np.testing.assert_array_equal(view.toarray() if is_sparse else view, wanted)


@pytest.mark.parametrize("array", [DENSE, np.asfortranarray(DENSE), DENSE.astype(">f8"), DENSE > 0])
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert_reads(tmp_path / "a.npy", array, False)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("array", [DENSE, 0 * DENSE])
def test_scipy_npz(tmp_path, layout, array):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(array).asformat(layout))
    assert_reads(tmp_path / "a.npz", array, True)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize(
    ("array", "symmetry"),
    [(DENSE, "general"), (DENSE[1:6] + DENSE[1:6].T, "symmetric"), (DENSE[1:6] - DENSE[1:6].T, "skew-symmetric")],
)
def test_matrix_market(tmp_path, wrap, array, symmetry):
    with gzip.open(tmp_path / "a.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, wrap(array), comment="a comment", symmetry=symmetry)
    assert_reads(tmp_path / "a.mtx.gz", array, wrap is not np.asarray)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("2 2 2\n1 1 1\n\n2 3 1\n", "line 5: the entry is outside"),
        ("2 2 2\n1 1 1\n2 2 x\n", "line 4: '2 2 x' is not an entry"),
        ("2 2 3\n1 1 1\n", "claims 3 entries, but holds 1"),
        ("2000000000 5 1\n1 1 1\n", "claims 2,000,000,000 rows"),
        ("5 1000000000000 1\n1 1 1\n", "cannot be right"),
    ],
)
def test_bad_matrix_market(tmp_path, body, message):
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n" + body)
    with pytest.raises(InputError, match=message):
        dmvf.read_views(tmp_path / "a.mtx")


def test_absurd_shapes_and_pickles(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 9)})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**12, 9), "f8", chunks=(10, 9))
    sparse.save_npz(tmp_path / "a.npz", sparse.coo_array(([1], ([0], [0])), shape=(2 * 10**9, 2)))
    for name in ("a.npy", "a.h5", "a.npz"):
        with pytest.raises(InputError, match="claims"):
            dmvf.convert(tmp_path / name, tmp_path / "out.zarr")
    np.save(tmp_path / "b.npy", np.array([[{}]]))
    with pytest.raises(InputError, match="pickles"):
        dmvf.read_views(tmp_path / "b.npy")


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_several_views_in_one_file(tmp_path, name):
    arrays = {"x10": DENSE[:, :2].T, "x2": DENSE.T, "y": np.arange(9) % 2}
    if name == "a.npz":
        np.savez_compressed(tmp_path / name, **arrays)
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.update(arrays)
    with pytest.warns(UserWarning, match="agree only in their 9 columns"):
        found, labels = dmvf.read_views(tmp_path / name, labels="y")
    assert [view.tolist() for view in found] == [DENSE.tolist(), DENSE[:, :2].tolist()]
    np.testing.assert_array_equal(labels, arrays["y"])
    with pytest.raises(InputError, match="Did you mean 'x10'"):
        dmvf.read_views(tmp_path / name, views="X_10")


@pytest.mark.filterwarnings("ignore:::anndata", "ignore:::zarr")
@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata(tmp_path, ending, wrap):
    cells, genes = [f"{n:02}" for n in range(9)], list("abcdé")
    obs = pd.DataFrame({"kind": pd.Categorical(list("TBTBTBTBT"))}, cells)
    data = anndata.AnnData(wrap(DENSE), obs, pd.DataFrame(index=genes), obsm={"pca": DENSE[:, :2]})
    getattr(data, f"write_{ending}")(path := tmp_path / f"a.{ending}")
    matrix = dmvf.convert(path, tmp_path / "out.zarr")
    np.testing.assert_array_equal(matrix, DENSE)
    assert (matrix.row_ids[:].tolist(), matrix.column_ids[:].tolist()) == (cells, genes)
    (_, pca), labels = dmvf.read_views(path, views=["X", "obsm/pca"], labels="kind")
    assert (pca.tolist(), list(labels)) == (DENSE[:, :2].tolist(), list(obs.kind))


def test_a_mat_file_becomes_a_group_with_its_labels(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"a": DENSE.T, "b": sparse.csc_array(DENSE.T[:3]), "y": np.arange(9) % 3})
    dmvf.convert(tmp_path / "a.mat", tmp_path / "a.zarr", dtype="float64")
    (a, b), labels = dmvf.read_views(tmp_path / "a.zarr")
    assert (a.dtype, a.tolist(), b.toarray().tolist()) == (np.float64, DENSE.tolist(), DENSE[:, :3].tolist())
    np.testing.assert_array_equal(labels, np.arange(9) % 3)


def test_nothing_is_replaced_unasked_or_by_a_failure(tmp_path):
    np.save(tmp_path / "a.npy", DENSE)
    (tmp_path / "bad.csv").write_text("a,b\n1,2\n3\n")
    dmvf.convert(tmp_path / "a.npy", out := tmp_path / "out.zarr")
    with pytest.raises(OutputExistsError):
        dmvf.convert(tmp_path / "a.npy", out)
    with pytest.raises(InputError, match="line 3"):
        dmvf.convert(tmp_path / "bad.csv", out, overwrite=True)
    with pytest.raises(InputError, match="would change"):
        dmvf.convert(out, out, overwrite=True)
    with pytest.raises(MissingPathError):
        dmvf.convert(tmp_path / "absent.csv", out, overwrite=True)
    np.testing.assert_array_equal(dmvf.open_matrix(out), DENSE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "bad.csv", "out.zarr"]


def test_sparse_offsets_past_two_to_the_31(tmp_path, monkeypatch):
    """Over 2³¹ entries go through the converter. Only the chunks near that boundary reach the disk."""
    monkeypatch.undo()
    width, n_full = 1 << 21, 1 << 10
    write_checked = files.write_checked

    def write_last_chunks(url, *arrays):
        if "indptr" in url or (int(url.rpartition(".")[2]) + 1) * sum(map(len, arrays)) >= 2**31 - width:
            return write_checked(url, *arrays)
        return 0

    monkeypatch.setattr(files, "write_checked", write_last_chunks)
    with h5py.File(tmp_path / "row.h5", "w") as file:
        file.update(indices=np.arange(width, dtype=np.int32), data=np.ones(width, np.int8))
    with h5py.File(tmp_path / "a.h5", "w") as file, h5py.File(tmp_path / "row.h5") as row:
        group = file.create_group("x")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (n_full + 1, width)})
        group["indptr"] = np.append(np.arange(n_full + 1) * width, 2**31 + 3)
        for name in ("data", "indices"):
            layout, source = h5py.VirtualLayout((2**31 + 3,), row[name].dtype), h5py.VirtualSource(row[name])
            for start in range(0, 2**31, width):
                layout[start : start + width] = source
            layout[2**31 :] = source[5:8]
            group.create_virtual_dataset(name, layout)
    matrix = dmvf.convert(tmp_path / "a.h5", tmp_path / "out.zarr")
    assert matrix.n_values == 2**31 + 3
    last = matrix[n_full - 1 :]
    assert (last.indptr.tolist(), last.indices[-4:].tolist()) == ([0, width, width + 3], [width - 1, 5, 6, 7])
