"""`dmvf inspect`."""

import argparse
from collections.abc import Iterator
from typing import Any

import dmvf
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result


def register(commands: Commands) -> None:
    parser = commands.add("inspect", "describe a matrix, a model or a checkpoint", _inspect)
    parser.add_argument("path", help="a Zarr store: a path or URL")
    parser.add_argument("--verify", action="store_true", help="also read every chunk and check it")


def _inspect(arguments: argparse.Namespace) -> Result:
    found = dmvf.inspect(arguments.path, verify=arguments.verify)
    return Result(found, "\n".join(_lines(found, "")))


def _lines(found: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in found.items():
        if isinstance(value, dict) and "shape" in value:
            value = f"{' × '.join(map(str, value['shape']))}, {value['dtype']}"
        if isinstance(value, dict):
            yield f"{indent}{key}"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent + key:<27} {value}"
