import os
import signal
import threading

import numpy as np
import pandas as pd
import pytest

import dmvf
from dmvf.errors import BudgetError, InputError
from dmvf.kernels.values.lookup import IntegerLookup
from dmvf.readers import open_files, sorting, workspace
from dmvf.readers.tables import delimited

LOG = {"row_id": "item", "column_id": "user"}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(workspace.Workspace.stream, "__defaults__", (7,))
    monkeypatch.setattr(sorting, "_BLOCK_SIZE", 5)


def contents(matrix):
    return matrix.row_ids[:].tolist(), np.asarray(matrix).tolist()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("spell", [int, "{:03}".format])
def test_a_shuffled_log_is_the_summed_pivot_table(tmp_path, ending, spell):
    (tmp_path := tmp_path / "it's [my] data*").mkdir()
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": random.integers(-5, 15, 300), "item": random.integers(0, 30, 300) ** 2})
    log = log.assign(item=log.item.map(spell), stars=random.integers(1, 9, 300) / 2, time=0)
    getattr(log, f"to_{ending}")(tmp_path / f"log.{ending}", index=False)
    matrix = dmvf.convert(tmp_path / f"log.{ending}", tmp_path / "out.zarr", value="stars", **LOG)
    expected = log.pivot_table("stars", "item", "user", "sum", fill_value=0)
    assert contents(matrix) == (list(expected.index), expected.to_numpy().tolist())
    assert matrix.column_ids[:].tolist() == list(expected.columns)
    assert matrix.n_values == np.count_nonzero(expected)


@pytest.mark.parametrize("late", ["007", "-0", "0x7", "seven", "9" * 20])
def test_one_late_id_makes_a_column_of_integers_text(write, tmp_path, monkeypatch, late):
    monkeypatch.setattr(delimited, "_CHARACTERS_PER_BATCH", 1)
    path = write("log.csv", f"item,user\n7,10\n0,2\n{late},2\n7,2\n")
    matrix = dmvf.convert(path, tmp_path / "out.zarr", **LOG)
    assert dict(zip(*contents(matrix), strict=True)) == {"7": [1, 1], "0": [1, 0], late: [1, 0]}
    assert matrix.column_ids[:].tolist() == [2, 10]


@pytest.mark.parametrize("shape", [(1, 9), (257, 3), (70_000, 40)])
def test_uneven_entries_are_sorted_in_small_blocks(monkeypatch, shape):
    monkeypatch.setattr(sorting, "_BLOCK_SIZE", 1000)
    random = np.random.default_rng(0)
    entries = (random.random(9000) ** 12 * shape[0]).astype(int), random.integers(shape[1], size=9000), np.arange(9000)
    with workspace.Workspace(None, 2, None) as work:
        blocks = list(sorting.sorted_blocks(work, zip(*(np.split(x, 30) for x in entries), strict=True), shape))
    expected = np.zeros(shape, int)
    np.add.at(expected, entries[:2], entries[2])
    np.testing.assert_array_equal(np.vstack([block.toarray() for block in blocks]), expected)
    assert max(block.nnz + block.shape[0] for block in blocks) <= 1000


@pytest.mark.parametrize("fits", [True, False])
def test_integer_ids_of_any_size(tmp_path, monkeypatch, fits):
    monkeypatch.setattr(IntegerLookup, "nbytes", 0 if fits else 10**15)
    random = np.random.default_rng(0)
    ids = np.array([0, -1, 2**63 - 1, -(2**63), *(np.arange(1, 90) << 40)])
    log = pd.DataFrame({"item": random.choice(ids, 500), "user": random.choice(ids, 500)})
    log.to_parquet(tmp_path / "log.parquet")
    matrix = dmvf.convert(tmp_path / "log.parquet", tmp_path / "out.zarr", **LOG)
    expected = pd.crosstab(log.item, log.user)
    assert contents(matrix) == (list(expected.index), expected.to_numpy().tolist())
    assert matrix.column_ids[:].tolist() == list(expected.columns)


def test_counting_and_thresholds(write, tmp_path):
    path = write("log.csv", "user,item,stars\nu,a,5\nu,a,4\nv,b,1\nv,a,4\n")
    with pytest.raises(InputError, match=r"'stars'.*--value.*--count"):
        dmvf.read_views(path, **LOG)
    assert dmvf.read_views(path, count=True, **LOG)[0][0].toarray().tolist() == [[2, 1], [0, 1]]
    matrix = dmvf.convert(path, tmp_path / "a.zarr", count=True, value="stars", min_value=4, **LOG)
    assert contents(matrix) == (["a"], [[2, 1]])


def test_a_log_without_a_header(write):
    path = write("u.data.txt", "u1\ti2\t3\nu2\ti1\t4\n")
    assert dmvf.read_views(path, row_id=2, column_id=1, value=3)[0][0].toarray().tolist() == [[0, 4], [3, 0]]


@pytest.mark.parametrize(
    ("row", "message"),
    [("v,b,", "line 3, column 'stars': there is no value"), ("v,b,x", "line 3, column 'stars'")],
)
def test_bad_rows(write, row, message):
    with pytest.raises(InputError, match=message):
        dmvf.read_views(write("log.csv", f"user,item,stars\nu,a,5\n{row}\n"), value="stars", **LOG)


def test_a_null_value_in_parquet_is_found(tmp_path):
    pd.DataFrame({"user": [1, 2], "item": [3, 4], "stars": [5.0, None]}).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match="row 2, column 'stars'"):
        dmvf.read_views(tmp_path / "log.parquet", value="stars", **LOG)


@pytest.mark.parametrize("form", ["parquet", "", "NA", "NULL", r"\N"])
@pytest.mark.parametrize("column", ["user", "item"])
def test_an_anonymous_click_is_left_out(tmp_path, column, form):
    log = pd.DataFrame({"user": [1, 2, 2], "item": [12345678901, 4, 4]})
    log[column] = log[column].where([True, True, False])  # That makes the IDs floats.
    log.to_parquet(path := tmp_path / "log") if form == "parquet" else log.to_csv(path := tmp_path / "log", na_rep=form)
    with pytest.warns(UserWarning, match="1 rows lack an ID"):
        matrix = dmvf.convert(path, tmp_path / "out.zarr", **LOG)
    assert (contents(matrix), matrix.column_ids[:].tolist()) == (([4, 12345678901], [[0, 1], [1, 0]]), [1, 2])


def test_a_budget_too_small_to_sort_in(write):
    with pytest.raises(BudgetError, match="600MB"):
        dmvf.read_views(write("log.csv", "user,item\nu,a\n"), max_memory="100MB", **LOG)


@pytest.mark.parametrize("width", [1, 1030])
def test_tables_are_aligned_by_id(tmp_path, width):
    random = np.random.default_rng(0)
    ids = pd.Index([f"{number:03}" for number in random.permutation(50)], name="id")
    frames = [pd.DataFrame(random.random((50, n)), ids).add_prefix("x") for n in (2, width)]
    frames[0].to_csv(tmp_path / "a.csv")
    frames[1].sample(frac=1, random_state=0).to_parquet(tmp_path / "b.parquet")
    stored = dmvf.convert([tmp_path / "a.csv", tmp_path / "b.parquet"], tmp_path / "out.zarr")
    assert [contents(matrix) for matrix in stored] == [(list(ids), frame.to_numpy().tolist()) for frame in frames]


@pytest.mark.filterwarnings("ignore:.*lacks")
def test_unmatched_samples(write):
    paths = [write("a.csv", "id,x\n3,0.5\n1,1.5\n2,2.5\n"), write("b.csv", "id,y\n2,20\n4,40\n3,30\n")]
    with pytest.raises(InputError, match=r"b.csv has the ID '4', which .*a.csv lacks.*--unmatched"):
        dmvf.read_views(paths)
    with pytest.warns(UserWarning, match="lacks"), open_files(paths, unmatched="drop") as ((a, b),):
        assert (contents(a), contents(b)) == (([3, 2], [[0.5], [2.5]]), ([3, 2], [[30], [20]]))
    with open_files(paths, unmatched="keep") as ((a, b),):
        assert a.row_ids[:].tolist() == b.row_ids[:].tolist() == [3, 1, 2, 4]
        np.testing.assert_array_equal(np.hstack([a, b]), [[0.5, 30], [1.5, np.nan], [2.5, 20], [np.nan, 40]])


@pytest.mark.parametrize("converted", [False, True])
def test_interactions_and_a_graph_follow_the_items(write, tmp_path, converted):
    items = write("items.csv", "item,x\nc,1\na,2\nd,3\nb,4\n")
    log = {"path": write("log.csv", "user,item\nv,a\nu,b\nu,c\nv,a\n"), "column_id": "user"}
    edges = {"path": write("edges.csv", "from,to\na,b\nc,a\nb,a\n"), "row_id": "from", "column_id": "to"}
    log["row_id"] = "item"
    if converted:
        log, edges = (dmvf.convert(source, tmp_path / f"{n}.zarr").name for n, source in enumerate([log, edges]))
    with open_files(items, log, graph=edges, undirected=True) as (_, (users,), (graph,)):
        assert contents(users) == (list("cadb"), [[1, 0], [0, 2], [0, 0], [1, 0]])
        assert contents(graph) == (list("cadb"), [[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]])


def test_a_later_table_of_one_column_is_no_log(write):
    items = write("items.csv", "item,x\nc,1\na,2\n")
    with open_files(items, write("times.csv", "item,time\na,5\nc,6\n")) as (_, (times,)):
        assert contents(times) == (["c", "a"], [[6], [5]])
    with pytest.raises(InputError, match="--column-id"), open_files(items, write("b.csv", "u,i,r\n1,2,3\n2,2,4\n")):
        pass


def test_logs_alone_have_every_sample_that_any_names(write):
    paths = [write("a.csv", "item,user\n10,u\n2,u\n"), write("b.csv", "item,user\n3,v\n2,v\n")]
    with open_files(paths, **LOG) as ((a, b),):
        assert (contents(a), contents(b)) == (([2, 3, 10], [[1], [0], [1]]), ([2, 3, 10], [[1], [1], [0]]))


def test_a_log_is_never_paired_by_position(write, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3))
    paths = [tmp_path / "a.npy", write("log.csv", "item,user\n3,u\n1,v\n2,v\n")]
    with pytest.raises(InputError, match="--count-from"):
        dmvf.read_views(paths, **LOG)
    with pytest.raises(InputError, match="the ID '3'"):
        dmvf.read_views(paths, count_from=0, **LOG)
    assert dmvf.read_views(paths, count_from=1, **LOG)[0][1].toarray().tolist() == [[0, 1], [0, 1], [1, 0]]


def test_new_items_from_a_log_or_a_store(write, tmp_path):
    tags = dmvf.convert(write("a.csv", "item,user\n1,x\n2,y\n2,z\n"), tmp_path / "a.zarr", **LOG)
    model = dmvf.LCE(1, graph_weight=0, max_iter=1).fit(tags)
    with pytest.warns(UserWarning, match="new to the model, and left out: the ID 'new'"):
        (view,), _ = dmvf.read_views(write("b.csv", "item,user\n7,z\n7,new\n"), like=model, **LOG)
    assert view.toarray().tolist() == [[0, 0, 1]]
    dmvf.write_matrix([[3, 1, 2]], tmp_path / "b.zarr", column_ids=list("zxy"))
    assert dmvf.read_views(tmp_path / "b.zarr", like=model)[0][0].tolist() == [[1, 2, 3]]
    dmvf.write_matrix([[3, 1, 2]], tmp_path / "c.zarr", column_ids=list("zxw"))
    with pytest.raises(InputError, match=r"'w'.*--like"):
        dmvf.read_views(tmp_path / "c.zarr", like=model)


def test_sigterm_during_a_query_stays_an_exit():
    def query(work):
        work.first("SELECT 1")  # The signal is not to come during the import.
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
        work.first("SELECT sum(hash(range)) FROM range(100_000_000_000)")

    with pytest.raises(SystemExit, match="143"), dmvf.exit_on_sigterm(), workspace.Workspace(None, 1, None) as work:
        query(work)


def test_duckdb_may_not_fetch_extensions():
    with workspace.Workspace(None, 1, None) as work:
        settings = "current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
        assert work.first(f"SELECT {settings}") == (False, False)
