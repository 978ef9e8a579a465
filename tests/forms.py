"""The same matrix in each form that users pass, and the ways that a job can run."""

import itertools
from pathlib import Path

import dask
import dask.array
import numpy as np
import pytest
import scipy.sparse
import zarr

import dmvf

REFERENCE = Path(__file__).parent / "reference"
_numbers = itertools.count()


def in_blocks(rows):
    """Force blocks of so many rows, with nothing kept in memory."""
    return dask.config.set({"dmvf.block-rows": rows, "dmvf.in-memory": False})


def _own(matrix, path):
    dmvf.write_matrix(matrix, path)
    return str(path)


def _foreign(matrix, path, **layout):
    zarr.create_array(path, data=matrix, **layout)
    return path


FORMS = {
    "dense": lambda x, path: x,
    "sparse": lambda x, path: scipy.sparse.csr_array(x),
    "dense store": _own,
    "sparse store": lambda x, path: _own(scipy.sparse.csr_array(x), path),
    "zarr 2": lambda x, path: _foreign(x, path, chunks=(17, 5), zarr_format=2),
    "zarr 3 shards": lambda x, path: _foreign(x, path, chunks=(8, 16), shards=(32, 32)),
    "dask": lambda x, path: dask.array.from_array(x, chunks=(23, 9)),
}


@pytest.fixture(params=FORMS)
def form(request, tmp_path):
    """A function that turns a NumPy matrix into one of the forms."""
    return lambda matrix: FORMS[request.param](matrix, tmp_path / f"{next(_numbers)}.zarr")


@pytest.fixture(scope="session")
def local_cluster():
    from distributed import LocalCluster

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **private) as cluster:
        yield cluster


@pytest.fixture
def client(local_cluster):
    with local_cluster.get_client() as active:
        yield active


@pytest.fixture(params=["one block", "blocks in memory", "blocks on disk", "cluster"])
def way(request):
    """Run the test in each of the ways. Three threads make the sum's tree uneven."""
    if request.param == "cluster":
        request.getfixturevalue("client")
    settings = {
        "one block": {},
        "blocks in memory": {"dmvf.block-rows": 7},
        "blocks on disk": {"dmvf.block-rows": 32, "dmvf.in-memory": False},
        "cluster": {"dmvf.block-rows": 50},
    }
    with dask.config.set(settings[request.param]):
        yield {"n_jobs": 3}


def lce_case(n_items=60, seed=0):
    """Return small dense content, interactions and a symmetric graph."""
    random = np.random.default_rng(seed)
    content, interactions, graph = (
        random.random((n_items, width)) * (random.random((n_items, width)) < 0.2) for width in (30, 20, n_items)
    )
    return content, interactions, np.triu(graph, 1) + np.triu(graph, 1).T
