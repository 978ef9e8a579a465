"""`dmvf convert`."""

import argparse
from collections.abc import Iterator
from typing import Any

import dmvf
from dmvf import options
from dmvf.cli.arguments import add_options, add_output, add_reading, given, reading_options
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result


def register(commands: Commands) -> None:
    parser = commands.add("convert", "write tables, logs or arrays as Zarr, with their IDs", _convert)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="FILE",
        help="CSV, TSV, Parquet, a folder of parts, .npy, .npz, .mtx, .mat, HDF5, .h5ad or Zarr; "
        "several are aligned by ID and stored as one group",
    )
    add_output(parser, "the store to write: a path or URL")
    parser.add_argument("--like", metavar="MODEL", help="read new items with this model's vocabulary and columns")
    parser.add_argument("--dtype", choices=options.DTYPE.choices, help="the type to store (default: the file's)")
    add_options(parser, options.RESOURCES)
    add_reading(parser)


def _convert(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.convert(
        arguments.inputs,
        arguments.output,
        like=arguments.like,
        dtype=arguments.dtype,
        reading=reading_options(arguments),
        overwrite=arguments.overwrite,
        computing=dmvf.workflows.Computing(**given(arguments, options.RESOURCES)),
    )
    lines = [line for view in found["views"] for line in _describe(view)]
    return Result(found, "\n".join(["Saved {output} in {seconds:.1f} s.".format(**found), *lines]))


def _describe(view: dict[str, Any]) -> Iterator[str]:
    yield "  {kind} {dtype}, {shape[0]:,} × {shape[1]:,}, {stored_values:,} values".format(**view)
    for axis, length in zip(("row", "column"), view["shape"], strict=True):
        ids = view[f"first_{axis}_ids"]
        shown = "none" if ids is None else ", ".join(map(repr, ids))
        yield f"    {axis} IDs: {shown}{', …' if ids and length > len(ids) else ''}"
