import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from dmvf.cli import main
from tests.forms import lce_case

VIEWS, TRUTH = dmvf.datasets.make_clusters(90, (6, 8), 3, noise=0.2)
IDS, NAMES = [f"{row:03}" for row in range(90)], np.array(["ant", "bee", "cat"])[TRUTH]
DATA = ["--view", "a.csv", "--view", "b.csv"]


def write(path, values, order=slice(None)):
    pd.DataFrame(values, pd.Index(IDS, name="id")).add_prefix("x").iloc[order].to_csv(path)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("a.csv", VIEWS[0])
    write("b.csv", VIEWS[1], slice(None, None, -1))
    write("labels.csv", NAMES, np.random.default_rng(0).permutation(90))

    def run_json(*arguments, code=0):
        assert main([*arguments, "--json", "-q"]) == code
        return json.loads(capsys.readouterr().out)

    run_json("fit", "deepmvc", *DATA, "--n-clusters", "3", "--random-state", "0", "-o", "model")
    return run_json


def test_predict_writes_clusters_by_id(run):
    run("predict", "model", "-o", "fitted.parquet")
    write("mask.csv", np.outer(np.arange(90) != 4, [1, 1]), slice(None, None, -1))
    run("predict", "model", *DATA, "--mask", "mask.csv", "-o", "new.parquet")
    fitted, new = pd.read_parquet("fitted.parquet"), pd.read_parquet("new.parquet")
    assert list(fitted["id"]) == IDS
    assert dmvf.metrics.accuracy(TRUTH, fitted["label"]) == 1
    assert new["label"][4] == -1
    pd.testing.assert_frame_equal(new.drop(4), fitted.drop(4))
    assert "exists already" in run("predict", "model", "-o", "new.parquet", code=2)["error"]


def test_predict_writes_lce_scores(run):
    content, interactions, _ = lce_case()
    dmvf.write_matrix(content, "content")
    model = dmvf.LCE(3, max_iter=3, random_state=0).fit(content, interactions)
    model.save("lce")
    run("predict", "lce", "--content", "content", "-o", "scores.parquet")
    scores = pd.read_parquet("scores.parquet").pivot(index="item", columns="user", values="score")
    assert_allclose(scores, model.predict(content))


def test_evaluate_takes_labels_in_several_forms(run):
    np.save("labels.npy", NAMES)
    dmvf.write_matrix(TRUTH[:, None], "labels.zarr")
    scipy.io.savemat("all.mat", {"X1": VIEWS[0], "X2": VIEWS[1], "y": TRUTH})
    for arguments in (
        ["model", "--labels", "labels.csv"],
        ["model", "--labels", "labels.zarr"],
        ["model", *DATA, "--labels", "labels.npy"],
        [*DATA, "--labels", "labels.csv"],
        ["--view", "all.mat"],
    ):
        found = run("evaluate", "deepmvc", *arguments)
        assert (found["n_clusters"], found["scores"]["DeepMVC"]["accuracy"]) == (3, 1)
    assert found["scores"]["one cluster"]["accuracy"] == np.bincount(TRUTH).max() / 90


def test_evaluate_refuses_labels_that_do_not_match(run):
    write("few.csv", NAMES, slice(2, None))
    assert "no label for 2 samples" in run("evaluate", "deepmvc", "model", "--labels", "few.csv", code=2)["error"]
    assert "--label-name" in run("evaluate", "deepmvc", *DATA, code=2)["error"]


def test_sweep_suggests_the_true_number(run):
    found = run("sweep", "deepmvc", *DATA, "--n-clusters", "2-4", "6", "--random-state", "0")
    assert found["best"] == 3
    assert_array_equal([row["n_clusters"] for row in found["results"]], [2, 3, 4, 6])
