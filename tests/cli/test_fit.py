import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmvf
from dmvf.cli import main
from tests.forms import lce_case

LCE = ["lce", "--content", "content", "--interactions", "users", "--graph", "graph", "--n-components", "3"]
DEEPMVC = ["deepmvc", "--view", "content", "--view", "users", "--n-clusters", "3", "--hidden-layer-sizes", "5"]
INPUTS = ["content", "graph", "users"]


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, matrix in zip(["content", "users", "graph"], lce_case(), strict=True):
        dmvf.write_matrix(matrix, name)


@pytest.fixture
def run(capsys):
    def run_json(*arguments, code=0):
        assert main([*arguments, "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run_json


def test_fits_equal_the_librarys(run):
    for arguments, expected in [
        (LCE, dmvf.LCE(3, random_state=0).fit("content", "users", "graph")),
        (DEEPMVC, dmvf.DeepMVC(3, hidden_layer_sizes=(5,), random_state=0).fit(["content", "users"])),
    ]:
        result = run("fit", *arguments, "--random-state", "0", "-o", "model", "--overwrite")
        assert result["objective"] == expected.objective_history_[-1]
        assert_array_equal(dmvf.load("model").objective_history_, expected.objective_history_)
        assert run("inspect", "model", "--verify")["n_iter_"] == expected.n_iter_
        assert sorted(os.listdir()) == ["content", "graph", "model", "users"]


def test_a_command_leaves_out_the_slowest_imports(run):
    run("fit", *LCE, "-o", "model")
    command = [sys.executable, "-X", "importtime", "-m", "dmvf", "recommend", "model", "--content", "content"]
    log = subprocess.run([*command, "-o", "best.csv"], capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numba" in imported
    assert not imported & {"sklearn.base", "pandas.core", "dask.array", "distributed.client"}


@pytest.mark.parametrize("arguments", [LCE, DEEPMVC])
def test_plan_writes_nothing(arguments, run, capsys):
    plan = run("plan", *arguments, "--max-memory", "1GB", "-o", "model")
    assert plan["peak_memory"] < plan["max_memory"] == 10**9
    assert main(["plan", *arguments]) == 0
    assert "1 of 60 rows" in capsys.readouterr().out
    assert sorted(os.listdir()) == INPUTS


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--view", "typo", "-o", "model"], "does not exist"),
        (["-o", "graph"], "exists already"),
        (["-o", "content", "--overwrite"], "would change content"),
        (["-o", "content/model"], "would change content"),
        (["-o", "model", "--checkpoint", "model/saved"], "would change model"),
        (["-o", "model", "--n-clusters", "61"], "only 60 samples"),
        (["-o", "model", "--max-memory", "10MB"], "Raise max_memory"),
        (["-o", "model", "--cluster", "typo.yaml"], "typo.yaml"),
    ],
)
def test_refusals_leave_nothing(more, message, run):
    assert message in run("fit", *DEEPMVC, *more, code=2)["error"]
    assert sorted(os.listdir()) == INPUTS


def test_default_outputs_and_scratch_are_kept_apart_too(run):
    os.rename("graph", "model.checkpoint")
    assert "would change" in run("fit", "deepmvc", "--view", "model.checkpoint", "-o", "model", code=2)["error"]
    assert "would change" in run("report", "model.zarr", "--scores", "model.html", code=2)["error"]
    assert "lies inside" in run("graph", "--content", "users", "-o", "x", "--work-dir", "users/tmp", code=2)["error"]
    os.mkdir("parts")
    os.symlink("../x.csv", "parts/0.csv")
    assert "would change parts" in run("predict", "model", "--view", "parts", "-o", "x.csv", code=2)["error"]


def test_a_damaged_store_fails(run):
    os.remove("users/c.0.0")
    assert run("inspect", "users")["shape"] == [60, 20]
    for arguments in ["inspect", "users", "--verify"], ["fit", *LCE, "-o", "model"]:
        assert "users/c.0.0 is missing" in run(*arguments, code=1)["error"]


def test_demo(run):
    scores = run("demo")
    assert scores["deepmvc"]["accuracy"] > 0.6
    assert scores["lce"]["ndcg"] > 1.5 * scores["lce"]["popularity_ndcg"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar(monkeypatch):
    import termios

    reader, writer = os.openpty()
    termios.tcsetwinsize(writer, (24, 100))
    with open(writer, "w") as terminal, open(reader, "rb", buffering=0) as screen, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        dmvf.LCE(2, max_iter=5, tol=0, verbose=1).fit(np.eye(4))
        shown = b""
        while b"reached max_iter" not in shown:
            shown += screen.read(10_000)
    assert all(part in shown for part in (b"5/5 [", b"left, objective"))
    assert b": iteration " not in shown


def test_a_workflow_takes_its_checkpoint_as_a_path(tmp_path):
    dmvf.workflows.fit(dmvf.workflows.DeepMVCFiles(["content"]), "model", checkpoint=tmp_path / "kept")
    assert sorted(os.listdir()) == sorted([*INPUTS, "kept", "model"])
