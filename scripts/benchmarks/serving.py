"""What LCE does beside its iterations: the rest of a fit, recommendations and evaluation."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dmvf
from benchmarks import data
from benchmarks.graphs import faiss_best, timing
from benchmarks.harness import Setting, apart, compare, median_seconds, seconds
from dmvf.lce import estimator
from dmvf.model_selection import evaluate_lce, sweep_lce
from dmvf.search import neighbors

N_WORDS = 20_000
# The slower peers are timed on this many items, and scaled.
_TIMED_ITEMS = 256


def fit_stages(setting: Setting) -> None:
    """The graph's and the scorer's shares of a default fit."""
    for n_rows in map(setting.rows, (2000, 8000, 100_000)):
        paths = data.write_items(setting, n_rows, draws=(50, 10))
        compare(f"{n_rows:,} items", {"dmvf, whole fit": partial(_fit_in_stages, paths)})


def many_users(setting: Setting) -> None:
    """The best 10 of a million users, beside faiss and NumPy."""
    n_users, n_items = setting.rows(1_000_000), setting.rows(10_000)
    path = _fit_model(setting, setting.rows(50_000), n_users, 100, 100)
    contenders = {
        "NumPy, argpartition (scaled)": partial(_peer_best_users, path, n_items, _numpy_best),
        "faiss, flat (scaled)": partial(_peer_best_users, path, n_items, faiss_best),
        "dmvf, equally long users (scaled)": partial(_best_of_equal_users, path, n_items),
        "dmvf": partial(_time_call, path, n_items, "recommend_users"),
    }
    compare(f"{n_items:,} items, {n_users:,} users, k = 100", contenders)
    compare("one item", {"dmvf": partial(_time_call, path, 1, "recommend_users")})


def ranks(setting: Setting) -> None:
    """Transform, predict and each kind of list, at several ranks."""
    n_items, n_users, n_new = setting.rows(20_000), setting.rows(20_000), setting.rows(4000)
    for rank in 10, 100, 500:
        path = _fit_model(setting, n_items, n_users, rank, 20)
        print(f"k = {rank}: {n_items:,} fitted items, {n_users:,} users, {n_new:,} new items")
        for name, (ours, peer, theirs) in apart(partial(_time_calls, path, n_new))[0].items():
            print(f"  {name:<20}{ours:9.4g} s {theirs / ours:7.1f}× as fast as {peer}", flush=True)


def evaluation(setting: Setting) -> None:
    """Evaluate, sweep and recommend on threads and on a local cluster, and NDCG beside scikit-learn."""
    paths = data.write_items(setting, setting.rows(20_000), (N_WORDS, 10_000), (50, 10))
    for job in _evaluate, _sweep, _recommend_from_store:
        ways = {"threads": contextlib.nullcontext, "two workers": _local_cluster}
        compare(job.__doc__, {name: partial(_time_job, way, job, paths) for name, way in ways.items()})
    compare("NDCG of 1,000 items", {name: partial(_ndcg, paths[1], name) for name in ("scikit-learn", "dmvf")})


def _fit_in_stages(paths: list[Path]) -> tuple[float, str]:
    matrices, model = data.load(paths), dmvf.LCE(random_state=0)
    dmvf.LCE(max_iter=4).fit(*(matrix[:9000] for matrix in matrices))
    with timing(neighbors, "build_graph") as graph, timing(estimator, "learn_scorer") as scorer:
        total = seconds(lambda: model.fit(*matrices))
    return total, f"graph {graph[0]:.3f} s, scorer {scorer[0]:.3f} s, {model.n_iter_} iterations"


def _fit_model(setting: Setting, n_items: int, n_users: int, rank: int, users_per_item: int) -> Path:
    paths = data.write_items(setting, n_items, (N_WORDS, n_users), (50, users_per_item))
    if not (path := paths[0].parent / f"model-{rank}.zarr").exists():
        dmvf.LCE(rank, graph_weight=0, max_iter=8, random_state=setting.seed).fit(*data.load(paths)).save(path)
    return path


def _load(path: Path, n_new: int) -> tuple[dmvf.LCE, Any]:
    model = dmvf.load(path)
    settings = {"dtype": "f4", "random_state": model.random_state, "part": 99}
    return model, dmvf.datasets.make_items(n_new, N_WORDS, 2, 32, **settings)[0]


def _time_call(path: Path, n_new: int, method: str) -> float:
    model, new = _load(path, n_new)
    return median_seconds(lambda: getattr(model, method)(new))


def _best_of_equal_users(path: Path, n_new: int) -> float:
    """The worst case: no user can be left out by length."""
    model, new = _load(path, min(n_new, 4 * _TIMED_ITEMS))
    users = model.blend_["users"]
    users /= np.maximum(np.sqrt(np.vecdot(users, users)), 1e-30)[:, None]
    return median_seconds(lambda: model.recommend_users(new), 1) * n_new / new.shape[0]


def _numpy_best(queries: np.ndarray, candidates: np.ndarray) -> object:
    blocks = np.array_split(queries, -(-len(queries) // 128))
    return [np.argpartition(block @ candidates.T, -10)[:, -10:].copy() for block in blocks]


def _peer_best_users(path: Path, n_new: int, find_best: Callable[[np.ndarray, np.ndarray], object]) -> float:
    model, new = _load(path, min(n_new, 2 * _TIMED_ITEMS))
    items, users = model.transform(new), model.blend_["users"][:, :-1].copy()
    find_best(items, users[:100])
    return seconds(lambda: find_best(items, users)) * n_new / len(items)


def _time_calls(path: Path, n_new: int) -> dict[str, tuple[float, str, float]]:
    """Return, for each call, dmvf's seconds, a peer and its seconds."""
    from sklearn.decomposition import non_negative_factorization
    from sklearn.preprocessing import normalize

    model, new = _load(path, n_new)
    items, users, rows = model.embedding_, model.user_components_.T.copy(), np.arange(n_new)
    scorer = model._scorer()
    profiles = dmvf.storage.matrices.to_scipy(scorer.users.postings)

    def fold_in() -> object:
        components = np.ascontiguousarray(model.content_components_)
        quicker = "cd" if len(components) <= 10 else "mu"
        return non_negative_factorization(
            normalize(new), None, components, len(components), update_H=False, solver=quicker
        )

    def score() -> np.ndarray:
        return model.transform(new) @ scorer.users.dense[:, :-1].T + (normalize(new) @ profiles).toarray()

    calls = {
        "transform": (lambda: model.transform(new), "scikit-learn's NMF", fold_in),
        "predict": (lambda: model.predict(new), "NumPy and SciPy", score),
        "recommend_users": (lambda: model.recommend_users(new), "the same", lambda: np.argpartition(score(), -10)),
        "recommend_items": (lambda: model.recommend_items(rows), "faiss", lambda: faiss_best(users[rows], items)),
        "similar_items": (
            lambda: model.similar_items(rows),
            "faiss",
            lambda: faiss_best(normalize(items[rows]), normalize(items)),
        ),
    }
    # The peers go last: their threads spin on after a call.
    ours = {name: median_seconds(call) for name, (call, _, _) in calls.items()}
    faiss_best(users[:20], items)
    return {name: (ours[name], peer, seconds(call)) for name, (_, peer, call) in calls.items()}


@contextlib.contextmanager
def _local_cluster() -> Iterator[None]:
    from dmvf.cluster import connect

    with connect({"kind": "local", "workers": 2, "memory": "3GB"}):
        yield


def _time_job(way: Callable[[], Any], job: Callable[..., Callable[[], object]], paths: list[Path]) -> float:
    with way():
        return median_seconds(job(dmvf.LCE(50, max_iter=8, random_state=0), *paths), 1)


def _evaluate(model: dmvf.LCE, *paths: Path) -> Callable[[], object]:
    """evaluate_lce without ridge, k = 50, 8 iterations"""
    return partial(evaluate_lce, model, *paths, ridge=False)


def _sweep(model: dmvf.LCE, *paths: Path) -> Callable[[], object]:
    """sweep_lce of two ranks"""
    return partial(sweep_lce, model, *paths, grid={"n_components": [10, 50]})


def _recommend_from_store(model: dmvf.LCE, *paths: Path) -> Callable[[], object]:
    """recommend_users for the stored items"""
    model.set_params(max_iter=1, graph_weight=0).fit(*paths)
    return lambda: np.asarray(model.recommend_users(paths[0])[0])


def _ndcg(path: Path, program: str) -> float:
    from sklearn.metrics import ndcg_score

    relevance = dmvf.open_matrix(path)[:1000]
    scores = np.random.default_rng(0).random(relevance.shape, np.float32)
    if program == "dmvf":
        return median_seconds(lambda: dmvf.metrics.ndcg(scores, relevance))
    return seconds(lambda: ndcg_score(relevance.toarray() > 0, scores, ignore_ties=True))


CASES = [fit_stages, many_users, ranks, evaluation]
