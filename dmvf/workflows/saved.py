"""Load a saved model for one use, and write its results as a table."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import dask.config
import dask.threaded

import dmvf
from dmvf.base.footprint import require_room_to_load
from dmvf.engine.allocator import release_freed_memory
from dmvf.errors import DamagedStoreError, MissingPathError
from dmvf.models import load_as
from dmvf.workflows.computing import Computing
from dmvf.workflows.methods import model_class
from dmvf.workflows.values import Json


def load_model(path: str) -> Any:
    # One use may need little of a large remote model, so it does not copy all of it as a server would.
    with dask.config.set({"dmvf.copy-loaded-models": False}):
        return load_as(path, model_class)


def load_for_computing(path: str, computing: Computing) -> Any:
    """Load a model within the budget, with these resources in place of the fit's."""
    with suppress(DamagedStoreError, MissingPathError):  # `load` waits for a writer, or tells what is wrong.
        require_room_to_load(path, computing.max_memory)
    model = load_model(path)
    vars(model).update(computing.resources)
    return model


def fitted_ids(model: Any) -> Any:
    """Return the fitted samples' IDs as stored. `row_ids_` makes Python objects, which no budget allows for."""
    return model._per_sample.get("row_ids_")


def write_results(batches: Iterable[Mapping[str, Any]], output: str, overwrite: bool) -> Json:
    release_freed_memory()
    # Left to choose, Dask would import `distributed` to look for a cluster.
    with dask.config.set(scheduler=dask.threaded.get):
        return {"output": output, "n_rows": dmvf.write_table(batches, output, overwrite=overwrite)}
