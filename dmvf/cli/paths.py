"""Where a command may write. Every command is checked here before it runs."""

import argparse
import os
from collections.abc import Iterator, Sequence

# The options that name what is written, and the placeholders of text that names nothing to read. Other text counts
# as an input's path, so that a new option cannot be forgotten.
_WRITTEN, _NO_PATHS = ("output", "checkpoint", "work_dir"), ("ADDRESS", "FOLDER", "ID", "TEXT")


def named_outputs(arguments: argparse.Namespace) -> list[str]:
    return [path for name in ("output", "checkpoint") if (path := getattr(arguments, name, None))]


def named_inputs(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> Iterator[str]:
    for option in parser._actions:
        is_free_text = option.type in (None, str) and not option.choices and option.metavar not in _NO_PATHS
        if is_free_text and option.dest not in _WRITTEN and not option.dest.startswith("reading_"):
            value = getattr(arguments, option.dest, None)
            yield from (
                text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str) and text
            )


def require_safe(outputs: Sequence[str], inputs: Sequence[str], work_dir: str | None) -> None:
    """Refuse outputs that overlap an input or each other, and scratch data inside any of them."""
    from dmvf.storage.overlap import require_apart, require_outside

    for place, output in enumerate(outputs):
        require_apart(output, [*outputs[:place], *inputs])
    if work_dir:
        require_outside(work_dir, [*outputs, *inputs])


def beside_output(arguments: argparse.Namespace) -> str | None:
    """The system's temporary folder is often small, in memory, or private to a node. The output's is not."""
    from dmvf.storage import files

    if not getattr(arguments, "output", None):
        return None
    output = files.locate(arguments.output)
    # Without a cluster to share it with, scratch data is quicker on this machine than beside a remote output.
    is_usable = files.is_local(output) or arguments.cluster or arguments.scheduler
    return os.path.dirname(output) if is_usable else None
