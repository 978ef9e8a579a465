import gzip
import shutil
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pytest
import scipy.io
import zarr
from scipy import sparse

import dmvf
from dmvf.errors import DmvfError, InputError, MissingPathError, OutputExistsError
from dmvf.readers import views
from dmvf.readers.arrays import market
from dmvf.storage import files, matrices

DENSE = np.random.default_rng(0).integers(0, 3, (9, 5)) * np.float32([[0], *[[1.5]] * 7, [0]])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(matrices.Matrix.stream, "__defaults__", (64,))
    monkeypatch.setattr(views, "STREAM_BYTES", 100)
    monkeypatch.setattr(market, "STREAM_BYTES", 100)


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


@pytest.mark.filterwarnings("error::UserWarning")
def test_matrix_market_with_only_comments_below_its_size(write):
    path = write("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 3 0\n% nothing\n  \n")
    assert_reads(path, np.zeros((2, 3)), True)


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
    with pytest.raises(InputError, match="samples="):
        dmvf.read_views(tmp_path / name, labels="y")
    found, labels = dmvf.read_views(tmp_path / name, labels="y", samples="columns")
    assert [view.tolist() for view in found] == [DENSE.tolist(), DENSE[:, :2].tolist()]
    np.testing.assert_array_equal(labels, arrays["y"])
    with pytest.raises(InputError, match="Did you mean 'x10'"):
        dmvf.read_views(tmp_path / name, views="X_10")


def save(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update({name: np.char.encode(x) if x.dtype.kind == "U" else x for name, x in arrays.items()})
    else:
        group = zarr.open_group(path, mode="w", zarr_format=2)
        for name, array in arrays.items():
            group[name] = array
    return path


each_container = pytest.mark.parametrize("ending", ["npz", "h5", "zarr"])
NAMES = np.array([f"é{n}" for n in range(9)])


@each_container
@pytest.mark.parametrize(
    ("key", "ids"), [("who", NAMES), ("sample_id", np.arange(9) * 7), ("ids", np.arange(9)[:, None] + 5)]
)
def test_vectors_of_ids_pair_the_rows(tmp_path, ending, key, ids):
    more = {"columns": np.array([*"vwxyz"]), "kind": np.array([*"ababababa"])}
    first = save(tmp_path / f"a.{ending}", X=DENSE, **{key: ids}, **more)
    second = save(tmp_path / f"b.{ending}", X=DENSE[::-1], **{key: ids[::-1]})
    a, b = dmvf.convert([first, second], tmp_path / "out.zarr")
    np.testing.assert_array_equal(b, DENSE)
    assert (a.row_ids[:].tolist(), a.column_ids[:].tolist()) == (ids.ravel().tolist(), [*"vwxyz"])


@each_container
@pytest.mark.parametrize("labels", [np.eye(3)[np.arange(9) % 3], np.tile(np.arange(9)[:, None] % 3, 2)])
def test_a_matrix_of_labels_is_not_taken_for_a_view(tmp_path, ending, labels):
    path = save(tmp_path / f"a.{ending}", X=DENSE, Y=labels)
    with pytest.raises(InputError, match=r"Y in .* could be a view or labels"):
        dmvf.read_views(path)
    assert len(dmvf.read_views(path, views=["X", "Y"])[0]) == 2


def test_objects_beside_a_matrix_are_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    path = save(tmp_path / "a.npz", data=DENSE, index=np.array([Trap()] * 9))
    assert_reads(path, DENSE, False)
    for options in {"views": "index"}, {"labels": "index"}:
        with pytest.raises(InputError, match=r"index in .* pickles"):
            dmvf.read_views(path, **options)
    save(path, data=DENSE, other=np.array(Trap()))
    with pytest.raises(InputError, match=r"other in .* pickles"):
        dmvf.read_views(path)
    assert_reads(path, DENSE, False, views="data")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "corner"),
    [
        ("%%MatrixMarket matrix coordinate float general\n2 2 2\n1 1 0.5\n2 2 2\n", 0.5),
        ("%%MatrixMarket matrix coordinate integer general\n2 2 2\n1 1 1e+05\n2 2 2.0\n", 100000),
        ("%%MatrixMarket matrix coordinate integer general\n2 2 2\n1 1 0.25\n2 2 2\n", 0.25),
        ("%MatrixMarket MATRIX Coordinate Real\r\n%\r\n\r\n2 2 2e+00\r\n1e+00\t1.0\t1.5D+01\r\n2 2 2", 15),
        ("%%MatrixMarket matrix array integer general\n2 2\n3.5\n0\n0\n2\n", 3.5),
    ],
)
def test_loose_matrix_market(tmp_path, text, corner):
    (tmp_path / "a.mtx").write_text(text)
    assert_reads(tmp_path / "a.mtx", np.diag([corner, 2]), "array" not in text)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("symmetric\n2 2 2\n1 2 1\n2 1 1\n", "both sides of the diagonal"),
        ("genral\n2 2 1\n2 1 1\n", "Did you mean 'general'"),
        ("general\n2 2 1\n1.5 1 1\n", "line 3"),
    ],
)
def test_matrix_market_that_would_be_misread(tmp_path, rest, message):
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix coordinate real " + rest)
    with pytest.raises(InputError, match=message):
        dmvf.read_views(tmp_path / "a.mtx")


@pytest.mark.filterwarnings("ignore:::zarr")
@pytest.mark.parametrize("version", [2, 3])
def test_rows_added_after_consolidating_are_read(tmp_path, version):
    path, matrix = tmp_path / "a.zarr", sparse.csr_matrix(DENSE)
    group = zarr.open_group(path, zarr_format=version)
    group.create_group("inner")["dense"] = DENSE[:4]
    anndata.io.write_elem(group, "sparse", matrix[:4])
    for inner in "inner", "sparse", None:
        zarr.consolidate_metadata(path, inner)
    zarr.open_array(path / "inner/dense").append(DENSE[4:])
    for part in "data", "indices", "indptr":
        stored = zarr.open_array(path / "sparse" / part)
        stored.append(getattr(matrix, part)[stored.shape[0] :])
    zarr.open_group(path / "sparse", use_consolidated=False).attrs["shape"] = DENSE.shape
    for view in *dmvf.convert(path, tmp_path / "out.zarr"), dmvf.open_matrix(path / "sparse"):
        np.testing.assert_array_equal(view, DENSE)


@pytest.mark.parametrize("inside", [".", "a.zarr"])
def test_a_zipped_store_of_dmvf_keeps_its_ids(tmp_path, inside):
    dmvf.write_matrix(sparse.csr_array(DENSE), tmp_path / "a.zarr", row_ids=NAMES)
    path = shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / ("a.zarr" if inside == "." else ""), inside)
    with dmvf.open_files(path) as ((matrix,),):
        np.testing.assert_array_equal(matrix, DENSE)
        assert matrix.row_ids[:].tolist() == NAMES.tolist()


def test_formats_are_known_by_their_first_bytes(tmp_path):
    save(tmp_path / "a.h5", X=DENSE).rename(tmp_path / "a.he5")
    scipy.io.mmwrite(tmp_path / "b.mtx", DENSE)
    (tmp_path / "b.mtx").rename(tmp_path / "b.txt")
    for name in "a.he5", "b.txt":
        assert_reads(tmp_path / name, DENSE, False)


def test_hdf5_as_other_languages_write_it(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        anndata.io.write_elem(file, "x", sparse.csc_matrix(DENSE))
        file["x"].attrs["encoding-type"] = np.bytes_("csc_matrix")
    assert_reads(tmp_path / "a.h5", DENSE, True)


def unknown_filter(file):
    dataset = file.create_dataset("x", (2, 2), "f8", chunks=(2, 2), compression=32015, allow_unknown_filter=True)
    dataset.id.write_direct_chunk((0, 0), b"zstd")


def lost_source(file):
    layout = h5py.VirtualLayout((2, 2), "f8")
    layout[:] = h5py.VirtualSource("gone.h5", "x", (2, 2))
    file.create_virtual_dataset("x", layout)


def pandas_store(file):
    file["frame/block0_values"] = DENSE
    file["frame"].attrs["pandas_type"] = np.bytes_("frame")


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (unknown_filter, "filter 32015, which is not installed"),
        (lost_source, "gone.h5, which does not exist"),
        (pandas_store, "pandas.read_hdf"),
        (lambda file: file.update(x=DENSE, y=h5py.ExternalLink("gone.h5", "y")), "lacks 'y'"),
        (lambda file: file.update({"pca": DENSE, "counts/indptr": [0]}), "counts in .* known layout"),
    ],
)
def test_hdf5_that_cannot_be_read_rightly(tmp_path, fill, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        fill(file)
    with pytest.raises(DmvfError, match=message):
        dmvf.read_views(tmp_path / "a.h5")


def test_hdf5_that_another_program_is_writing(tmp_path, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    path = save(tmp_path / "a.h5", x=DENSE)
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'a'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="open for writing"):
            dmvf.read_views(path)
    assert_reads(path, DENSE, False)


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
