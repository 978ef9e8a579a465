"""Make SIGTERM an exception, as Ctrl-C is, so that checkpoints are written and clusters shut down."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}
_received: list[int] = []


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Within the block, SIGTERM raises `SystemExit(143)`, unless the program handles it in its own way."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number, default in _DEFAULTS.items() if is_main and signal.getsignal(number) == default]
    for number in taken:
        signal.signal(number, _stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, _DEFAULTS[number])
        if taken:
            _received.clear()


def raise_if_stopped() -> None:
    """Raise a signal's exception again. Python discards the first if the signal lands in a finalizer."""
    if _received and threading.current_thread() is threading.main_thread():
        number = _received.pop()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _stop(number: int, _: object) -> None:
    # Batch systems signal more than once, and the second must not cut the checkpoint short.
    if number == signal.SIGINT or not _received:
        _received[:] = [number, number]
        raise_if_stopped()
