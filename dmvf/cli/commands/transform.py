"""`dmvf transform`."""

import argparse
from collections.abc import Iterator
from typing import Any

import dmvf
from dmvf.cli import options, using
from dmvf.cli.inputs import open_inputs
from dmvf.cli.parser import Commands, Result
from dmvf.errors import InputError


def register(commands: Commands) -> None:
    parser = commands.add("transform", "write embeddings (LCE) or distances to the clusters (DeepMVC)", _transform)
    using.add_samples(parser, "LCE's fitted items")
    using.add_model_and_table(parser)


def _transform(arguments: argparse.Namespace) -> Result:
    model = using.load_model(arguments, arguments.view)
    is_lce = isinstance(model, dmvf.LCE)
    if not arguments.view:
        if not is_lce:
            raise InputError("There are no samples to transform. Name their views with --view.")
        return using.write_result(arguments, _batches(model.embedding_, model.row_ids_, "component"))
    with open_inputs(arguments, arguments.view, model=model) as (views,):
        with options.cluster_of(arguments):
            values = model.transform(using.loaded_if_small(views, model.n_components if is_lce else model.n_clusters))
        prefix = "component" if is_lce else "cluster"
        return using.write_result(arguments, _batches(values, using.row_ids_of(views), prefix))


def _batches(values: Any, ids: Any, prefix: str) -> Iterator[dict[str, Any]]:
    import numpy as np

    step = max(4 * using.BATCH_VALUES // values.shape[1], 1)
    for start in range(0, len(values), step):
        batch = np.asarray(values[start : start + step])
        columns = {f"{prefix}_{index}": column for index, column in enumerate(batch.T)}
        yield {"id": using.ids_at(ids, start, len(batch)), **columns}
