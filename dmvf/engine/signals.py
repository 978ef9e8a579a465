"""Make SIGTERM an exception, as Ctrl-C is, so that checkpoints are written and clusters shut down."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}


class _Received:
    number = 0
    # Whether its exception may have been discarded.
    is_pending = False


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
            _Received.number, _Received.is_pending = 0, False


def raise_if_stopped() -> None:
    """Raise a signal's exception again. Python discards the first if the signal lands in a finalizer."""
    if _Received.is_pending and threading.current_thread() is threading.main_thread():
        _Received.is_pending = False
        raise _exception()


def acknowledge_stop() -> None:
    """Note that the exception has arrived, so that the passes which save a checkpoint can run."""
    if threading.current_thread() is threading.main_thread():
        _Received.is_pending = False


def _stop(number: int, _: object) -> None:
    # Batch systems signal more than once, and the second must not cut the checkpoint short.
    if number == signal.SIGINT or not _Received.number:
        _Received.number, _Received.is_pending = number, True
        raise _exception()


def _exception() -> BaseException:
    return KeyboardInterrupt() if _Received.number == signal.SIGINT else SystemExit(128 + _Received.number)
