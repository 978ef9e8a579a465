"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import sys
import time
from typing import Any

from tqdm import tqdm


class Progress:
    def __init__(self, label: str, verbose: int) -> None:
        self._label, self._verbose = label, verbose
        self._bar: Any = None

    def say(self, message: str) -> None:
        if self._verbose:
            tqdm.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {self._label}: {message}", file=sys.stderr)

    def begin(self, done: int, max_iter: int) -> None:
        self._began, self._done_before, self._max_iter = time.monotonic(), done, max_iter
        if self._verbose and sys.stderr.isatty():
            layout = "{desc} {bar} {n}/{total} [{elapsed}, at most {remaining} left{postfix}]"
            self._bar = tqdm(desc=self._label, total=max_iter, initial=done, bar_format=layout)

    def advance(self, done: int, objective: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"objective {objective:.8g}", refresh=False)
            self._bar.update()
        elif self._verbose:
            pace = (time.monotonic() - self._began) / (done - self._done_before)
            left = tqdm.format_interval(pace * (self._max_iter - done))
            self.say(f"iteration {done}/{self._max_iter}, objective {objective:.8g}, at most {left} left")

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
