import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dmvf
from dmvf import errors
from dmvf.engine import products, resources
from dmvf.engine.passes import spec
from dmvf.engine.plan import RUNTIME_BYTES
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.matrices import DenseMatrix
from dmvf.storage.opening import as_matrix
from tests.budgets import graph_with_hubs


def unwritten(n_rows, n_columns):
    """A stored matrix of any size. A plan reads no values, so none need exist."""
    return DenseMatrix("x", ChunkedArray("/nowhere", (n_rows, n_columns), "f4", 1))


@given(st.integers(2, 9), st.integers(0, 5), st.integers(1, 300), st.integers(450, 8000), st.integers(1, 32))
def test_a_plan_fits_its_budget_or_says_what_would(log_rows, log_columns, rank, megabytes, n_jobs):
    content = unwritten(10**log_rows, 10**log_columns)
    model = dmvf.LCE(rank, graph_weight=0, max_memory=f"{megabytes}MB", n_jobs=n_jobs)
    try:
        plan = model.plan(content)
    except errors.BudgetError as error:
        plan = model.set_params(max_memory=str(error).split("needs ")[1].split(":")[0]).plan(content)
    assert plan.peak_memory <= plan.max_memory
    assert [span.start for span in plan.spans] == [0, *(span.stop for span in plan.spans[:-1])]
    assert plan.spans[-1].stop == len(content)


def test_results_leave_memory_only_when_they_do_not_fit():
    model = dmvf.LCE(64, graph_weight=0, max_memory="1GB")
    small, medium, large = (model.plan(unwritten(n_rows, 1000)) for n_rows in (10**4, 5 * 10**5, 10**7))
    assert (small.results_in_memory, bool(small.loaded), small.scratch_bytes) == (True, True, 0)
    assert (medium.results_in_memory, bool(medium.loaded)) == (True, False)
    assert not large.results_in_memory
    assert large.scratch_bytes >= 2 * 10**7 * 64 * 4


def test_blocks_shrink_for_a_run_of_heavy_rows():
    lengths = np.where(np.arange(100_000) < 2000, 2000, 1)
    indptr = np.append(0, np.cumsum(lengths))
    indices = np.arange(indptr[-1]) - np.repeat(indptr[:-1], lengths)
    content = scipy.sparse.csr_array((np.ones(indptr[-1]), indices, indptr))
    plan = dmvf.LCE(4, graph_weight=0, preprocess=None, max_memory=RUNTIME_BYTES + 4 * 10**7, n_jobs=1).plan(content)
    assert plan.block_rows * 2000 * 16 < 4 * 10**7


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("3:cpu:/\n4:memory:/job/step", {"memory/job/step/memory.limit_in_bytes": "5000"}),
        ("0::/outside/the/container", {"memory.max": "5000"}),
    ],
)
def test_limits_of_containers_and_batch_jobs(membership, limits, tmp_path):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.cgroup_limits(tmp_path) == [5000]


def test_the_default_budget_follows_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert dmvf.DeepMVC(2).plan(np.ones((5, 2))).max_memory == 2**30


MEASURE = """
import json, sys, dmvf
model = eval(sys.argv[1])
planned = model.plan(sys.argv[2]).peak_memory
model.fit(sys.argv[2])
peak = next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([peak, planned]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("model", ["LCE(64, graph_weight=0", "DeepMVC(8"])
def test_measured_memory_stays_under_the_plan(model, tmp_path):
    block = np.random.default_rng(0).random((50_000, 128), np.float32)
    dmvf.write_matrix([block] * 20, tmp_path / "x")
    source = f"dmvf.{model}, max_iter=2, max_memory='600MB', work_dir={str(tmp_path)!r})"
    peak, planned = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, source, tmp_path / "x"]))
    assert peak <= planned <= 600e6


def plan_with_named_budget(model, *inputs):
    with pytest.raises(errors.BudgetError) as refusal:
        model.plan(*inputs)
    return model.set_params(max_memory=str(refusal.value).split("needs ")[1].split(":")[0]).plan(*inputs)


@pytest.mark.parametrize("n_jobs", [1, 2, 16])
def test_the_budget_named_for_a_graph_with_hubs_gives_sane_blocks(n_jobs):
    model = dmvf.LCE(8, max_memory=RUNTIME_BYTES, n_jobs=n_jobs)
    plan = plan_with_named_budget(model, unwritten(300_000, 8), None, graph_with_hubs(300_000))
    assert plan.block_rows >= 512


def test_a_hub_does_not_split_the_product_into_single_blocks():
    graph = as_matrix(graph_with_hubs(300_000), "graph")
    plan = plan_with_named_budget(dmvf.LCE(8, max_memory=RUNTIME_BYTES), unwritten(300_000, 8), None, graph)
    assert len(products._choose_groups(plan, graph, spec(8, dtype="f4"))) <= 64


@given(st.integers(3, 8), st.integers(0, 5), st.integers(2, 300), st.integers(1, 32), st.booleans())
def test_any_named_budget_gives_sane_blocks(log_rows, log_columns, rank, n_jobs, is_lce):
    content, method = unwritten(10**log_rows, 10**log_columns), dmvf.LCE if is_lce else dmvf.DeepMVC
    plan = plan_with_named_budget(method(rank, max_memory=RUNTIME_BYTES, n_jobs=n_jobs), content)
    assert plan.block_rows >= min(256, len(content) // len(plan.spans)) or plan.block_rows * 10**log_columns >= 10**6


def test_an_evaluation_is_refused_before_its_fit_and_runs_with_the_budget_it_names(monkeypatch):
    content, interactions = dmvf.datasets.make_items(2000, 50, 20_000, 3, users_per_item=40)
    model = dmvf.LCE(2, graph_weight=0, max_iter=1, max_memory="480MB")
    with monkeypatch.context() as patch:
        patch.setattr(dmvf.LCE, "fit", None)
        with pytest.raises(errors.BudgetError) as refusal:
            dmvf.model_selection.evaluate_lce(model, content, interactions, n=200)
    model.set_params(max_memory=str(refusal.value).split("needs ")[1].split(":")[0])
    scores = dmvf.model_selection.evaluate_lce(model, content, interactions, n=200, ridge=False)["scores"]
    # The lists hold all 200 test items, and are scored a few users at a time.
    assert scores["lce"]["recall@200"] == pytest.approx(1)
