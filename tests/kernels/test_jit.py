"""The cache of compiled kernels, and the private names of Numba's that it stands on."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

import dmvf
from dmvf.kernels import jit

SCRIPT = """
import numpy
from dmvf.kernels.jit import kernel

@kernel
def total(values):
    return values.sum()

print(total(numpy.full(3, 1.5)), sum(total.stats.cache_hits.values()))
"""
COMPILED, LOADED = ["4.5", "0"], ["4.5", "1"]
CHANGED = f"Numba {numba.__version__} has changed a private name that dmvf/kernels/jit.py relies on."


def run_kernel(folder, cache, **env):
    if not (script := folder / "script.py").exists():
        script.write_text(SCRIPT)
    env = {**os.environ, "NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(Path(dmvf.__file__).parents[1]), **env}
    return subprocess.check_output([sys.executable, script], env=env, text=True).split()


def first_of(values):
    return values[0]


@pytest.mark.parametrize(
    ("owner", "method", "parameters"),
    [
        ("FunctionCache", "__init__", ["py_func"]),
        ("FunctionCache", "load_overload", ["sig", "target_context"]),
        ("FunctionCache", "save_overload", ["sig", "data"]),
        ("IndexDataCacheFile", "__init__", ["cache_path", "filename_base", "source_stamp"]),
        ("IndexDataCacheFile", "load", ["key"]),
        ("IndexDataCacheFile", "save", ["key", "data"]),
        ("IndexDataCacheFile", "flush", []),
    ],
)
def test_numbas_cache_has_the_methods_that_we_extend(owner, method, parameters):
    found = getattr(getattr(caching, owner, None), method, None)
    assert found is not None, CHANGED
    assert list(inspect.signature(found).parameters)[1:] == parameters, CHANGED


def test_numba_saves_and_loads_through_our_cache(tmp_path, monkeypatch):
    """The cache hides its own errors, and setting an attribute that Numba no longer reads raises none."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    calls, find_file = [], jit._FilePerKey._file
    monkeypatch.setattr(jit._FilePerKey, "_file", lambda self, key: calls.append(key) or find_file(self, key))
    earlier, later = jit.kernel(first_of), jit.kernel(first_of)
    assert earlier(np.ones(1)) == later(np.ones(1)) == 1
    assert len(calls) == 3, CHANGED  # A miss, a save and a hit.
    assert sum(later.stats.cache_hits.values()) == 1, CHANGED


def test_an_uncounted_step_counts_no_references():
    counted, uncounted = numba.njit(first_of), jit.uncounted(first_of)
    assert counted(np.ones(1)) == uncounted(np.ones(1)) == 1
    assert "NRT_" in counted.inspect_llvm(counted.signatures[0])
    assert "NRT_" not in uncounted.inspect_llvm(uncounted.signatures[0]), CHANGED


def test_kernels_for_other_processors_share_no_file_and_damage_heals(tmp_path):
    assert run_kernel(tmp_path, tmp_path / "cache") == COMPILED
    first = {path: path.read_bytes() for path in (tmp_path / "cache").rglob("*.nb?")}
    assert run_kernel(tmp_path, tmp_path / "cache", NUMBA_CPU_NAME="generic") == COMPILED
    assert len(list((tmp_path / "cache").rglob("*.nb?"))) == 2 * len(first) > 0
    for path, content in first.items():
        assert path.read_bytes() == content
        path.write_bytes(content[:40])
    assert [run_kernel(tmp_path, tmp_path / "cache") for _ in range(2)] == [COMPILED, LOADED]


def test_checked_and_unchecked_kernels_are_cached_apart(tmp_path):
    runs = [run_kernel(tmp_path, tmp_path / "cache", NUMBA_BOUNDSCHECK=checks) for checks in "011"]
    assert runs == [COMPILED, COMPILED, LOADED]


def test_a_change_to_what_a_kernel_may_call_compiles_it_again(tmp_path):
    # A script's own folder comes first on its path.
    copy = shutil.copytree(Path(dmvf.__file__).parent, tmp_path / "dmvf", ignore=shutil.ignore_patterns("__pycache__"))
    assert [run_kernel(tmp_path, tmp_path / "cache") for _ in range(2)] == [COMPILED, LOADED]
    with open(copy / "kernels/simd/vectors.py", "a") as file:
        file.write("\n")
    assert run_kernel(tmp_path, tmp_path / "cache") == COMPILED


def test_kernels_run_when_their_cache_is_full(small_disk, tmp_path):
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 4096))
    assert run_kernel(tmp_path, small_disk / "cache") == COMPILED
