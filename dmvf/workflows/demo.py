"""Both methods from Zarr, on small data."""

import tempfile
from pathlib import Path

import numpy as np

import dmvf
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing
from dmvf.workflows.methods import model_class
from dmvf.workflows.values import Json, Keywords


def run_demo(computing: Computing = DEFAULT_COMPUTING) -> Json:
    """Cluster handwritten digits and recommend synthetic items. Returns the scores of `deepmvc` and `lce`."""
    with tempfile.TemporaryDirectory(prefix="dmvf-demo-", dir=computing.work_dir) as folder, computing.connect():
        parameters = {**computing.resources, "work_dir": folder, "verbose": computing.verbose, "random_state": 0}
        return {"deepmvc": _cluster_digits(Path(folder), parameters), "lce": _recommend(Path(folder), parameters)}


def _cluster_digits(folder: Path, parameters: Keywords) -> dict[str, float]:
    views, digits = dmvf.datasets.load_digit_views()
    stores = {name: dmvf.write_matrix(view, folder / f"{name}.zarr") for name, view in views.items()}
    return dmvf.metrics.clustering_scores(digits, model_class("DeepMVC")(10, **parameters).fit_predict(stores))


def _recommend(folder: Path, parameters: Keywords) -> dict[str, float]:
    content, interactions = dmvf.datasets.make_items(4500, n_features=2000, n_users=1000, n_topics=20, random_state=0)
    stores = [dmvf.write_matrix(x[:4000], folder / name) for name, x in (("content", content), ("users", interactions))]
    model = model_class("LCE")(20, **parameters).fit(*stores)
    truth = interactions[4000:]
    popularity = np.broadcast_to(interactions[:4000].sum(axis=0), truth.shape)
    return {
        "ndcg": dmvf.metrics.ndcg(model.predict(content[4000:]), truth),
        "popularity_ndcg": dmvf.metrics.ndcg(popularity, truth),
    }
