"""`dmvf convert`."""

import argparse
import time
from typing import Any

import dmvf
from dmvf.cli import options
from dmvf.cli.inputs import add_reading, reading_options
from dmvf.cli.parser import Commands, Result


def register(commands: Commands) -> None:
    parser = commands.add("convert", "write tables, logs or arrays as Zarr, with their IDs", _convert)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="FILE",
        help="CSV, TSV, Parquet, a folder of parts, .npy, .npz, .mtx, .mat, HDF5, .h5ad or Zarr; "
        "several are aligned by ID and stored as one group",
    )
    options.add_output(parser, "the store to write: a path or URL")
    parser.add_argument("--like", metavar="MODEL", help="read new items with this model's vocabulary and columns")
    parser.add_argument("--dtype", choices=["float32", "float64"], help="the type to store (default: the file's)")
    options.add_options(parser, options.RESOURCES)
    add_reading(parser)


def _convert(arguments: argparse.Namespace) -> Result:
    began = time.monotonic()
    converted = dmvf.convert(
        arguments.inputs,
        arguments.output,
        like=dmvf.load(arguments.like) if arguments.like else None,
        dtype=arguments.dtype,
        overwrite=arguments.overwrite,
        **reading_options(arguments),
    )
    views = [_describe(matrix) for matrix in (converted if isinstance(converted, list) else [converted])]
    seconds = time.monotonic() - began
    lines = [f"Saved {arguments.output} in {seconds:.1f} s."]
    for view in views:
        lines.append("  {kind} {dtype}, {shape[0]:,} × {shape[1]:,}, {stored_values:,} values".format(**view))
        for axis in ("row", "column"):
            ids = view[f"first_{axis}_ids"]
            shown = "none" if ids is None else ", ".join(map(repr, ids))
            lines.append(
                f"    {axis} IDs: {shown}{', …' if ids and view['shape'][axis == 'column'] > len(ids) else ''}"
            )
    return Result({"output": arguments.output, "views": views, "seconds": seconds}, "\n".join(lines))


def _describe(matrix: Any) -> dict[str, Any]:
    """Show the first IDs, by which users see at a glance that a file was read as they meant."""
    return {
        "kind": "sparse" if matrix.is_sparse else "dense",
        "dtype": matrix.dtype.name,
        "shape": list(matrix.shape),
        "stored_values": matrix.n_values,
        "first_row_ids": None if matrix.row_ids is None else matrix.row_ids[:5].tolist(),
        "first_column_ids": None if matrix.column_ids is None else matrix.column_ids[:5].tolist(),
    }
