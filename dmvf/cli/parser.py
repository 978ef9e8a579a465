"""The argument parser. Each module in `commands/` adds its commands through `register(commands)`."""

import argparse
import importlib
import pkgutil
from collections.abc import Callable

import dmvf
from dmvf.cli.printing import Result

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130
_EXIT_CODES = (
    "Exit codes: 0 done; 1 failed (damaged store, full disk, lost cluster); 2 bad arguments or input; "
    "130 Ctrl-C; 143 SIGTERM. After 1, 130 or 143, the same fit resumes from its checkpoint."
)
# Commands that take the method as their second word.
_GROUPS = {
    "fit": "fit a model and save it",
    "plan": "show a fit's memory, disk, passes and block sizes, without running it",
    "evaluate": "score a method against held-out or known answers",
    "sweep": "try several settings and suggest the best",
}


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._levels = {"": parser.add_subparsers(metavar="COMMAND", required=True)}

    def add(self, name: str, summary: str, run: Callable[[argparse.Namespace], Result]) -> argparse.ArgumentParser:
        """Add a command such as "inspect" or "fit lce", and return its parser."""
        group, _, word = name.rpartition(" ")
        if group not in self._levels:
            parent = self._levels[""].add_parser(group, help=_GROUPS[group], description=_GROUPS[group])
            self._levels[group] = parent.add_subparsers(metavar="METHOD", required=True)
        # Without abbreviations, a new option cannot change the meaning of a batch script.
        parser = self._levels[group].add_parser(
            word, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        parser.set_defaults(run=run)
        return parser


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dmvf", description=dmvf.__doc__, epilog=_EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"dmvf {dmvf.__version__}")
    commands, package = Commands(parser), importlib.import_module("dmvf.cli.commands")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name).register(commands)
    return parser
