"""The `dmvf` command. It uses the package's public names only, and imports them only to run a command."""

import argparse
import io
import json
import sys
import warnings
from collections.abc import Sequence

import dmvf
from dmvf import errors
from dmvf.cli.parser import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_INTERRUPTED, Result, build_parser
from dmvf.cli.process import shorten_fixed_costs


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        with dmvf.exit_on_sigterm(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"dmvf: warning: {message}", file=sys.stderr)
            if argv is None:
                shorten_fixed_costs()
            result = _run(arguments)
    except KeyboardInterrupt:
        return _fail("interrupted", EXIT_INTERRUPTED, arguments.json)
    except SystemExit as stop:
        return _fail("terminated", stop.code if isinstance(stop.code, int) else EXIT_FAILED, arguments.json)
    except (errors.DmvfError, OSError) as error:
        refused = isinstance(error, errors.InputError | errors.MissingPathError | errors.OutputExistsError)
        return _fail(f"error: {error}", EXIT_BAD_INPUT if refused else EXIT_FAILED, arguments.json)
    if isinstance(sys.stdout, io.TextIOWrapper) and argv is None:  # A pipe's encoding may lack the letters of an ID.
        sys.stdout.reconfigure(errors="backslashreplace")
    print(json.dumps(result.data) if arguments.json else result.text)
    return 0


def _run(arguments: argparse.Namespace) -> Result:
    import dask

    # One command may need little of a large remote model, so it does not copy all of it as a server would.
    with dask.config.set({"dmvf.copy-loaded-models": False}):
        return arguments.run(arguments)


def _fail(message: str, code: int, as_json: bool) -> int:
    print(f"dmvf: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message.removeprefix("error: "), "exit_code": code}))
    return code
