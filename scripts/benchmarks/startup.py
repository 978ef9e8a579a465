"""What a process pays before and after its work."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks import data
from benchmarks.harness import Setting, command_seconds, compare, seconds

_NMF = """
import sys, joblib, scipy.sparse, sklearn.decomposition
matrix = scipy.sparse.load_npz(f"{sys.argv[1]}/content.npz")
joblib.dump(sklearn.decomposition.NMF(10, max_iter=20, tol=0, random_state=0).fit(matrix), f"{sys.argv[1]}/nmf")
"""
_TRANSFORM = """
import sys, joblib, pandas, scipy.sparse
embedding = joblib.load(f"{sys.argv[1]}/nmf").transform(scipy.sparse.load_npz(f"{sys.argv[1]}/content.npz"))
pandas.DataFrame(embedding).rename(columns=str).to_parquet(f"{sys.argv[1]}/peer.parquet")
"""
_RECOMMEND = """
import sys, joblib, numpy, pandas, scipy.sparse
model = joblib.load(f"{sys.argv[1]}/nmf")
scores = model.transform(scipy.sparse.load_npz(f"{sys.argv[1]}/content.npz")) @ model.components_[:, :1000]
best = numpy.argpartition(-scores, 10)[:, :10]
pandas.DataFrame({"user": best.ravel()}).to_parquet(f"{sys.argv[1]}/peer.parquet")
"""
_SPECTRAL = """
import sys, joblib, numpy, sklearn.cluster
model = sklearn.cluster.SpectralClustering(10, affinity="nearest_neighbors", random_state=0)
joblib.dump(model.fit(numpy.load(f"{sys.argv[1]}/views.npy")), f"{sys.argv[1]}/spectral")
"""


def usage(setting: Setting) -> None:
    """`dmvf --help`, beside importing NumPy."""
    commands = {"import numpy": ("-c", "import numpy"), "dmvf --help": ("-m", "dmvf", "--help")}
    compare("a whole process", {name: partial(command_seconds, *words, repeats=9) for name, words in commands.items()})


def small_commands(setting: Setting) -> None:
    """Whole commands on 2,000 samples, beside scikit-learn scripts that do the like."""
    with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
        commands = _commands(setting, folder, 10)
        (content, _), views = map(data.load, _stores(setting))
        scipy.sparse.save_npz(f"{folder}/content.npz", content, compressed=False)
        np.save(f"{folder}/views.npy", np.hstack(views))
        for name, script in {
            "fit lce": _NMF,
            "transform": _TRANSFORM,
            "recommend": _RECOMMEND,
            "fit deepmvc": _SPECTRAL,
        }.items():
            peer = partial(command_seconds, "-c", script, folder)
            compare(name, {"scikit-learn": peer, "dmvf": partial(command_seconds, *commands[name])})


def compilation(setting: Setting) -> None:
    """Each command's first run, with no compiled code, and then its first run with another k."""
    print(f"  {'seconds':<14}{'first run':>10}{'second':>10}{'another k':>10}")
    with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
        first, other = (_commands(setting, folder, k) for k in (10, 37))
        for name in ("fit lce", "recommend", "fit deepmvc", "predict", "mixed views", "demo"):
            environment = {**os.environ, "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
            run = partial(subprocess.run, env=environment, check=True, stdout=subprocess.DEVNULL)
            times = [seconds(partial(run, [sys.executable, *commands[name]])) for commands in (first, first, other)]
            print(f"  {name:<14}" + "".join(f"{time:10.1f}" for time in times), flush=True)


CASES = [usage, small_commands, compilation]


def _stores(setting: Setting) -> tuple[list[Path], list[Path]]:
    n_rows = max(setting.rows(2000), 200)
    return data.write_items(setting, n_rows, (5000, 1000), (60, 10)), data.write_clusters(
        setting, n_rows, (50, 80), 10
    )[0]


def _commands(setting: Setting, folder: str, k: int) -> dict[str, list[object]]:
    """LCE does more than its peer: it also factorizes the interactions, builds a graph and learns to score."""
    (content, interactions), (left, right) = _stores(setting)
    lce, mvc, table = (f"{folder}/{name}" for name in (f"lce-{k}", f"deepmvc-{k}", "table.parquet"))
    items, views, seed = ["--content", content], ["--view", left, "--view", right], ["--random-state", "0"]
    rank = ["--n-components", str(k), "--max-iter", "20", "--tol", "0"]
    commands = {
        "fit lce": ["fit", "lce", *items, "--interactions", interactions, *rank, *seed, "-o", lce],
        "transform": ["transform", lce, *items, "-o", table],
        "recommend": ["recommend", lce, *items, "-o", table],
        "fit deepmvc": ["fit", "deepmvc", *views, "--n-clusters", str(k), *seed, "-o", mvc],
        "predict": ["predict", mvc, *views, "-o", table],
        "mixed views": ["fit", "deepmvc", "--view", left, "--view", content, "--n-clusters", str(k), "-o", mvc],
    }
    commands = {name: [*words, "--overwrite"] for name, words in commands.items()} | {"demo": ["demo"]}
    return {name: ["-m", "dmvf", *words, "--quiet"] for name, words in commands.items()}
