"""The recommender's commands, from CSV files to tables in the users' own IDs."""

import contextlib
import json
import tempfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from dmvf.cli import main

DATA = ["--content", "items.csv", "--interactions", "clicks.csv", "--row-id", "item", "--column-id", "user"]
QUICK = ["--max-iter", "5", "--random-state", "0", "-q"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    content, interactions = dmvf.datasets.make_items(90, 12, 20, 3, users_per_item=4)
    table = pd.DataFrame(content.toarray(), pd.Index([f"i{row}" for row in range(90)], name="item")).add_prefix("w")
    rows, users = interactions[:80].nonzero()
    with contextlib.chdir(folder := tmp_path_factory.mktemp("shop")):
        table[:80].to_csv("items.csv")
        table[80:].to_csv("new.csv")
        clicks = pd.DataFrame({"item": table.index[rows], "user": [f"u{user}" for user in users]})
        clicks.sample(frac=1, random_state=0).to_csv("clicks.csv", index=False)
        pd.DataFrame({"item": table.index[79::-1], "day": np.arange(80) // 20}).to_csv("days.csv", index=False)
        assert main(["fit", "lce", *DATA, "--n-components", "3", *QUICK, "-o", "model"]) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run_json(*arguments, code=0):
        assert main([*arguments, "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run_json


@pytest.fixture
def table(run):
    def read(*arguments):
        run(*arguments, "-o", "out.parquet", "--overwrite")
        return pd.read_parquet("out.parquet")

    return read


def test_users_for_new_items(table):
    found = table("recommend", "model", "--content", "new.csv", "-n", "2")
    users, scores = dmvf.load("model").recommend_users(pd.read_csv("new.csv", index_col=0), 2)
    assert found[["item", "rank"]][:3].to_numpy().tolist() == [["i80", 1], ["i80", 2], ["i81", 1]]
    assert_array_equal(found["user"], users.ravel())
    assert_allclose(found["score"], scores.ravel(), rtol=1e-5)


def test_items_for_users_leave_out_those_in_a_log(table):
    found = table("recommend", "model", "--what", "items", "-n", "80", "--exclude", "clicks.csv", *DATA[4:])
    clicks = pd.read_csv("clicks.csv")
    assert len(found) == 80 * clicks["user"].nunique() - len(clicks)
    assert found.merge(clicks).empty
    found = table("recommend", "model", "--what", "items", "--user", "u0", "--content", "new.csv")
    assert (set(found["user"]), set(found["item"])) == ({"u0"}, {f"i{row}" for row in range(80, 90)})


def test_similar_items_and_components(run, table):
    found, model = table("recommend", "model", "--what", "similar", "--item", "i4"), dmvf.load("model")
    assert_array_equal(found["similar_item"], model.similar_items("i4")[0][0])
    assert run("components", "model", "-n", "2")["components"] == model.top_features(2)


def test_transform_serves_both_methods(run, table):
    new = pd.read_csv("new.csv", index_col=0)
    run("fit", "deepmvc", "--view", "items.csv", "--n-clusters", "2", "-q", "-o", "clusters")
    for name, option in ("model", "--content"), ("clusters", "--view"):
        found = table("transform", name, option, "new.csv").set_index("id")
        assert_array_equal(found.index, new.index)
        assert_allclose(found, dmvf.load(name).transform(new), atol=1e-5)
    assert_array_equal(table("transform", "model").set_index("id"), dmvf.load("model").embedding_)
    assert "needs LCE" in run("recommend", "clusters", "--content", "new.csv", "-o", "x.csv", code=2)["error"]


def test_graph_keeps_the_ids(run):
    found = run("graph", "--content", "items.csv", "--n-neighbors", "2", "--weighted", "-o", "graph")
    expected = dmvf.neighbor_graph(pd.read_csv("items.csv", index_col=0), 2, weighted=True)
    assert found["n_edges"] == expected.nnz // 2
    assert_allclose(np.asarray(dmvf.open_matrix("graph")), expected.toarray())
    assert dmvf.open_matrix("graph").column_ids[:][5] == "i5"


def test_evaluate_and_sweep(run, capsys):
    found = run("evaluate", "lce", *DATA, "--n-components", "3", "--times", "days.csv", *QUICK)
    assert found["items"] == {"train": 40, "validation": 20, "test": 20}
    assert list(found["scores"]) == ["lce", "profile", "popularity", "ridge"]
    assert main(["sweep", "lce", *DATA, "--n-components", "2", "3", "--graph-weight", "0", *QUICK]) == 0
    assert "Best: --n-components" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs --content"),
        (["--user", "u0"], "Add --what items"),
        (["--what", "items", "--user", "zed"], "no user 'zed'"),
        (["--content", "days.csv"], "lacks the columns 'w0'"),
    ],
)
def test_bad_requests_write_nothing(run, folder, arguments, message):
    assert message in run("recommend", "model", *arguments, "-o", "bad.csv", code=2)["error"]
    assert not (folder / "bad.csv").exists()


def test_the_workflow_writes_what_the_command_does(table):
    expected = table("recommend", "model", "--content", "new.csv")
    found = dmvf.workflows.recommend("model", "out.parquet", content=["new.csv"], overwrite=True)
    assert found == {"output": "out.parquet", "n_rows": 100}
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)
    with pytest.raises(dmvf.errors.InputError, match="what is 'films'"):
        dmvf.workflows.recommend("model", "bad.csv", what="films")


@pytest.mark.parametrize("unmatched", ["error", "drop", "keep"])
@pytest.mark.parametrize("column", ["user", "item"])
def test_a_log_that_matches_no_user_or_no_item_is_refused(run, folder, column, unmatched):
    clicks = pd.read_csv("clicks.csv")
    clicks.assign(**{column: "x" + clicks[column]}).to_csv("other.csv", index=False)
    words = ["--what", "items", "--exclude", "other.csv", *DATA[4:], "--unmatched", unmatched]
    assert "other.csv" in run("recommend", "model", *words, "-o", "bad.csv", code=2)["error"]
    assert not (folder / "bad.csv").exists()


@pytest.mark.parametrize("named", ["items", "users", "nothing"])
def test_a_log_is_refused_beside_a_model_that_lacks_ids(run, folder, named):
    clicks, items = pd.read_csv("clicks.csv"), pd.read_csv("items.csv", index_col=0)
    pairs = pd.crosstab(clicks["item"], clicks["user"]).reindex(items.index, fill_value=0)
    inputs = items if named == "items" else items.to_numpy(), pairs if named == "users" else pairs.to_numpy()
    inputs = (inputs[0], pairs.reset_index(drop=True)) if named == "users" else inputs
    dmvf.LCE(2, max_iter=1).fit(*inputs).save("bare", overwrite=True)
    words = ["--what", "items", "--exclude", "clicks.csv", *DATA[4:]]
    assert "IDs" in run("recommend", "bare", *words, "-o", "bad.csv", code=2)["error"]
    assert not (folder / "bad.csv").exists()


def test_nothing_goes_to_the_temporary_folder_when_a_work_dir_is_given(table, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    words = ["--what", "items", "--exclude", "clicks.csv", *DATA[4:], "--work-dir", str(tmp_path / "work")]
    assert table("recommend", "model", *words).merge(pd.read_csv("clicks.csv")).empty
    assert list((tmp_path / "work").iterdir()) == []
