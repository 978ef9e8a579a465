"""Factorize multi-view data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `dmvf --help` and a cluster's workers load only what they need.
_HOMES = {
    "LCE": "lce.estimator",
    "DeepMVC": "deepmvc.estimator",
    "check_table_path": "storage.tables",
    "connect": "cluster",
    "convert": "readers",
    "exit_on_sigterm": "engine.signals",
    "inspect": "storage.inspection",
    "load": "models",
    "neighbor_graph": "search.neighbors",
    "open_files": "readers",
    "open_matrix": "storage.opening",
    "read_views": "readers",
    "remove_checkpoint": "storage.checkpoints",
    "reserve_output": "storage.publishing",
    "write_matrix": "storage.writing",
    "write_table": "storage.tables",
}
_MODULES = ("datasets", "errors", "metrics", "model_selection", "report", "workflows")

if TYPE_CHECKING:
    from dmvf import datasets as datasets
    from dmvf import errors as errors
    from dmvf import metrics as metrics
    from dmvf import model_selection as model_selection
    from dmvf import report as report
    from dmvf import workflows as workflows
    from dmvf.cluster import connect as connect
    from dmvf.deepmvc.estimator import DeepMVC as DeepMVC
    from dmvf.engine.signals import exit_on_sigterm as exit_on_sigterm
    from dmvf.lce.estimator import LCE as LCE
    from dmvf.models import load as load
    from dmvf.readers import convert as convert
    from dmvf.readers import open_files as open_files
    from dmvf.readers import read_views as read_views
    from dmvf.search.neighbors import neighbor_graph as neighbor_graph
    from dmvf.storage.checkpoints import remove_checkpoint as remove_checkpoint
    from dmvf.storage.inspection import inspect as inspect
    from dmvf.storage.opening import open_matrix as open_matrix
    from dmvf.storage.publishing import reserve_output as reserve_output
    from dmvf.storage.tables import check_table_path as check_table_path
    from dmvf.storage.tables import write_table as write_table
    from dmvf.storage.writing import write_matrix as write_matrix

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"dmvf.{name}")
    if name in _HOMES:
        return getattr(import_module(f"dmvf.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'dmvf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
