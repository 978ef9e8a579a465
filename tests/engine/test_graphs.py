"""The Dask graphs of the passes, and what their declarations promise."""

import pickle

import dask
import numpy as np
import pytest
from dask.blockwise import Blockwise
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from dmvf.engine import graphs, shipping
from dmvf.engine.engine import Engine
from dmvf.engine.layout import Layout
from dmvf.engine.packing import pack
from dmvf.engine.passes import Pass, allocate, size_of, spec
from tests.forms import lce_case

VIEWS, _ = dmvf.datasets.make_clusters(120, (6, 4), 3)


@pytest.fixture
def submitted(client, monkeypatch):
    """By the name of each step, the last graph that the cluster was given for it."""
    found = {}

    def note(work, *more):
        graph, keys = graphs.pass_graph(work, *more)
        found[work.name] = graph
        return graph, keys

    monkeypatch.setattr(shipping, "pass_graph", note)
    monkeypatch.setattr(shipping, "DRIVER_TOTALS", 1)
    with dask.config.set({"dmvf.block-rows": 20}):
        yield found


def inputs_of(graph):
    """Check that a graph is a fused `map_blocks` on two tasks, and a sum. Return the number of its input arrays."""
    first, second, total = graph.values()
    assert total.dependencies == {first.key, second.key}
    counts = set()
    for task in (first, second):
        fused, *_ = pickle.loads(task.args[0]).args
        inputs = {key for key in fused if key.startswith("dmvf-input")}
        assert fused["dmvf-step"].dependencies == inputs
        counts.add(len(inputs))
    return counts.pop()


def test_the_indicator_search_maps_over_blocks_of_samples(submitted):
    dmvf.DeepMVC(3, max_iter=2).fit(VIEWS)
    assert inputs_of(submitted["search_indicator"]) == 4  # the views, the labels, the sample weights and the bounds


def test_lces_products_are_blockwise(submitted):
    dmvf.LCE(3, max_iter=2).fit(*lce_case(120))
    found = {name: inputs_of(submitted[name]) for name in ("update_items", "send_along_edges", "add_graph_penalty")}
    assert found == {"update_items": 4, "send_along_edges": 2, "add_graph_penalty": 3}


def test_the_edges_carry_blocks_and_their_products():
    def add_product(x, w, product):
        product += x.T @ w

    x, w = np.random.default_rng(0).random((2, 50, 3))
    layout, totals = Layout((slice(0, 30), slice(30, 50)), 10), graphs.map_step(2, (30, 20))
    payload = graphs.Payload(graphs.Work(Pass(add_product, sums=spec(3, 3)), layout, (), ()), [x, w])
    inputs = sorted(totals.dask.dependencies[totals.name])
    assert totals.chunks == ((30, 20),)
    assert all(isinstance(totals.dask.layers[name], Blockwise) for name in [*inputs, totals.name])
    for task, span in enumerate(layout.spans):
        keys = [(name, task) for name in [*inputs, totals.name]]
        assert totals.dask[keys[-1]].dependencies == set(keys[:-1])
        *chunks, share = dask.get({**totals.dask, graphs.PAYLOAD_KEY: payload}, keys)
        assert_array_equal([np.concatenate(list(chunk.blocks(layout))) for chunk in chunks], [x[span], w[span]])
        assert_allclose(share.total, x[span].T @ w[span])


def test_a_long_task_on_a_cluster_adds_up_short_sums(monkeypatch):
    def count(rows, total):
        total += len(rows)

    monkeypatch.setattr(graphs, "MAX_SUMMED_ROWS", 1024)
    # Past 2048, float16 cannot count on by one.
    work = graphs.Work(Pass(count, sums=spec(dtype="f2")), Layout((slice(0, 4096),), 1, ("a worker",)), (), ())
    payload = graphs.Payload(work, [range(4096)])
    assert payload.run([graphs.Chunk(payload, 0, 0)]).total == 4096


def fit_and_use_lce(content, interactions):
    model = dmvf.LCE(20, max_iter=2).fit(content, interactions)
    model.transform(content), model.predict(content), model.recommend_users(content)
    model.recommend_items(exclude=interactions), model.similar_items([1, 2])


def fit_and_use_deepmvc(content, interactions):
    for init in ("auto", "kmeans", "layerwise"):
        model = dmvf.DeepMVC(12, init=init, hidden_layer_sizes=[30], max_iter=2).fit(
            [content, interactions.toarray() + 1]
        )
    model.transform([content, interactions.toarray()])


@pytest.mark.parametrize("job", [fit_and_use_lce, fit_and_use_deepmvc])
def test_no_pass_takes_more_than_the_plan_was_told(job, monkeypatch):
    make_plan, run_over, seen = Engine.make_plan, Engine.run_over, set()

    def noting(engine, matrices, dtype, needs):
        engine.needs = needs
        return make_plan(engine, matrices, dtype, needs)

    def checking(engine, layout, declared, rows, shared=(), **more):
        seen.add(name := dask.utils.funcname(declared.step))
        needs, slack = engine.needs, 16_000  # for the pickles' own bytes
        assert pack(allocate(declared.sums)).nbytes <= needs.task_bytes + slack, name
        assert size_of(declared.writes) <= needs.sample_bytes, name
        if name != "_compare_block":  # It is handed the views themselves, which the plan has counted.
            assert pack(shared, any_code=True).nbytes <= needs.shared_bytes + slack, name
        return run_over(engine, layout, declared, rows, shared, **more)

    monkeypatch.setattr(Engine, "make_plan", noting)
    monkeypatch.setattr(Engine, "run_over", checking)
    job(*dmvf.datasets.make_items(300, 3000, 1000))
    assert len(seen) >= 9
