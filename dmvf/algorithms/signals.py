"""Make SIGTERM an exception, as Ctrl-C is, so that checkpoints are written and clusters shut down."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Within the block, SIGTERM raises `SystemExit(143)`, unless the program handles it in its own way."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def stop(number: int, _: object) -> None:
        # Batch systems signal more than once, and the second must not cut the checkpoint short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
