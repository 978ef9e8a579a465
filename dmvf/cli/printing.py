"""What a command prints."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Result:
    """`data` is printed with --json, and `text` otherwise."""

    data: dict[str, Any]
    text: str


def saved_table(found: dict[str, Any]) -> Result:
    return Result(found, "Saved {output}: {n_rows:,} rows.".format(**found))


def format_scores(rows: Mapping[str, Mapping[str, float]]) -> str:
    width = max(map(len, rows))
    header = " " * width + "".join(f"{name:>12}" for name in next(iter(rows.values())))
    lines = (name.ljust(width) + "".join(f"{value:12.4f}" for value in row.values()) for name, row in rows.items())
    return "\n".join([header, *lines])
