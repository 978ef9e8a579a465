"""The small jobs that the tests run, on the driver and on threads."""

from contextlib import contextmanager

import dask
import numpy as np
from numpy.testing import assert_allclose

import dmvf

WORKERS = ("worker0", "worker1", "worker2")
METHODS = ("lce", "deepmvc")
N_ROWS, N_ITERATIONS = 6000, 6
# Without a block size, so small a job would not leave the driver.
_SETTINGS = {"dmvf.block-rows": 500, "dmvf.checkpoint-seconds": 3600}


@contextmanager
def connected(config, **settings):
    with dask.config.set(_SETTINGS | settings), dmvf.connect(config) as client:
        yield client


def make_inputs(method):
    if method == "lce":
        return list(dmvf.datasets.make_items(N_ROWS, 300, 100))
    return dmvf.datasets.make_clusters(N_ROWS, (30, 20), 8, noise=3)[0]


def write_inputs(method, folder):
    paths = [f"{folder}/{method}-{index}.zarr" for index in range(2)]
    for matrix, path in zip(make_inputs(method), paths, strict=True):
        dmvf.write_matrix(matrix, path)
    return paths


def fit(method, inputs, **parameters):
    """LCE builds its graph."""
    parameters = {"max_iter": N_ITERATIONS, "tol": 0, "random_state": 0, "verbose": 1} | parameters
    if method == "lce":
        return dmvf.LCE(8, n_neighbors=3, **parameters).fit(*inputs)
    return dmvf.DeepMVC(8, init="kmeans", **parameters).fit(inputs)


def fitted(model):
    """Compute what a fit has learned."""
    names = ["embedding_", "user_components_"] if isinstance(model, dmvf.LCE) else ["labels_", "margins_"]
    return {name: np.asarray(getattr(model, name)) for name in [*names, "objective_history_"]}


def applied(model, inputs):
    """Compute what a model says of samples."""
    if isinstance(model, dmvf.DeepMVC):
        results = {"transform": model.transform(inputs), "predict": model.predict(inputs)}
    else:
        content, interactions = inputs
        results = {
            "transform": model.transform(content),
            "predict": model.predict(content),
            "recommend_users": model.recommend_users(content, 3)[1],
            "recommend_items": model.recommend_items(n=3, exclude=interactions)[1],
            "similar_items": model.similar_items([0, N_ROWS - 1], n=3)[1],
        }
    return {name: np.asarray(result) for name, result in results.items()}


def on_threads(method):
    inputs = make_inputs(method)
    with dask.config.set(_SETTINGS):
        model = fit(method, inputs, verbose=0)
        return fitted(model) | applied(model, inputs)


def assert_close(found, expected):
    assert found
    for name, values in found.items():
        # Scores are float32.
        assert_allclose(values, expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
