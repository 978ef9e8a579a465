"""How rows are split into tasks and blocks, and read from any source."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dmvf.kernels.blocks import slices


@dataclass(frozen=True)
class Layout:
    spans: tuple[slice, ...]  # each task's rows
    block_rows: int
    homes: tuple[str, ...] = ()  # on a cluster, the address of each task's worker

    def blocks(self, span: slice) -> list[slice]:
        return slices_of(span, self.block_rows)

    def task_of(self, row: int) -> int:
        return bisect.bisect(self.spans, row, key=lambda span: span.start) - 1

    def home_of(self, row: int) -> str:
        return self.homes[self.task_of(row)] if self.homes else ""


def slices_of(span: slice, step: int) -> list[slice]:
    return [slice(span.start + rows.start, span.start + rows.stop) for rows in slices(span.stop - span.start, step)]


def read_rows(source: Any, rows: slice) -> Any:
    """A source has a method `read`, is such a function, or can be sliced. None stands for a missing argument."""
    if source is None:
        return None
    read = getattr(source, "read", source)
    return read(rows) if callable(read) else source[rows]


def read_blocks(source: Any, layout: Layout, span: slice) -> Iterator[Any]:
    """A source with `read_blocks` makes all of a task's blocks itself."""
    if hasattr(source, "read_blocks"):
        return source.read_blocks(layout.blocks(span))
    return (read_rows(source, rows) for rows in layout.blocks(span))
