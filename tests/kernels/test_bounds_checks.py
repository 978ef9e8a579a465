"""Run the tests of the kernels again, with every index checked.

Numba decides on the checks when it compiles, so that takes a process of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CHECKED = [
    "tests/kernels/test_kernels.py",
    "tests/kernels/test_search.py",
    "tests/deepmvc/test_centres.py",
    "tests/deepmvc/test_default_objective.py",
    "tests/deepmvc/test_embeddings.py",
    "tests/deepmvc/test_kmeans.py",
    "tests/deepmvc/test_missing_views.py",
    "tests/lce/test_default_objective.py",
    "tests/lce/test_recommend.py",
    "tests/preprocess",
    "tests/readers/test_logs.py::test_integer_ids_of_any_size",
    "tests/search",
]


def run_checked(tests, folder):
    """Require that the tests pass, and return the kernels that they did not reach."""
    command = [sys.executable, "-m", "pytest", "-q", "-x", "--tb=short", "-p", "no:cacheprovider"]
    command += ["-p", "tests.kernels.reach", f"--unreached={folder}/unreached", f"--basetemp={folder}/tests"]
    env = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    run = subprocess.run([*command, *tests], cwd=ROOT, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return (folder / "unreached").read_text().splitlines()


def test_every_kernel_is_reached_and_stays_within_bounds(tmp_path):
    assert run_checked(CHECKED, tmp_path) == [], "Add tests of these kernels to CHECKED."


def test_the_checks_catch_overruns_and_unreached_kernels_are_listed(tmp_path):
    unreached = run_checked(["tests/kernels/overruns.py"], tmp_path)
    assert "kernels/algebra/graphs.py: sum_by_target" not in unreached
    assert {"kernels/algebra/sparse.py: multiply_panel", "kernels/search/ranking.py: offer"} <= set(unreached)
