"""A Python process on a test host, which calls the tests' functions as a user's program would."""

import faulthandler
import io
import sys
import threading
import time
import traceback
from contextlib import redirect_stderr
from multiprocessing.connection import Client, Listener

import cloudpickle

# Seconds. A first run compiles the kernels.
TIMEOUT = 300


class Driver:
    def __init__(self, host):
        self.host, self._process = host, None

    def call(self, function, *arguments, on_progress=lambda line: None):
        """Return `function(*arguments)`. It waits at each line of standard error, until `on_progress` returns."""
        if self._process is None:
            self._start()
        try:
            self._line.send_bytes(cloudpickle.dumps((function, arguments)))
            deadline = time.monotonic() + TIMEOUT
            while self._line.poll(max(deadline + 5 - time.monotonic(), 0)):
                kind, value = self._line.recv()
                if kind != "progress":
                    break
                print(value)
                on_progress(value)
                self._line.send(None)
            else:
                raise TimeoutError(f"{function} did not end")
        except BaseException:
            self.stop()
            raise
        if kind == "error":
            raise RuntimeError(f"On the driver:\n{value}")
        return value

    def stop(self):
        if self._process is not None:
            self.host.stop(self._process)
            self._line.close()
            self._process = None

    def _start(self):
        socket = self.host.folder / f"driver-{len(self.host.processes)}.socket"
        self._process = self.host.start(sys.executable, "-m", __name__, socket, ready=socket.exists)
        self._line = Client(str(socket))


class _Progress(io.TextIOBase):
    def __init__(self, line):
        self._line, self._lock = line, threading.Lock()

    def write(self, text):
        if text.strip():
            with self._lock:
                self._line.send(("progress", text.strip()))
                self._line.recv()
        return len(text)


def _serve(line):
    while True:
        request = line.recv_bytes()
        faulthandler.dump_traceback_later(TIMEOUT)
        try:
            function, arguments = cloudpickle.loads(request)
            with redirect_stderr(_Progress(line)):
                result = function(*arguments)
            line.send(("result", result))
        except Exception:
            line.send(("error", traceback.format_exc()))
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    import distributed  # noqa: F401  Its log must keep the real standard error, since other threads write to it.

    with Listener(sys.argv[1]) as listener:
        _serve(listener.accept())
