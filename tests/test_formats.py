"""Stores written by released versions, one folder for each format version. Never write them again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvf

VERSIONS = sorted((Path(__file__).parent / "formats").iterdir())
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


@each_version
def test_matrices_open(folder):
    expected = np.load(folder / "expected.npz")
    for name in ("content", "interactions"):
        matrix = dmvf.open_matrix(folder / f"{name}.zarr")
        assert_array_equal(matrix, expected[name])
        assert matrix.row_ids[:].tolist() == [f"item {i}" for i in range(30)]


@each_version
@pytest.mark.parametrize("method", ["lce", "deepmvc"])
def test_models_give_the_same_results(folder, method):
    expected, model = np.load(folder / "expected.npz"), dmvf.load(folder / f"{method}.zarr")
    assert dmvf.inspect(folder / f"{method}.zarr", verify=True)["n_iter_"] == 3
    assert_allclose(model.transform(expected["content"]), expected[f"{method}_transform"], atol=1e-9)
    assert_allclose(model.predict(expected["content"]), expected[f"{method}_predict"], atol=1e-5)
    assert np.asarray(model.row_ids_)[7] == "item 7"


@each_version
@pytest.mark.parametrize("method", ["lce", "deepmvc"])
def test_checkpoints_resume(folder, method, tmp_path, capsys):
    checkpoint = shutil.copytree(folder / f"{method}.checkpoint", tmp_path / "saved")
    model = dmvf.load(folder / f"{method}.zarr").set_params(max_iter=5, checkpoint=checkpoint, verbose=1)
    model.fit(folder / "content.zarr", folder / "interactions.zarr")
    assert "resuming after iteration 3" in capsys.readouterr().err
    history, then = model.objective_history_, np.load(folder / "expected.npz")[f"{method}_history"]
    assert_array_equal(history[:3], dmvf.load(folder / f"{method}.zarr").objective_history_)
    # Solvers may improve, but from the stored state they must get about as far as they did.
    assert history[-1] == pytest.approx(then[-1], abs=(then[2] - then[-1]) / 2 + 1e-9)
