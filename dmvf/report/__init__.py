"""A fitted model as one HTML page, and the page's plots for use from Python."""

from dmvf.report.page import check_report_path, write_report
from dmvf.report.plots import (
    plot_cluster_sizes,
    plot_convergence,
    plot_map,
    plot_scores,
    plot_top_features,
    plot_view_weights,
)

__all__ = [
    "check_report_path",
    "plot_cluster_sizes",
    "plot_convergence",
    "plot_map",
    "plot_scores",
    "plot_top_features",
    "plot_view_weights",
    "write_report",
]
