"""What both estimators promise."""

import contextlib
import gc
import pickle
import signal

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone

import dmvf
from dmvf import errors
from tests.forms import in_blocks, lce_case

CONTENT, INTERACTIONS, _ = lce_case()


@pytest.fixture(params=["lce", "deepmvc"])
def model(request):
    return (dmvf.LCE if request.param == "lce" else dmvf.DeepMVC)(4, max_iter=8, tol=0, random_state=0)


def per_sample(model):
    return model.embedding_ if isinstance(model, dmvf.LCE) else model.labels_


def assert_same_fit(left, right):
    assert_array_equal(left.objective_history_, right.objective_history_)
    assert_array_equal(np.asarray(per_sample(left)), np.asarray(per_sample(right)))
    assert_array_equal(left.predict(CONTENT), right.predict(CONTENT))


def test_save_and_load(model, form, tmp_path):
    with in_blocks(25):
        model.fit({"words": form(CONTENT)}, INTERACTIONS).save(tmp_path / "model")
    loaded = dmvf.load(tmp_path / "model")
    assert_same_fit(loaded, model)
    assert type(per_sample(loaded)) is type(per_sample(model))
    assert loaded.get_params() == model.get_params()
    for name in model._SAVED:
        assert_equal(getattr(loaded, name), getattr(model, name))
    assert_array_equal(zarr.open(tmp_path / "model", mode="r")["objective_history_"][:], model.objective_history_)


def test_a_model_can_replace_the_store_that_it_was_loaded_from(model, tmp_path):
    with in_blocks(25):
        model.fit(dmvf.write_matrix(CONTENT, tmp_path / "x"), INTERACTIONS).save(tmp_path / "model")
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "model")
    loaded = dmvf.load(tmp_path / "model")
    loaded.save(tmp_path / "model", overwrite=True)
    assert_same_fit(loaded, model)
    assert_same_fit(dmvf.load(tmp_path / "model"), model)
    with pytest.raises(errors.InputError, match="not a dmvf model"):
        dmvf.load(tmp_path / "x")


def test_ids_reach_the_saved_model(model, tmp_path):
    frame = pd.DataFrame(CONTENT, index=[f"{i:03}" for i in range(60)]).add_prefix("word ")
    model.fit(dmvf.write_matrix(frame, tmp_path / "x")).save(tmp_path / "model")
    loaded = dmvf.load(tmp_path / "model")
    assert np.asarray(loaded.row_ids_).tolist() == list(frame.index)
    assert loaded.feature_names_[0].tolist() == list(frame.columns)


def test_a_pickle_outlives_the_scratch_folder(model, tmp_path):
    with in_blocks(25):
        fitted = clone(model).fit(dmvf.write_matrix(CONTENT, tmp_path / "x"))
    expected, pickled = np.asarray(per_sample(fitted)), pickle.dumps(fitted)
    del fitted
    gc.collect()
    assert_array_equal(np.asarray(per_sample(pickle.loads(pickled))), expected)


def test_inputs_are_not_written_to(model):
    frozen = [matrix.copy() for matrix in (CONTENT, INTERACTIONS)]
    for matrix in frozen:
        matrix.flags.writeable = False
    assert_same_fit(clone(model).fit(*frozen), model.fit(CONTENT, INTERACTIONS))


def test_progress_is_plain_lines_in_a_log(model, capsys):
    model.fit(CONTENT)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit(CONTENT)
    out, log = capsys.readouterr()
    assert (out, "\r" in log, log.count(": iteration ")) == ("", False, 8)
    assert f"iteration 8/8, objective {model.objective_history_[-1]:.8g}" in log


def interrupt_at(monkeypatch, iteration, error=KeyboardInterrupt):
    def advance(self, done, objective):
        if done == iteration:
            raise error

    monkeypatch.setattr("dmvf.base.progress.Progress.advance", advance)


def test_an_interrupted_fit_resumes_bit_for_bit(model, way, tmp_path, monkeypatch, capsys):
    expected = clone(model).set_params(**way).fit(CONTENT, INTERACTIONS)
    model.set_params(checkpoint=tmp_path / "saved", verbose=1, **way)
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(CONTENT, INTERACTIONS)
    assert dmvf.inspect(tmp_path / "saved", verify=True)["n_iter"] == 3
    for resumed in (3, 8):
        assert_same_fit(model.fit(CONTENT, INTERACTIONS), expected)
        assert f"resuming after iteration {resumed}" in capsys.readouterr().err


def test_a_checkpoint_goes_on_with_more_iterations_or_other_blocks(model, tmp_path):
    expected = clone(model).fit(CONTENT, INTERACTIONS)
    model.set_params(checkpoint=tmp_path / "saved", max_iter=2).fit(CONTENT, INTERACTIONS)
    with in_blocks(9):
        model.set_params(max_iter=8, max_memory="1GB").fit(CONTENT, INTERACTIONS)
    assert model.objective_history_ == pytest.approx(expected.objective_history_, rel=1e-10)


def test_another_fit_is_refused_with_the_difference(model, tmp_path):
    model.set_params(checkpoint=tmp_path / "saved").fit(CONTENT)
    nudged = CONTENT.copy()
    nudged[59, 29] += 1e-9
    for other, data, message in [
        (clone(model).set_params(random_state=1), CONTENT, "random_state was 0 and is now 1"),
        (clone(model).set_params(max_iter=3), CONTENT, "past max_iter"),
        (clone(model), nudged, "(content|view) was 60 × 30 with fingerprint"),
    ]:
        with pytest.raises(errors.InputError, match=message):
            other.fit(data)
    assert dmvf.inspect(tmp_path / "saved", verify=True)["n_iter"] == 8


def test_a_checkpoint_replaces_nothing_else_and_is_checked(model, tmp_path):
    dmvf.write_matrix(CONTENT, tmp_path / "x")
    for path in tmp_path, tmp_path / "x", tmp_path / "x/zarr.json":
        with pytest.raises(FileExistsError, match="not a checkpoint"):
            model.set_params(checkpoint=path).fit(CONTENT)
    with pytest.raises(errors.InputError, match="not a checkpoint"):
        dmvf.remove_checkpoint(tmp_path / "x")
    with dask.config.set({"dmvf.checkpoint-seconds": 0}):
        model.set_params(checkpoint=tmp_path / "saved").fit(tmp_path / "x")
    (state,) = (tmp_path / "saved").glob("state-*")
    (state / "history/c.0").write_bytes(b"")
    with pytest.raises(errors.DamagedStoreError, match=r"history/c\.0"):
        model.fit(tmp_path / "x")


def test_a_checkpoint_knows_the_order_of_named_views(model, tmp_path):
    model.set_params(checkpoint=tmp_path / "saved").fit({"a": CONTENT, "b": INTERACTIONS})
    with pytest.raises(errors.InputError, match="the order of the inputs"):
        model.fit({"b": INTERACTIONS, "a": CONTENT})


def test_removing_a_checkpoint_leaves_the_users_files(model, tmp_path):
    model.set_params(checkpoint=tmp_path / "run").fit(CONTENT).save(tmp_path / "run/model")
    for name in "state-of-play.txt", "built-graph.png":
        (tmp_path / "run" / name).write_text("mine")
    model.fit(CONTENT)
    dmvf.remove_checkpoint(tmp_path / "run")
    assert {path.name for path in (tmp_path / "run").iterdir()} == {"model", "state-of-play.txt", "built-graph.png"}


def test_ids_outlive_the_input(model, tmp_path, monkeypatch):
    monkeypatch.setattr("dmvf.storage.ids._IDS_PER_READ", 16)
    model.fit(dmvf.write_matrix(CONTENT, tmp_path / "x", row_ids=range(100, 160)))
    dmvf.write_matrix(CONTENT, tmp_path / "x", overwrite=True)
    model.save(tmp_path / "model")
    assert np.asarray(dmvf.load(tmp_path / "model").row_ids_).tolist() == list(range(100, 160))


def test_a_signal_that_a_finalizer_swallows_still_stops_the_fit(model, monkeypatch):
    def advance(*_):
        with contextlib.suppress(SystemExit):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("dmvf.base.progress.Progress.advance", advance)
    with pytest.raises(SystemExit, match="143"):
        model.fit(CONTENT)
    monkeypatch.undo()
    assert model.fit(CONTENT).n_iter_ == 8


def test_a_built_graph_is_not_built_again(tmp_path, capsys):
    model = dmvf.LCE(3, max_iter=2, checkpoint=tmp_path / "saved", verbose=1)
    for max_iter, builds in (2, True), (3, False):
        model.set_params(max_iter=max_iter).fit(CONTENT)
        assert ("building the neighbour graph" in capsys.readouterr().err) == builds


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_checkpoint_tells_one_generator_from_another(make, tmp_path):
    content = np.random.default_rng(0).random((30, 5))
    settings = {"graph_weight": 0, "tol": 0, "checkpoint": tmp_path / "progress"}
    model = dmvf.LCE(2, max_iter=2, random_state=make(0), **settings).fit(content)
    model.set_params(max_iter=3).fit(content)
    resumed = dmvf.LCE(2, max_iter=4, random_state=make(0), **settings).fit(content)
    assert resumed.objective_history_[:3].tolist() == model.objective_history_.tolist()
    with pytest.raises(dmvf.errors.InputError, match="random_state was a generator"):
        dmvf.LCE(2, max_iter=4, random_state=make(1), **settings).fit(content)
