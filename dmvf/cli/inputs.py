"""From the paths on a command line to matrices."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dmvf.cli import options
from dmvf.cli.paths import beside_output


def _columns(help: str) -> dict[str, Any]:
    return {"action": "append", "metavar": "COLUMN", "help": f"{help}; may repeat"}


# The keyword arguments of `dmvf.convert` that say how to read files, and their arguments for argparse.
READING: dict[str, dict[str, Any]] = {
    "row_id": _columns("the column that names the samples (default: one named like an ID)"),
    "column_id": _columns("the column that names users or features, which makes a table a log"),
    "value": _columns("the column of a log's values"),
    "min_value": {"type": float, "metavar": "X", "help": "leave out a log's rows with a smaller value"},
    "count": {"action": "store_true", "default": None, "help": "count each row of a log as 1"},
    "text": _columns("a column of text, whose words become features"),
    "categories": _columns("a column of categories, each of which becomes a feature"),
    "category_separator": {"metavar": "MARK", "help": "what stands between categories in one cell (default: |)"},
    "numbers": _columns("a column of numbers that is a feature, though it looks like IDs or totals"),
    "dates": {"action": "store_true", "default": None, "help": "read ISO dates and times as seconds since 1970"},
    "ignore": _columns("a column to leave out"),
    "delimiter": {"metavar": "MARK", "help": "what stands between cells: tab, or characters (default: found)"},
    "decimal": {"metavar": "MARK", "help": "the decimal mark, a point or a comma (default: found)"},
    "thousands": {"metavar": "MARK", "help": "the mark between thousands (default: none)"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether a header names the columns, if unclear"},
    "skip_rows": {"type": int, "metavar": "N", "help": "the lines above the table (default: found)"},
    "quotes": {"action": argparse.BooleanOptionalAction, "help": "whether quotes enclose cells, if unclear"},
    "encoding": {"metavar": "NAME", "help": "the encoding of text files (default: UTF-8, UTF-16 or Windows-1252)"},
    "sheet": {"metavar": "NAME", "help": "the sheet of a workbook that has several"},
    "totals": {"choices": ["drop", "keep"], "help": "what becomes of a row or column of totals (default: an error)"},
    "empty_rows": {"choices": ["drop", "keep"], "help": "whether empty rows without IDs are samples, if unclear"},
    "samples": {"choices": ["rows", "columns"], "help": "where the samples are (default: rows, or found in .mat)"},
    "views": {"action": "append", "metavar": "NAME", "help": "a variable or dataset to read, if unclear; may repeat"},
    "labels": {"metavar": "NAME", "help": "the variable or column that holds known labels, or none"},
    "count_from": {"type": int, "metavar": "N", "help": "give rows without IDs their numbers as IDs, starting at N"},
    "unmatched": {
        "choices": ["error", "drop", "keep"],
        "help": "what becomes of samples that only some files have (default: error)",
    },
    "undirected": {"action": "store_true", "default": None, "help": "add the reverse of each edge of --graph"},
}
# These names would be mistaken for --view, and for the commands' own --labels.
_FLAGS = {"views": "variables", "labels": "label-name"}


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how to read users' files. A column's name applies to each table that has it."""
    group = parser.add_argument_group("reading files", "A column's name applies to each table that has that column.")
    for name, settings in READING.items():
        if name != "undirected" or "--graph" in parser.format_usage():
            group.add_argument(f"--{_FLAGS.get(name, name.replace('_', '-'))}", dest=f"reading_{name}", **settings)


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return what `add_reading` and the options for resources stand for, as `dmvf.convert` takes them."""
    given = {name: value for name in READING if (value := getattr(arguments, f"reading_{name}", None)) is not None}
    if given.get("labels") == "none":
        given["labels"] = False
    return {**given, **options.given(arguments, options.RESOURCES)}


@contextmanager
def open_inputs(arguments: argparse.Namespace, *groups: Sequence[Any], model: Any = None) -> Iterator[list[list[Any]]]:
    """Yield the views in each group of paths, all about the same samples. A file may hold several views.

    `model` is the fitted model that the first group is new data for, if any. A last group that is the
    command's `--graph` has the samples on both axes. What had to be converted lasts until the block ends.
    """
    from dmvf.readers import open_files

    settings = {"work_dir": beside_output(arguments), **reading_options(arguments)}
    if len(groups) > 1 and list(groups[-1]) == [getattr(arguments, "graph", None)]:
        groups, settings["graph"] = groups[:-1], arguments.graph
    if labels := getattr(arguments, "labels", None):
        settings["label_file"] = labels
    with open_files(*groups, like=model, **settings) as opened:
        yield opened
