"""`dmvf demo`: both methods from Zarr, on small data."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import dmvf
from dmvf.cli import options
from dmvf.cli.parser import Commands, Result


def register(commands: Commands) -> None:
    options.add_computing(commands.add("demo", "run both methods on small data, from Zarr", _demo))


def _demo(arguments: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory(prefix="dmvf-demo-", dir=getattr(arguments, "work_dir", None)) as folder:
        settings = {"random_state": 0, "work_dir": folder, **options.run_settings(arguments)}
        with options.cluster_of(arguments):
            scores = {"deepmvc": _cluster_digits(Path(folder), settings), "lce": _recommend(Path(folder), settings)}
    text = (
        "DeepMVC on 1,797 handwritten digits in three views:\n"
        "  accuracy {accuracy:.3f}, NMI {nmi:.3f}, purity {purity:.3f}, ARI {ari:.3f}\n"
        "LCE on 4,000 synthetic items, ranking users for 500 new ones:\n"
        "  NDCG {ndcg:.3f}; ranking by popularity gives {popularity_ndcg:.3f}"
    )
    return Result(scores, text.format(**scores["deepmvc"], **scores["lce"]))


def _cluster_digits(folder: Path, settings: dict[str, Any]) -> dict[str, float]:
    views, digits = dmvf.datasets.load_digit_views()
    stores = {name: dmvf.write_matrix(view, folder / f"{name}.zarr") for name, view in views.items()}
    return dmvf.metrics.clustering_scores(digits, dmvf.DeepMVC(10, **settings).fit_predict(stores))


def _recommend(folder: Path, settings: dict[str, Any]) -> dict[str, float]:
    import numpy as np

    content, interactions = dmvf.datasets.make_items(4500, n_features=2000, n_users=1000, n_topics=20, random_state=0)
    stores = [dmvf.write_matrix(x[:4000], folder / name) for name, x in (("content", content), ("users", interactions))]
    model = dmvf.LCE(20, **settings).fit(*stores)
    truth = interactions[4000:]
    popularity = np.broadcast_to(interactions[:4000].sum(axis=0), truth.shape)
    return {
        "ndcg": dmvf.metrics.ndcg(model.predict(content[4000:]), truth),
        "popularity_ndcg": dmvf.metrics.ndcg(popularity, truth),
    }
