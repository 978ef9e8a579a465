"""The report's plots. Each returns a Matplotlib figure, and draws into `ax` if one is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dmvf.errors import InputError
from dmvf.report import facts

_BLUE, _ORANGE = "#2b6cb0", "#c05621"
_LABELLED_CLUSTERS = 30
_LONGEST_NAME = 36


def plot_convergence(model: Any, ax: Any = None) -> Figure:
    """Plot the objective after each iteration."""
    ax, history = _axes(ax), model.objective_history_
    ax.plot(np.arange(1, len(history) + 1), history, color=_BLUE, marker="o" if len(history) <= 40 else None, ms=3)
    ax.set(xlabel="Iteration", ylabel="Objective")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    # Rounding errors should look flat.
    ax.update_datalim([(1, history[-1] * (1 - 1e-5)), (1, history[-1] * (1 + 1e-5))])
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax.figure


def plot_view_weights(model: Any, ax: Any = None) -> Figure:
    """Plot each view's share of a DeepMVC's weights."""
    _require_clustering(model)
    ax = _axes(ax)
    _bars(ax, facts.view_names(model), model.view_weights_ / model.view_weights_.sum())
    ax.set_xlabel("Share of the weights")
    return ax.figure


def plot_cluster_sizes(model: Any, ax: Any = None) -> Figure:
    """Plot the number of samples in each of a DeepMVC's clusters."""
    _require_clustering(model)
    ax, sizes = _axes(ax), model.cluster_sizes_
    if len(sizes) <= _LABELLED_CLUSTERS:
        ax.bar(np.arange(len(sizes)), sizes, color=_colours(np.arange(len(sizes))))
    else:
        ax.stairs(sizes, np.arange(len(sizes) + 1) - 0.5, fill=True, color=_BLUE)
    ax.set(xlabel="Cluster", ylabel="Samples")
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    return ax.figure


def plot_map(model: Any, views: Any = None, ax: Any = None) -> Figure:
    """Map a DeepMVC's clusters in a plane: up to 1,500 samples of `views` or, without them, the centres."""
    _require_clustering(model)
    ax = _axes(ax)
    if views is None:
        points, clusters = facts.centre_map(model), np.arange(len(model.cluster_sizes_))
        areas = 20 + 6000 / max(len(clusters), 10) * model.cluster_sizes_ / model.cluster_sizes_.max()
    else:
        points, clusters = facts.sample_map(model, views)
        areas = 9
    ax.scatter(*points.T, s=areas, c=_colours(clusters), alpha=0.75, linewidths=0, clip_on=False)
    for cluster in np.unique(clusters) if len(model.cluster_sizes_) <= _LABELLED_CLUSTERS else ():
        middle = np.median(points[clusters == cluster], axis=0)
        ax.text(*middle, str(cluster), ha="center", va="center", weight="bold", in_layout=False)
    ax.margins(0.1)
    ax.set_aspect("equal", "datalim")
    ax.set_axis_off()
    return ax.figure


def plot_top_features(model: Any, n: int = 8, n_groups: int = 12) -> Figure:
    """Plot the top `n` features of the largest clusters, or of the strongest components."""
    groups = facts.top_groups(model, n, n_groups)
    n_columns = min(len(groups), 3)
    n_rows = -(-len(groups) // n_columns)
    figure = Figure((4 * n_columns, n_rows * (0.7 + 0.22 * n)), layout="constrained")
    for place, group in enumerate(groups):
        ax = _axes(figure.add_subplot(n_rows, n_columns, place + 1))
        _bars(ax, [name for name, _ in group.features], [score for _, score in group.features])
        ax.set_title(group.title, size="medium", loc="left")
    return figure


def plot_scores(scores: Any, ax: Any = None) -> Figure:
    """Plot an evaluation: each measure of each method, the model first."""
    ax, table = _axes(ax), facts.score_table(scores)
    measures = list(facts.best_scores(table))
    width, greys = 0.8 / len(table), colormaps["Greys"](np.linspace(0.7, 0.3, len(table)))
    bars = [
        ax.bar(
            np.arange(len(measures)) + (place + 0.5) * width - 0.4,
            [row.get(name, np.nan) for name in measures],
            width,
            color=greys[place - 1] if place else _BLUE,
        )
        for place, row in enumerate(table.values())
    ]
    ax.set_xticks(range(len(measures)), list(map(_label, measures)), parse_math=False)
    names = list(map(_label, table))
    legend = ax.legend(bars, names, frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1), columnspacing=1)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax.figure


def _axes(ax: Any) -> Any:
    # A figure of our own needs neither pyplot nor a screen.
    ax = ax or Figure((5.4, 3.4), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _bars(ax: Any, names: Sequence[str], values: Any) -> None:
    ax.barh(range(len(names)), values, color=[_BLUE if value >= 0 else _ORANGE for value in values], height=0.7)
    ax.set_yticks(range(len(names)), list(map(_label, names)), parse_math=False)  # Users' dollar signs are no formulas.
    ax.invert_yaxis()


def _label(name: str) -> str:
    """SVG cannot hold control characters."""
    shown = "".join(character if character.isprintable() else " " for character in name[: _LONGEST_NAME + 1])
    return shown if len(shown) <= _LONGEST_NAME else shown[: _LONGEST_NAME - 1] + "…"


def _colours(clusters: np.ndarray) -> np.ndarray:
    """Use the ten strong colours, then their ten pale ones."""
    return colormaps["tab20"](2 * (clusters % 10) + clusters // 10 % 2)


def _require_clustering(model: Any) -> None:
    if not facts.is_clustering(model):
        raise InputError("This plot shows clusters. Pass a fitted DeepMVC.")
