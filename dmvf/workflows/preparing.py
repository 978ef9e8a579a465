"""Write the stores that a fit reads: users' files as Zarr, and neighbour graphs."""

import time
from collections.abc import Sequence
from typing import Any

import dmvf
from dmvf.storage.ids import row_ids_of
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing, require_safe
from dmvf.workflows.saved import load_model
from dmvf.workflows.values import NO_KEYWORDS, Json, Keywords


def convert(
    sources: Sequence[str | Keywords],
    output: str,
    *,
    like: str | None = None,
    dtype: str | None = None,
    reading: Keywords = NO_KEYWORDS,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Write files as Zarr, as `dmvf.convert` does. `like` is the path of a model. No cluster is used.

    Returns `output`, `seconds`, and a description of each of the `views`.
    """
    began = time.monotonic()
    paths = [source if isinstance(source, str) else source["path"] for source in sources]
    require_safe([output], [*paths, like], computing)
    model = load_model(like) if like else None
    converted = dmvf.convert(
        sources, output, like=model, dtype=dtype, overwrite=overwrite, **reading, **computing.resources
    )
    views = [_describe(matrix) for matrix in (converted if isinstance(converted, list) else [converted])]
    return {"output": output, "views": views, "seconds": time.monotonic() - began}


def build_graph(
    content: Sequence[str],
    output: str,
    *,
    parameters: Keywords = NO_KEYWORDS,
    reading: Keywords = NO_KEYWORDS,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Write the graph that `dmvf.neighbor_graph` builds with these `parameters`, with the items' IDs.

    Returns `output`, `n_items` and `n_edges`.
    """
    require_safe([output], content, computing)
    computing = computing.beside(output)
    with (
        dmvf.reserve_output(output, overwrite=overwrite),
        dmvf.open_files(content, **reading, **computing.resources) as (views,),
    ):
        with computing.connect():
            graph = dmvf.neighbor_graph(views, **parameters, **computing.resources)
        ids = row_ids_of(views)
        written = dmvf.write_matrix(graph, output, row_ids=ids, column_ids=ids, overwrite=overwrite)
    return {"output": output, "n_items": len(written), "n_edges": written.n_values // 2}


def _describe(matrix: Any) -> Json:
    """Show the first IDs, by which users see at a glance that a file was read as they meant."""
    return {
        "kind": "sparse" if matrix.is_sparse else "dense",
        "dtype": matrix.dtype.name,
        "shape": list(matrix.shape),
        "stored_values": matrix.n_values,
        "first_row_ids": None if matrix.row_ids is None else matrix.row_ids[:5].tolist(),
        "first_column_ids": None if matrix.column_ids is None else matrix.column_ids[:5].tolist(),
    }
