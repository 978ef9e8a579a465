"""Fits run as real commands, and disturbed at random moments. `scripts/kill_trials.py` runs many of these."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

import dmvf

N_ITER = 12
VICTIMS = ("one worker", "all workers", "driver", "driver in a checkpoint")
# Small blocks, and a checkpoint after every iteration, so that a short fit has every phase of a long one.
_SETTINGS = {"DASK_DMVF__BLOCK_ROWS": "500", "DASK_DMVF__CHECKPOINT_SECONDS": "0"}


def write_job(method, folder):
    """Write inputs into a folder or bucket, and return the arguments that fit them."""
    if method == "lce":
        inputs = zip(["--content", "--interactions"], dmvf.datasets.make_items(3000, 400, 200), strict=True)
        arguments = ["--n-components=8"]
    else:
        inputs = (("--view", view) for view in dmvf.datasets.make_clusters(3000, noise=4)[0])
        arguments = ["--n-clusters=5"]
    for index, (option, matrix) in enumerate(inputs):
        dmvf.write_matrix(matrix, f"{folder}/{method}{index}.zarr")
        arguments += [option, f"{folder}/{method}{index}.zarr"]
    return ["fit", method, *arguments, f"--max-iter={N_ITER}", "--tol=0", "--random-state=0"]


def cluster_option(config, folder):
    path = Path(folder) / "cluster.yaml"
    path.write_text(json.dumps(config))
    return f"--cluster={path}"


def joining(processes):
    """The config for `DaskProcesses`. Waiting for both workers makes every run's plan the same."""
    return {"kind": "scheduler", "workers": 2, "timeout": 120, "options": {"address": processes.address}}


class Command(subprocess.Popen):
    def __init__(self, *arguments, **env):
        command = [sys.executable, "-m", "dmvf", *map(str, arguments)]
        env = os.environ | _SETTINGS | env
        # A shell's background jobs ignore Ctrl-C, and would pass that on.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        super().__init__(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, preexec_fn=heed)
        # A command that hangs must fail its test, not stall the run.
        self._watchdog = threading.Timer(300, self.kill)
        self._watchdog.daemon = True
        self._watchdog.start()
        self.log = ""

    def read_until(self, text):
        for line in self.stdout:
            self.log += line
            if text in line:
                return
        raise AssertionError(f"{text!r} never came:\n{self.log}")

    def finish(self, expected=0):
        with self.stdout:
            self.log += self.stdout.read()
        self._watchdog.cancel()
        assert self.wait() == expected, self.log
        return self.log


def stored_arrays(path):
    """Return every array of a saved model."""
    import zarr

    return {name: array[:] for name, array in zarr.open(str(path), mode="r").arrays()}


def assert_identical(path, expected_path):
    found, expected = stored_arrays(path), stored_arrays(expected_path)
    assert found.keys() == expected.keys() > {"objective_history_"}
    for name, array in expected.items():
        assert found[name].tobytes() == array.tobytes(), name


def disturb(job, output, victim, processes, random: np.random.Generator):
    """Run the job to its end, although `victim` is killed on the way."""
    command = Command(*job, "-o", output)
    try:
        iteration = random.integers(N_ITER - 3)
        command.read_until(f"iteration {iteration}/" if iteration else "checking")
        if victim == "driver in a checkpoint":
            states = Path(f"{output}.checkpoint").glob
            before, deadline = set(states("state-*")), time.monotonic() + 60
            while set(states("state-*")) <= before:
                assert time.monotonic() < deadline
        time.sleep(random.random() * (0.005 if victim == "driver in a checkpoint" else 0.1))
        assert command.poll() is None, "the fit ended before it could be disturbed"
        if victim.startswith("driver"):
            command.kill()
            command.finish(-9)
            assert not Path(output).exists()
            command = Command(*job, "-o", output)
        else:
            for _ in range(1 if victim == "one worker" else 2):
                processes.kill_worker(random.integers(len(processes.workers)))
            while len(processes.workers) < 2:
                processes.add_worker()
        command.finish()
    finally:
        command.kill()
    left = [path for path in Path(output).parent.rglob("*") if "dmvf-scratch" in str(path)]
    assert not left, left
