"""Every feature by every route, in one table: where does the command line or a cluster cost more than it should?"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import dmvf
from benchmarks import data
from benchmarks.harness import Setting, apart, seconds

_CLUSTER = {"kind": "local", "threads": 1}
_FIT = {"max_iter": 20, "tol": 0, "random_state": 0}
_RANK, _N_CLUSTERS, _N_NEW = 50, 10, 1000
# Each of these starts and stops its own cluster, so a few show that cost.
_WITH_CLUSTER = ("fit LCE", "recommend users", "fit DeepMVC")
Inputs = dict[str, Any]
Times = dict[str, float]


def tiny(setting: Setting) -> None:
    """Every feature on 2,000 samples: from memory, Zarr and a local cluster, in Python and as a command."""
    _tabulate(setting, max(setting.rows(2_000), 200), repeats=3)


def medium(setting: Setting) -> None:
    """The same on 50,000 samples."""
    _tabulate(setting, max(setting.rows(50_000), 200), repeats=1)


CASES = [tiny, medium]


def _tabulate(setting: Setting, n_rows: int, repeats: int) -> None:
    stores = _stores(setting, n_rows)
    routes = {
        "memory": partial(_in_python, setting, stores, repeats, in_memory=True),
        "Zarr": partial(_in_python, setting, stores, repeats),
        "cluster": partial(_in_python, setting, stores, repeats, on_cluster=True),
        "command": partial(_as_commands, setting, stores, on_cluster=False),
        "--cluster": partial(_as_commands, setting, stores, on_cluster=True),
    }
    print(
        f"{n_rows:,} samples, k = {_RANK}, {_N_CLUSTERS} clusters, {_FIT['max_iter']} iterations; seconds", flush=True
    )
    times, peaks = zip(*map(apart, routes.values()), strict=True)
    print(f"  {'':<24}" + "".join(f"{route:>11}" for route in routes))
    for feature in dict.fromkeys(feature for column in times for feature in column):
        print(f"  {feature:<24}" + "".join(f"{t[feature]:11.3f}" if feature in t else " " * 11 for t in times).rstrip())
    print(f"  {'peak MB of a process':<24}" + "".join(f"{peak / 1e6:11,.0f}" for peak in peaks))


def _stores(setting: Setting, n_rows: int) -> Inputs:
    shape = {"widths": (20_000, 5_000), "draws": (60, 10)}
    content, interactions = data.write_items(setting, n_rows, **shape)
    (left, right), labels = data.write_clusters(setting, n_rows, (64, 192), _N_CLUSTERS)
    new = data.write_items(setting, min(n_rows, _N_NEW), **shape)[0]
    return {"content": content, "interactions": interactions, "new": new, "a": left, "b": right, "labels": labels}


def _in_python(
    setting: Setting, stores: Inputs, repeats: int, in_memory: bool = False, on_cluster: bool = False
) -> Times:
    def median(job: Callable[[], object]) -> float:
        return statistics.median(seconds(job) for _ in range(repeats))

    with (
        tempfile.TemporaryDirectory(dir=setting.folder) as folder,
        dmvf.connect(_CLUSTER) if on_cluster else nullcontext(),
    ):
        for job in _jobs(_stores(setting, 200), in_memory, folder).values():
            job()  # Loads the compiled code.
        return {feature: median(job) for feature, job in _jobs(stores, in_memory, folder).items()}


def _jobs(stores: Inputs, in_memory: bool, folder: str) -> dict[str, Callable[[], object]]:
    """Return the features in an order in which they can run. Lazy results are read, as a command has to."""
    x = dict(zip(stores, data.load(list(stores.values())), strict=True)) if in_memory else stores
    views, labels, saved = [x["a"], x["b"]], np.asarray(dmvf.open_matrix(stores["labels"])), f"{folder}/model"
    lce, mvc = dmvf.LCE(_RANK, **_FIT, work_dir=folder), dmvf.DeepMVC(_N_CLUSTERS, **_FIT, work_dir=folder)
    selection = dmvf.model_selection
    return {
        "fit LCE": lambda: lce.fit(x["content"], x["interactions"]),
        "graph": lambda: dmvf.neighbor_graph(x["content"], work_dir=folder),
        "transform, LCE": lambda: np.asarray(lce.transform(x["content"])),
        "predict 1,000, LCE": lambda: np.asarray(lce.predict(x["new"])),
        "recommend users": lambda: list(map(np.asarray, lce.recommend_users(x["content"]))),
        "recommend items": lambda: lce.recommend_items(),
        "evaluate LCE": lambda: selection.evaluate_lce(lce, x["content"], x["interactions"], ridge=False),
        "fit DeepMVC": lambda: mvc.fit(views),
        "transform, DeepMVC": lambda: np.asarray(mvc.transform(views)),
        "predict, DeepMVC": lambda: np.asarray(mvc.predict(views)),
        "evaluate DeepMVC": lambda: selection.evaluate_deepmvc(mvc, views, labels),
        "convert": lambda: dmvf.write_matrix(x["content"], f"{folder}/copy", overwrite=True),
        "save LCE": lambda: lce.save(saved, overwrite=True),
        "load LCE": lambda: dmvf.load(saved),
    }


def _as_commands(setting: Setting, stores: Inputs, on_cluster: bool) -> Times:
    fit = "--quiet " + " ".join(f"--{name.replace('_', '-')} {value}" for name, value in _FIT.items())
    lce = f"lce --content {{content}} --interactions {{interactions}} --n-components {_RANK} {fit}"
    views, table = "--view {a} --view {b}", "-o table.parquet --overwrite"
    commands = {
        "fit LCE": f"fit {lce} -o lce",
        "graph": "graph --content {content} -o graph",
        "transform, LCE": f"transform lce --content {{content}} {table}",
        "predict 1,000, LCE": f"predict lce --content {{new}} {table}",
        "recommend users": f"recommend lce --content {{content}} {table}",
        "recommend items": f"recommend lce --what items {table}",
        "evaluate LCE": f"evaluate {lce} --no-ridge",
        "fit DeepMVC": f"fit deepmvc {views} --n-clusters {_N_CLUSTERS} {fit} -o mvc",
        "transform, DeepMVC": f"transform mvc {views} {table}",
        "predict, DeepMVC": f"predict mvc {views} {table}",
        "evaluate DeepMVC": f"evaluate deepmvc {views} --labels {{labels}} {fit}",
        "convert": "convert {content} -o copy",
    }
    if on_cluster:
        commands = {feature: f"{commands[feature]} --cluster cluster.yaml" for feature in _WITH_CLUSTER}
    with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
        Path(folder, "cluster.yaml").write_text(yaml.dump(_CLUSTER))

        def run(text: str) -> None:
            words = [word.format(**stores) for word in text.split()]
            subprocess.run([sys.executable, "-m", "dmvf", *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)

        return {feature: seconds(partial(run, text)) for feature, text in commands.items()}
