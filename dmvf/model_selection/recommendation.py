"""Evaluate and tune LCE on items that it has not seen."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np

from dmvf.base.parameters import RUN_SETTINGS, describe_generator, require_choice, require_integer
from dmvf.base.progress import Progress
from dmvf.engine.plan import Shortfall, make_plan
from dmvf.engine.signals import exit_on_sigterm
from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, padded_width
from dmvf.lce.inputs import open_inputs
from dmvf.lce.model import LCEModel
from dmvf.lce.serving.lists import MAX_RECOMMENDATIONS
from dmvf.lce.serving.profiles import MAX_VALUES
from dmvf.lce.serving.scoring import Scorer
from dmvf.model_selection import baselines
from dmvf.model_selection.holdout import Holdout, Ranker, measuring_needs
from dmvf.model_selection.splitting import label_items
from dmvf.search import neighbors
from dmvf.search.scores import all_scores
from dmvf.storage import files, locks
from dmvf.storage.checkpoints import Checkpoint
from dmvf.storage.matrices import Matrix

Scores = dict[str, float]
SWEPT = ("n_components", "content_weight", "graph_weight", "regularization", "n_neighbors")
DEFAULT_GRID = {"n_components": (50, 100, 200), "content_weight": (0.25, 0.5, 0.75)}
METRICS = ("ndcg", "ndcg@n", "recall@n", "map@n")
MAX_FITS = 10_000


def evaluate_lce(
    model: LCEModel,
    content: Any,
    interactions: Any,
    graph: Any = None,
    *,
    split: Mapping[str, Any] | None = None,
    n: int = 50,
    ridge: bool = True,
) -> dict[str, Any]:
    """Fit a copy of `model` on the training items, and score it and the baselines on the test items.

    Parameters
    ----------
    content, interactions, graph
        All items, as for `LCE.fit`. Users without a training item are left out.
    split : dict, optional
        The rows of "train", "test" and perhaps "validation", on which ridge is tuned. See `split_items`, whose
        defaults apply.
    n : int
        The length of each user's list.
    ridge : bool
        Also score ridge regression from content to interactions, unless the data is too large for it.

    Returns
    -------
    A dict. "scores" maps "lce", "profile", "popularity" and perhaps "ridge" to the authors' "ndcg" of users for each
    item, and to "ndcg@50", "recall@50" and "map@50" of items for each user. "items" and "users" are counts, and
    "ridge" holds its settings, or None.
    """
    with _holding_out([model], content, interactions, graph, split, "test", n) as (holdout, progress):
        items = holdout.part("test")
        scores = {"lce": holdout.measure(_fit(model, holdout, partial(_build_graph, holdout)), items, n)}
        progress.say("scoring the baselines")
        scores |= {name: holdout.measure(make(holdout), items, n) for name, make in _BASELINES.items()}
        tuned = None
        with suppress(Shortfall):  # Ridge is left out where the data is too large for it.
            if found := ridge and baselines.ridge(holdout):
                scores["ridge"], tuned = holdout.measure(found[0], items, n), found[1]
    users = len(holdout.user_counts)
    return {"scores": scores, "items": holdout.sizes, "users": users, "ridge": tuned}


def sweep_lce(
    model: LCEModel,
    content: Any,
    interactions: Any,
    graph: Any = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    split: Mapping[str, Any] | None = None,
    n: int = 50,
    metric: str = "ndcg",
    checkpoint: files.Location | None = None,
) -> dict[str, Any]:
    """Score every combination in `grid` on the validation items. The test items stay unseen.

    The fits share one weighted copy of the training items, and one graph for each `n_neighbors`.

    Parameters
    ----------
    grid : dict, optional
        Values to try for "n_components", "content_weight", "graph_weight", "regularization" or "n_neighbors".
        By default, ranks 50, 100 and 200 with content weights 0.25, 0.5 and 0.75.
    metric : "ndcg", "ndcg@n", "recall@n" or "map@n"
        What the best is chosen by.
    checkpoint : path or URL, optional
        Where to save each score. A later call with the same data, with any grid, fits only what is missing.

    The other parameters are those of `evaluate_lce`.

    Returns
    -------
    A dict of the "best" parameters, the "results" (each with "parameters" and "scores", best first), the
    "baselines", and the counts of "items" and "users".
    """
    require_choice("metric", metric, dict.fromkeys([*METRICS, *(name.replace("@n", f"@{n}") for name in METRICS)]))
    candidates = _expand(model, DEFAULT_GRID if grid is None else grid)
    with ExitStack() as stack:
        if checkpoint is not None:
            stack.enter_context(locks.lock(files.locate(checkpoint)))
        holding = _holding_out(candidates, content, interactions, graph, split, "validation", n)
        holdout, progress = stack.enter_context(holding)
        items, graphs = holdout.part("validation"), cache(partial(_build_graph, holdout))
        done = _Scores(checkpoint, model, holdout, n)
        results = []
        for index, candidate in enumerate(candidates):
            settings = {name: candidate._plain_parameters()[name] for name in SWEPT}
            shown = {name: settings[name] for name in (DEFAULT_GRID if grid is None else grid)}
            name = json.dumps([float(value) for value in settings.values()])
            progress.say(f"{'skipping' if name in done else 'fitting'} {index + 1}/{len(candidates)}: {shown}")
            if name not in done:
                done.add(name, holdout.measure(_fit(candidate._with(verbose=0), holdout, graphs), items, n))
            results.append({"parameters": shown, "scores": done[name]})
        others = {name: holdout.measure(make(holdout), items, n) for name, make in _BASELINES.items()}
    results.sort(key=lambda result: -result["scores"][metric.replace("@n", f"@{n}")])
    users = len(holdout.user_counts)
    return {
        "best": results[0]["parameters"],
        "results": results,
        "baselines": others,
        "items": holdout.sizes,
        "users": users,
    }


_BASELINES = {"profile": baselines.profile, "popularity": baselines.popularity}


class _Scores(dict[str, Scores]):
    """The scores of a sweep's finished fits, which a checkpoint keeps."""

    def __init__(self, path: files.Location | None, model: LCEModel, holdout: Holdout, n: int) -> None:
        self._checkpoint = None
        if path is None:
            return
        ignored = (*SWEPT, *RUN_SETTINGS)
        fixed = {name: value for name, value in model._plain_parameters().items() if name not in ignored}
        if generator := describe_generator(model.random_state):
            fixed["random_state"] = generator
        job = {"method": "sweep of LCE", **fixed, "n": n, **holdout.identities}
        self._checkpoint = Checkpoint(files.locate(path), job, holdout.engine.scratch.url)
        if saved := self._checkpoint.load():
            self.update(json.loads(entry) for entry in saved[1]["scores"][:])

    def add(self, name: str, scores: Scores) -> None:
        self[name] = scores
        if self._checkpoint is not None:
            history = np.array([entry["ndcg"] for entry in self.values()])
            self._checkpoint.save(history, {"scores": np.array([json.dumps(entry) for entry in self.items()], object)})


@contextmanager
def _holding_out(
    models: Sequence[LCEModel],
    content: Any,
    interactions: Any,
    graph: Any,
    split: Mapping[str, Any] | None,
    part: str,
    n: int,
) -> Iterator[tuple[Holdout, Progress]]:
    """`models` are those that will be fitted. They differ only in the swept parameters."""
    model = max(models, key=lambda model: model.graph_weight)
    model._check_parameters()
    require_integer("n", n, 1, MAX_RECOMMENDATIONS)
    if interactions is None:
        raise InputError("Recommendations are scored against interactions. Pass them.")
    with exit_on_sigterm(), model._engine() as engine:
        inputs = open_inputs(engine, content, interactions, graph if model.graph_weight > 0 else None, model.dtype)
        labels, progress = label_items(split, inputs.views, part), Progress("LCE", model.verbose)
        progress.say(f"splitting {len(labels):,} items")
        largest = {name: max(getattr(model, name) for model in models) for name in ("n_components", "n_neighbors")}
        holdout = Holdout(engine, inputs, labels, model.preprocess, largest["n_components"])
        _require_room(model._with(**largest, preprocess=None), holdout, holdout.sizes[part], n)
        yield holdout, progress


def _require_room(model: LCEModel, holdout: Holdout, n_items: int, n: int) -> None:
    """Refuse now if any stage would be refused, and name a budget that is enough for all of them."""
    (*content, interactions), dtype = holdout.train, holdout.dtype
    n_users, row_bytes = interactions.shape[1], padded_width(model.n_components + 1, dtype) * dtype.itemsize
    vectors = row_bytes * sum(view.shape[1] for view in holdout.train)
    held = max(vectors + baselines.profile_bytes(holdout, MAX_VALUES), baselines.profile_bytes(holdout))
    ranker = Ranker(np.asarray, held, 0, dtype=np.float32 if model.scoring == "auto" else dtype)
    stages = [measuring_needs(ranker, n_items, n_users, n), baselines.profile_needs(holdout)]
    plans = [partial(make_plan, holdout.train, dtype, needs, holdout.engine.resources) for needs in stages]
    refusals = []
    for plan in [*plans, partial(model.plan, content, interactions, holdout.graph)]:
        try:
            plan()
        except Shortfall as refusal:
            refusals.append(refusal)
    if refusals:
        raise max(refusals, key=lambda refusal: refusal.needed)


def _expand(model: LCEModel, grid: Mapping[str, Sequence[Any]]) -> list[LCEModel]:
    for name, values in grid.items():
        require_choice("A key of grid", name, SWEPT)
        if np.ndim(values) != 1 or not len(values):
            raise InputError(f"The grid has {values!r} for {name}. Give a list of values.")
    if (n_fits := np.prod([len(values) for values in grid.values()], dtype=float)) > MAX_FITS:
        raise InputError(f"The grid has {n_fits:,.0f} combinations; the limit is {MAX_FITS:,}. Try fewer values.")
    combinations = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    candidates = [model._with(**settings, checkpoint=None) for settings in combinations]
    for candidate in candidates:
        candidate._check_parameters()
    return candidates


def _build_graph(holdout: Holdout, n_neighbors: int) -> Matrix:
    content = holdout.train[:-1]
    views = holdout.ready(content, neighbors.with_search(neighbors.SEARCH_ALONE, content, n_neighbors), repeated=True)
    return neighbors.build_graph(holdout.engine, views, n_neighbors)


def _fit(model: LCEModel, holdout: Holdout, build_graph: Callable[[int], Matrix]) -> Ranker:
    graph = build_graph(model.n_neighbors) if holdout.graph is None and model.graph_weight > 0 else holdout.graph
    fitted = model._with(preprocess=None).fit(holdout.train[:-1], holdout.train[-1], graph)
    scorer = fitted._scorer()
    return Ranker(partial(_score, scorer), scorer.nbytes, scorer.users.dense.size, dtype=scorer.users.dense.dtype)


def _score(scorer: Scorer, content: Sequence[Block]) -> np.ndarray:
    return all_scores(scorer.items(content), scorer.users)
