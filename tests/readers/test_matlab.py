import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from dmvf.errors import BudgetError, InputError, MissingPathError
from dmvf.readers import convert, read_views
from dmvf.readers.matlab import structure

A = np.arange(24.0).reshape(6, 4)
B = np.arange(18.0).reshape(6, 3) % 4
SQUARE = np.arange(36.0).reshape(6, 6)
Y = np.array([1.0, 1, 2, 2, 5, 5])


def to_cell(value):
    if not isinstance(value, list):
        return value
    cell = np.empty(len(value), dtype=object)
    for index, entry in enumerate(value):
        cell[index] = entry
    return cell


def write_classic(path, variables):
    savemat(path, {name: to_cell(value) for name, value in variables.items()}, do_compression=True)


def write_hdf5(path, variables):
    def add(name, value):
        matlab_class = "double"
        if isinstance(value, list):
            references = [[add(f"#refs#/{name}{i}", entry).ref] for i, entry in enumerate(value)]
            node, matlab_class = file.create_dataset(name, data=references, dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            node, matlab_class = file.create_dataset(name, data=np.uint16([[ord(c)] for c in value])), "char"
        elif isinstance(value, dict):
            node, matlab_class = file.create_group(name), "struct"
        elif sparse.issparse(value):
            node, value = file.create_group(name), value.tocsc()
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node["jc"] = value.indptr.astype(np.uint64)
            if value.nnz:
                node["data"], node["ir"] = value.data, value.indices.astype(np.uint64)
        else:
            node = file.create_dataset(name, data=np.atleast_2d(value).T)
        node.attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            add(name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture(params=["classic", "7.3", "7.3 streamed"])
def save(request, tmp_path, monkeypatch):
    if request.param == "7.3 streamed":
        monkeypatch.setattr(structure, "_COPIES_IN_MEMORY", float("inf"))

    def save(**variables):
        (write_classic if request.param == "classic" else write_hdf5)(tmp_path / "views.mat", variables)
        return tmp_path / "views.mat"

    return save


def assert_read(result, expected_views, expected_labels):
    views, labels = result
    for view, expected in zip(views, expected_views, strict=True):
        np.testing.assert_array_equal(view.toarray() if sparse.issparse(view) else view, expected)
    np.testing.assert_equal(labels, expected_labels)


LAYOUTS = {
    "cell": ({"X": [A, B], "y": Y[:, None]}, [A, B], Y),
    "samples in columns": ({"X": [A.T, B.T], "y": Y}, [A, B], Y),
    "no labels": ({"X": [A, B]}, [A, B], None),
    "a column of labels for each view": ({"X": [A, B], "y": np.c_[Y, Y]}, [A, B], Y),
    "a row of labels for each view": ({"a": A.T, "b": B.T, "y": np.array([Y, Y])}, [A, B], Y),
    "labels for each view": ({"X": [A, B], "y": [Y, Y]}, [A, B], Y),
    "labels twice": ({"X": [A, B], "y": Y, "gt": Y}, [A, B], Y),
    "sparse labels": ({"X": [A, B], "y": sparse.csc_array(Y[:, None])}, [A, B], Y),
    "text labels": ({"X": [A, B], "y": ["é", "bc"] * 3}, [A, B], np.array(["é", "bc"] * 3)),
    "one variable a view": ({"x10": B, "x2": A, "y": Y}, [A, B], Y),
    "labels settle equal shapes": ({"X": [A.T, A.T], "y": Y}, [A, A], Y),
    "square view follows the others": ({"X": [SQUARE.T, B.T], "y": Y}, [SQUARE, B], Y),
    "views stored different ways": ({"X": [A, B.T], "y": Y}, [A, B], Y),
    "view of one feature": ({"X": [A, B[:, :1]], "y": Y}, [A, B[:, :1]], Y),
    "sparse view of zeros": ({"X": [A, sparse.csc_array((6, 2))]}, [A, np.zeros((6, 2))], None),
    "vocabulary is not labels": ({"X": [A, B], "words": [*"abcd"]}, [A, B], None),
    "extras": ({"X": [A, B], "y": Y, "k": 3, "note": "hi", "sizes": Y[:2], "s": {"a": 1}}, [A, B], Y),
}


@pytest.mark.parametrize(("variables", "views", "labels"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(save, variables, views, labels):
    assert_read(read_views(save(**variables)), views, labels)


@pytest.mark.parametrize("orient", [np.asarray, np.transpose])
def test_sparse_views_stay_sparse(save, orient):
    views, labels = read_views(save(X=[orient(A), sparse.csc_array(orient(B))], y=Y))
    assert [type(view) for view in views] == [np.ndarray, sparse.csr_array]
    assert_read((views, labels), [A, B], Y)


@pytest.mark.parametrize(("stored", "dtype"), [(Y - 2, np.int64), (Y / 2, float), (np.r_[Y[1:], np.nan], float)])
def test_labels_are_integers_only_where_whole(save, stored, dtype):
    _, labels = read_views(save(X=[A, B], y=[stored, stored]))
    np.testing.assert_array_equal(labels, stored.astype(dtype), strict=True)


def test_format_4(tmp_path):
    savemat(tmp_path / "old.mat", {"a": A, "b": sparse.csc_array(B), "y": Y}, format="4")
    assert_read(read_views(tmp_path / "old.mat"), [A, B], Y)


AMBIGUOUS = {
    "equal shapes": ({"X": [A.T, A.T]}, {"samples": "columns"}, [A, A], None),
    "only columns agree": ({"X": [A.T, B.T]}, {"samples": "columns"}, [A, B], None),
    "a value for each column": ({"X": [A.T, B.T], "nm": A[:, 0]}, {"samples": "columns"}, [A, B], A[:, 0]),
    "square": ({"X": SQUARE, "y": Y}, {"samples": "rows"}, [SQUARE], Y),
    "two cells": ({"X": [A, B], "Z": [B, A]}, {"views": "Z"}, [B, A], None),
    "cell and matrix": ({"X": [A, B], "Z": SQUARE}, {"views": ["Z", "X"]}, [SQUARE, A, B], None),
    "one-hot matrix": ({"a": A, "b": B, "y": np.eye(2)[[0, 1] * 3]}, {"views": ["a", "b"]}, [A, B], None),
    "two vectors": ({"X": [A, B], "fold": Y[::-1], "y": Y}, {"labels": "y"}, [A, B], Y),
    "labels differ by view": ({"X": [A, B], "y": [Y, Y[::-1]]}, {"labels": False}, [A, B], None),
    "too few labels": ({"X": [A, B], "y": Y[:5]}, {"labels": False}, [A, B], None),
}


@pytest.mark.parametrize(("variables", "options", "views", "labels"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_ambiguity_names_the_variables_and_the_option_that_settles_it(save, variables, options, views, labels):
    path = save(**variables)
    with pytest.raises(InputError, match=f"{next(iter(options))}=") as error:
        read_views(path)
    assert all(f"{name} (" in str(error.value) for name in variables)
    assert_read(read_views(path, **options), views, labels)


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"y": Y}, {}, "no views"),
        ({"X": A * 1j}, {}, "no views"),
        ({"X": [A, "text"]}, {}, "X is not a real matrix"),
        ({"X": [A, B[:5]]}, {}, "do not agree"),
        ({"X": [A, A[:5]]}, {}, "only in their columns.*--samples"),
        ({"X": [A, B], "y": np.c_[Y, Y[::-1]]}, {"views": "X", "labels": "y"}, "y is not a vector"),
        ({"X": [A, B.T]}, {}, "do not agree"),
        ({"X": [A, B]}, {"samples": "columns"}, "do not agree"),
        ({"X": [A, B], "y": Y[:5]}, {"labels": "y"}, "5 labels do not agree"),
        ({"X": [A, B]}, {"samples": "cols"}, "is 'cols'"),
        ({"X": [A, B]}, {"views": "Z"}, "no variable 'Z'"),
        ({"X": [A, B]}, {"labels": "z"}, "no variable 'z'"),
        ({"X": [A, B], "Z": A}, {"labels": "Z"}, "Z is not a vector"),
    ],
)
def test_unusable_contents(save, variables, options, message):
    with pytest.raises(InputError, match=message):
        read_views(save(**variables), **options)


def test_stale_bytes_after_the_variables(tmp_path):
    path = tmp_path / "views.mat"
    write_classic(path, {"X": [A, B], "y": Y})
    path.write_bytes(path.read_bytes() + b"left from a longer file")
    with pytest.warns(UserWarning, match="last 23 bytes"):
        assert_read(read_views(path), [A, B], Y)


def test_a_view_with_a_damaged_tag_is_not_left_out(tmp_path):
    write_classic(path := tmp_path / "views.mat", {"a": A})
    end = path.stat().st_size
    write_classic(path, {"a": A, "b": B})
    content = path.read_bytes()
    path.write_bytes(content[:end] + b"\0" + content[end + 1 :])
    with pytest.raises(InputError, match="may hold a view"):
        read_views(path, samples="rows")


def test_a_budget_too_small_is_refused_with_one_that_works(tmp_path):
    wide = np.zeros((6, 10**6))
    wide[:, -1] = Y
    write_classic(tmp_path / "old.mat", {"X": [wide], "y": Y})
    write_hdf5(tmp_path / "new.mat", {"X": [wide], "y": Y})
    with pytest.raises(BudgetError, match=r"-v7\.3") as error:
        convert(tmp_path / "old.mat", tmp_path / "old.zarr", max_memory="450MB")
    for name, budget in ("old", re.search(r"needs (.*?B)", str(error.value))[1]), ("new", "450MB"):
        (view,) = convert(tmp_path / f"{name}.mat", tmp_path / f"{name}.zarr", max_memory=budget)
        assert np.array_equal(view, wide)


@pytest.mark.parametrize("length", [0, 60, 131, 200, -1])
def test_truncated_file(save, length):
    path = save(X=[A, B], y=Y)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="truncated"):
        read_views(path)


def test_a_wrong_type_in_an_uncompressed_file(tmp_path):
    savemat(path := tmp_path / "views.mat", {"X": to_cell([A, B])})
    assert_read(read_views(path), [A, B], None)
    doubles = np.uint32([9, A.nbytes]).tobytes()
    path.write_bytes(path.read_bytes().replace(doubles, b"\x08" + doubles[1:]))
    with pytest.raises(InputError, match="damaged"):
        read_views(path)


def test_sparse_index_out_of_range(save):
    damaged = sparse.csc_array(B)
    damaged.indices[-1] = 10**6
    with pytest.raises(InputError, match="damaged"):
        read_views(save(X=[A, damaged]))


def test_paths_that_are_not_mat_files(tmp_path):
    with pytest.raises(MissingPathError, match="absent"):
        read_views(tmp_path / "absent.mat")
    with pytest.raises(InputError, match="folder"):
        read_views(tmp_path)
    (tmp_path / "table.mat").write_text("1,2,3\n" * 100)
    with pytest.raises(InputError, match="not a MATLAB"):
        read_views(tmp_path / "table.mat")


def test_import_leaves_the_decoders_unloaded():
    code = "import sys, dmvf.readers; sys.exit(bool({'h5py', 'scipy.io'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.filterwarnings("ignore:Ignored the last")
@pytest.mark.parametrize(
    ("name", "n_samples", "n_views", "n_classes"),
    [
        ("3-sources", 169, 3, 6),
        ("BBC", 685, 4, 5),
        ("BBC4view", 685, 4, 5),
        ("BBCSport", 544, 2, 5),
        ("CiteSeer", 3312, 2, 6),
        ("reuters_1200", 1200, 5, 6),
        ("Handwritten_numerals", 2000, 6, 10),
        ("100leaves", 1600, 3, 100),
        ("MSRA_6view", 210, 6, 7),
        ("Scene-15", 4485, 3, 15),
    ],
)
def test_published_files(real_data, name, n_samples, n_views, n_classes):
    views, labels = read_views(real_data / "multiview" / f"{name}.mat")
    assert [view.shape[0] for view in views] == [n_samples] * n_views
    assert (labels.shape, labels.dtype, len(set(labels))) == ((n_samples,), np.int64, n_classes)
