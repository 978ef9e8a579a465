"""The loop that both methods run: iterate, watch the objective, write checkpoints, outlast workers, stop."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import dask
import numpy as np

from dmvf.base.progress import Progress
from dmvf.engine.engine import Engine
from dmvf.engine.on_worker import WorkerLost
from dmvf.engine.signals import acknowledge_stop
from dmvf.errors import InputError
from dmvf.storage.checkpoints import Checkpoint, ScratchCheckpoint
from dmvf.storage.chunks import ChunkedArray

State = TypeVar("State")
Result = TypeVar("Result")
_CHECKPOINT_SECONDS = 30
# Between checkpoints, compute for this many times as long as the last one took.
_WORK_PER_CHECKPOINT = 40


class Solver(Protocol[State]):
    """A method's passes. No state is changed once it is returned, so the last one can always be saved."""

    def start(self) -> State: ...

    def iterate(self, state: State, n_done: int) -> tuple[State, float]:
        """Return the next state and its objective."""

    def snapshot(self, state: State) -> Mapping[str, Any]:
        """Return the arrays from which `restore` rebuilds the state."""

    def restore(self, arrays: Mapping[str, ChunkedArray]) -> State: ...


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    tol: float
    atol: float = 0.0
    min_iter: int = 2

    def has_converged(self, history: list[float]) -> bool:
        if len(history) < self.min_iter or self.tol == self.atol == 0:
            return False
        return abs(history[-2] - history[-1]) <= max(self.atol, self.tol * abs(history[-2]))


@dataclass(frozen=True)
class Outcome(Generic[State]):
    state: State
    history: list[float]


def minimize(
    engine: Engine,
    solver: Solver[State],
    finish: Callable[[State], Result],
    stopping: Stopping,
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> tuple[Result, list[float]]:
    """Return what `finish` makes of the last state, and the objective's history.

    On a cluster the workers hold the state, so losing one sends the fit back to its last checkpoint. The same
    passes then give the same bits.
    """
    fallback = ScratchCheckpoint(engine.scratch) if engine.plan.n_workers else None
    saver = _Saver(solver, checkpoint or fallback, progress)
    while True:
        try:
            last = _iterate(solver, stopping, saver, progress)
            return finish(last.state), last.history
        except WorkerLost as error:
            loss, last = error.without_frames(), None  # type: ignore[assignment]
        engine.recover(loss, saver.note_loss())


def _iterate(solver: Solver[State], stopping: Stopping, saver: "_Saver[State]", progress: Progress) -> Outcome[State]:
    # One object, so that a signal cannot come between a state and its history.
    now = saver.resume(stopping) or Outcome(solver.start(), [])
    progress.begin(len(now.history), stopping.max_iter)
    try:
        while len(now.history) < stopping.max_iter and not stopping.has_converged(now.history):
            if saver.is_due():
                saver.save(now)
            now = _advance(solver, now)
            progress.advance(len(now.history), now.history[-1])
        saver.keep(now)
    except BaseException as error:
        progress.end()
        if not isinstance(error, WorkerLost):
            saver.rescue(now)
        raise
    progress.end()
    verdict = "converged after" if stopping.has_converged(now.history) else "reached max_iter,"
    progress.say(f"{verdict} {len(now.history)} iterations, objective {now.history[-1]:.8g}")
    return now


def _advance(solver: Solver[State], now: Outcome[State]) -> Outcome[State]:
    state, objective = solver.iterate(now.state, len(now.history))
    if not np.isfinite(objective):
        raise InputError('The objective overflowed. Rescale the data, or use dtype="float64".')
    return Outcome(state, [*now.history, objective])


class _Saver(Generic[State]):
    """Writes checkpoints often enough to lose little, and seldom enough to cost little."""

    def __init__(
        self, solver: Solver[State], checkpoint: Checkpoint | ScratchCheckpoint | None, progress: Progress
    ) -> None:
        self._solver, self._checkpoint, self._progress = solver, checkpoint, progress
        self._fixed_interval = dask.config.get("dmvf.checkpoint-seconds", None)
        self._saved, self._n_losses = -1, 0
        self._schedule(0.0)

    def resume(self, stopping: Stopping) -> Outcome[State] | None:
        if self._checkpoint is None or (found := self._checkpoint.load()) is None:
            return None
        history, arrays = found
        if len(history) > stopping.max_iter:
            raise InputError(
                f"The checkpoint {self._checkpoint.url} is at iteration {len(history)}, past max_iter "
                f"{stopping.max_iter}. Raise max_iter, or start afresh by removing the checkpoint."
            )
        self._progress.say(f"resuming after iteration {len(history)} from {self._checkpoint.url}")
        self._saved = len(history)
        return Outcome(self._solver.restore(arrays), history)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, now: Outcome[State]) -> None:
        if self._checkpoint is not None and len(now.history) > self._saved:
            began = time.monotonic()
            self._checkpoint.save(np.array(now.history, float), self._solver.snapshot(now.state))
            self._saved, self._n_losses = len(now.history), 0
            self._schedule(time.monotonic() - began)
            self._progress.say(f"wrote the checkpoint of iteration {self._saved} in {time.monotonic() - began:.2f} s")

    def keep(self, now: Outcome[State]) -> None:
        """Save a state from which this run will not go on, if a later run might."""
        if isinstance(self._checkpoint, Checkpoint):
            self.save(now)

    def note_loss(self) -> int:
        """Return the number of losses since the last save. The next is due at once, in case they keep coming."""
        self._n_losses, self._next = self._n_losses + 1, 0.0
        return self._n_losses

    def rescue(self, now: Outcome[State]) -> None:
        """Save what can be saved, without hiding the error that stopped the fit."""
        acknowledge_stop()
        try:
            self.keep(now)
        except Exception as error:
            self._progress.say(f"kept the previous checkpoint: {error}")

    def _schedule(self, cost: float) -> None:
        interval = max(_CHECKPOINT_SECONDS, _WORK_PER_CHECKPOINT * cost)
        self._next = time.monotonic() + (interval if self._fixed_interval is None else self._fixed_interval)
