"""One HTML file that loads nothing and runs nothing."""

import base64
import io
import warnings
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from dmvf import __version__
from dmvf.base.parameters import RUN_SETTINGS
from dmvf.errors import InputError
from dmvf.report import facts, plots
from dmvf.storage import files, locks, ownership
from dmvf.storage.publishing import require_free_file

_GROUPS_SHOWN, _FEATURES_SHOWN = 48, 8


def check_report_path(path: files.Location, *, overwrite: bool = False) -> None:
    """Refuse now what `write_report` would refuse."""
    url = files.locate(path)
    if not url.lower().endswith((".html", ".htm")):
        raise InputError(f"{url} is to be a web page. End it with .html.")
    require_free_file(url, overwrite, ownership.is_own_report)


def write_report(
    model: Any,
    path: files.Location,
    *,
    views: Any = None,
    scores: Any = None,
    title: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write a fitted model's report as one self-contained page, which appears whole or not at all.

    Parameters
    ----------
    model : LCE or DeepMVC
    path : path or URL, ending in .html
    views : optional
        A DeepMVC's samples, some of which are mapped. Without them, the map shows the centres.
    scores : optional
        An evaluation, or a dict of each method's scores by measure, with the model's first.
    title : str, optional
    overwrite : bool
        Replace a report that dmvf wrote, and no other file.
    """
    url = files.locate(path)
    with locks.lock(url):
        check_report_path(url, overwrite=overwrite)
        files.write(url, _render(model, views, scores, title).encode(), durable=True)


def _render(model: Any, views: Any, scores: Any, title: str | None) -> str:
    groups = facts.top_groups(model, _FEATURES_SHOWN, _GROUPS_SHOWN)
    is_clustering, table = facts.is_clustering(model), None if scores is None else facts.score_table(scores)
    if views is not None and not is_clustering:
        raise InputError("Only a DeepMVC's report has a map. Leave out the views.")
    figures = {"convergence": plots.plot_convergence(model)}
    if is_clustering:
        figures["weights"], figures["sizes"] = plots.plot_view_weights(model), plots.plot_cluster_sizes(model)
        figures["map"] = plots.plot_map(model, views)
        summary = {
            "samples": len(model.labels_),
            "clusters": len(model.cluster_sizes_),
            "views": len(model.view_widths_),
        }
    else:
        summary = dict(zip(("items", "components"), model.embedding_.shape, strict=True))
        summary |= {} if model.user_components_ is None else {"users": model.user_components_.shape[1]}
    if table:
        figures["scores"] = plots.plot_scores(table)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dmvf.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html").render(
        title=title or f"{'DeepMVC' if is_clustering else 'LCE'} report",
        version=__version__,
        is_clustering=is_clustering,
        summary={**summary, "features": model.n_features_in_, "iterations": model.n_iter_},
        converged=model.converged_,
        objective=model.objective_history_[-1],
        images={name: _as_image(figure) for name, figure in figures.items()},
        has_samples=views is not None,
        scores=table,
        best=facts.best_scores(table or {}),
        groups=groups,
        parameters={n: str(v)[:80] for n, v in model.get_params(deep=False).items() if n not in RUN_SETTINGS},
    )


def _as_image(figure: Figure) -> str:
    """In an image, nothing is markup of the page. Text stays text, so the browser finds a font for any script."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dmvf"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
