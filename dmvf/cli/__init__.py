"""The `dmvf` command: arguments, printing and exit codes. `dmvf.workflows` does the work, and is imported only then."""

import json
import sys
import warnings
from collections.abc import Callable, Sequence

import dmvf
from dmvf import errors
from dmvf.cli.parser import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_INTERRUPTED, build_parser
from dmvf.cli.process import take_over_process


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command from within any program, whose process it leaves as it was. Returns the exit code."""
    return _run(argv, prepare=lambda: None)


def console_script() -> int:
    """Run the command that this process was started for, and tune the process for it."""
    return _run(None, prepare=take_over_process)


def _run(argv: Sequence[str] | None, prepare: Callable[[], None]) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        with dmvf.exit_on_sigterm(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"dmvf: warning: {message}", file=sys.stderr)
            prepare()
            result = arguments.run(arguments)
    except KeyboardInterrupt:
        return _fail("interrupted", EXIT_INTERRUPTED, arguments.json)
    except SystemExit as stop:
        return _fail("terminated", stop.code if isinstance(stop.code, int) else EXIT_FAILED, arguments.json)
    except (errors.DmvfError, OSError) as error:
        refused = isinstance(error, errors.InputError | errors.MissingPathError | errors.OutputExistsError)
        return _fail(f"error: {error}", EXIT_BAD_INPUT if refused else EXIT_FAILED, arguments.json)
    print(json.dumps(result.data) if arguments.json else result.text)
    return 0


def _fail(message: str, code: int, as_json: bool) -> int:
    print(f"dmvf: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message.removeprefix("error: "), "exit_code": code}))
    return code
