"""What the commands share that write a table of a saved model's results."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dmvf
from dmvf.cli import options
from dmvf.cli.inputs import add_reading
from dmvf.cli.parser import Result
from dmvf.cli.paths import beside_output
from dmvf.errors import DamagedStoreError, InputError, MissingPathError

_SMALL_BYTES = 16 << 20


def add_model_and_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a saved model: a path or URL")
    options.add_output(parser, "the table to write: .parquet or .csv")
    add_reading(parser)
    options.add_computing(parser)


def add_samples(parser: argparse.ArgumentParser, default: str) -> None:
    """Add the samples to apply the model to, under either method's name for them."""
    about = f"the samples' views, as in the fit; may repeat (default: {default})"
    parser.add_argument("--view", "--content", action="append", default=[], metavar="PATH", help=about)


def computing_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"work_dir": beside_output(arguments), **options.given(arguments, options.RESOURCES)}


def load_model(arguments: argparse.Namespace) -> Any:
    """Check that the table can be written, and load the model."""
    dmvf.check_table_path(arguments.output, overwrite=arguments.overwrite)
    return load_with_resources(arguments)


def load_with_resources(arguments: argparse.Namespace) -> Any:
    """Load the model with this command's resources in place of the fit's."""
    from dmvf.base.footprint import require_room_to_load

    settings = {"max_memory": None, "n_jobs": None, **computing_settings(arguments)}
    with suppress(DamagedStoreError, MissingPathError):  # `load` waits for a writer, or tells what is wrong.
        require_room_to_load(arguments.model, settings["max_memory"])
    return dmvf.load(arguments.model).set_params(**settings)


def require_lce(model: Any, path: str) -> None:
    if not isinstance(model, dmvf.LCE):
        raise InputError(f"{path} is a {type(model).__name__} model, and this command needs LCE. Try `dmvf predict`.")


def loaded_if_small(views: Sequence[Any], result_width: int) -> list[Any]:
    """Results for stores are Dask arrays, and importing those would take longer than a small job does."""
    if sum(view.nbytes for view in views) + 16 * len(views[0]) * result_width > _SMALL_BYTES:
        return list(views)
    return [view.loaded().with_ids(view.row_ids, view.column_ids) for view in views]


def row_ids_of(views: Sequence[Any]) -> Any:
    return next((view.row_ids for view in views if view.row_ids is not None), None)


def fitted_ids(model: Any) -> Any:
    """Return `row_ids_` as they are stored, which can be read by bytes and without Python objects."""
    return model._per_sample.get("row_ids_")


def write_samples(arguments: argparse.Namespace, ids: Any, results: Mapping[str, Any]) -> Result:
    from dmvf.storage.batches import sample_batches

    return write_result(arguments, sample_batches(ids, results))


def write_result(arguments: argparse.Namespace, batches: Iterable[Mapping[str, Any]]) -> Result:
    import dask.threaded

    from dmvf.engine.allocator import release_freed_memory

    release_freed_memory()
    # Left to choose, Dask would import `distributed` to look for a cluster.
    with dask.config.set(scheduler=dask.threaded.get):
        n_rows = dmvf.write_table(batches, arguments.output, overwrite=arguments.overwrite)
    return Result({"output": arguments.output, "n_rows": n_rows}, f"Saved {arguments.output}: {n_rows:,} rows.")
