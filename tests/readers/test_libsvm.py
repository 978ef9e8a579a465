import gzip

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import dmvf
from dmvf.errors import InputError
from dmvf.readers import containers
from dmvf.readers.arrays import lines

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 3, (40, 6)) * 0.5 * (np.arange(40) % 9 > 0)[:, None]
Y = RANDOM.choice([-1, 1], 40)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(lines, "_CHARACTERS_PER_READ", 100)


@pytest.mark.parametrize("name", ["a.libsvm", "a.txt", "a9a", "a.scale.gz"])
@pytest.mark.parametrize("options", [{"zero_based": False}, {"query_id": np.arange(40) // 7, "comment": "a: b"}])
def test_what_scikit_learn_writes_is_read(tmp_path, name, options):
    with (gzip.open if name.endswith(".gz") else open)(tmp_path / name, "wb") as file:
        dump_svmlight_file(X, Y, file, **options)
    (view,), labels = dmvf.read_views(tmp_path / name)
    np.testing.assert_array_equal(view.toarray(), X)
    np.testing.assert_array_equal(labels, Y, strict=True)


@pytest.mark.parametrize("zero_based", [True, False])
def test_new_samples_that_lack_the_outer_features_are_not_shifted(tmp_path, zero_based):
    new = X * [0, 1, 1, 1, 0, 0]
    for name, values in ("fit.svm", X), ("new.svm", new):
        dump_svmlight_file(values, Y, str(tmp_path / name), zero_based=zero_based)
    model = dmvf.DeepMVC(2).fit(dmvf.convert(tmp_path / "fit.svm", tmp_path / "fit.zarr"))
    (view,), _ = dmvf.read_views(tmp_path / "new.svm", like=model)
    np.testing.assert_array_equal(view.toarray(), new)


@pytest.mark.parametrize("line", ["1 2:x", "1 3:1 2:1", "1 -1:2", "cat 1:2", "1,2 1:2", "1 99999999999:1"])
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "a.svm").write_text("1 1:1 2:2 # fine\n" * 20 + f"\n{line}\n1 1:1\n")
    with pytest.raises(InputError, match=f"line 22: '{line}'"):
        dmvf.read_views(tmp_path / "a.svm")


def test_several_labels_can_be_left_out(tmp_path):
    (tmp_path / "a").write_text("1,2 1:5\r\n 2:7\r\n")
    (view,), labels = dmvf.read_views(tmp_path / "a", labels=False)
    assert (view.toarray().tolist(), labels) == ([[5, 0], [0, 7]], None)


@pytest.mark.parametrize("text", ["1 2 3\n", "1\n2\n", "1::2::3\n", "id 1:2\n", "1 12:30 7\n", "1,12:30\n", ""])
def test_tables_are_not_taken_for_libsvm(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert containers.find_reader(str(tmp_path / "a.txt")) is None


def test_a_graph_is_paired_by_position(tmp_path):
    dump_svmlight_file(X, Y, str(tmp_path / "a.svm"))
    np.save(tmp_path / "graph.npy", X @ X.T)
    with dmvf.open_files(tmp_path / "a.svm", graph=tmp_path / "graph.npy") as (_, (graph,)):
        np.testing.assert_array_equal(graph, X @ X.T)
