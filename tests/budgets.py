"""Inputs that strain `max_memory`, and the commands to measure on them. The tests and the benchmarks share them."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import scipy.io
import scipy.sparse
from dask.utils import parse_bytes

import dmvf

# Unlike `ru_maxrss`, VmHWM does not start at the size of the parent.
_MEASURE = """
import atexit, pathlib, runpy
atexit.register(lambda: pathlib.Path("status").write_text(pathlib.Path("/proc/self/status").read_text()))
runpy.run_module("dmvf", run_name="__main__")
"""
_WITHOUT_BUDGET = ("inspect", "components")
_LOG = "--row-id item --column-id user"


@dataclass(frozen=True)
class Run:
    command: str
    budget: int
    peak: int
    seconds: float
    exit_code: int
    message: str

    @property
    def named_budget(self) -> int | None:
        """The budget that a refusal asks for."""
        found = re.search(r"needs ([\d.]+ [MG]B)", self.message)
        return parse_bytes(found[1]) if found and self.exit_code == 2 else None


def measure(command: str, budget: int, folder: Path) -> Run:
    words = command.split()
    words += [] if words[0] in _WITHOUT_BUDGET else ["--max-memory", str(budget), "--n-jobs", "2"]
    words += ["--overwrite"] if "-o" in words else []
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _MEASURE, *words], cwd=folder, capture_output=True, text=True)
    peak = int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1]) * 1024
    return Run(command, budget, peak, time.perf_counter() - began, done.returncode, done.stderr[-2000:])


# Writes its inputs into a folder, at a share of their full size. Returns each command with its budget in MB.
Scenario = Callable[[Path, float], list[tuple[int, str]]]


def run_scenario(scenario: Scenario, folder: Path, scale: float) -> Iterator[Run]:
    """Measure each command. One that is refused runs again, with the budget that it asked for."""
    for megabytes, command in scenario(folder, scale):
        yield (run := measure(command, megabytes * 10**6, folder))
        if run.named_budget:
            yield measure(command, run.named_budget, folder)


def many_samples(folder, scale):
    """4 million samples with IDs of 31 characters."""
    n_rows = int(4_000_000 * scale)
    (view,), labels = dmvf.datasets.make_clusters(n_rows, (4,), 3, dtype=np.float32)
    ids = _names("sample-", n_rows, 31)
    dmvf.write_matrix(view, folder / "view.zarr", row_ids=_in_blocks(ids))
    _write_csv(folder / "labels.csv", id=ids[::-1], label=labels[::-1])
    return [
        (500, "fit deepmvc --view view.zarr --n-clusters 3 --init kmeans --max-iter 2 -o model.zarr"),
        (500, "predict model.zarr -o out.csv"),
        (500, "predict model.zarr --view view.zarr -o out.parquet"),
        (700, "evaluate deepmvc model.zarr --labels labels.csv"),
    ]


def long_sample_ids(folder, scale):
    """200,000 samples with IDs of 2,000 characters, and one of 100,000."""
    n_rows = int(200_000 * scale)
    (view,), labels = dmvf.datasets.make_clusters(n_rows, (4,), 3, dtype=np.float32)
    ids = pa.concat_arrays([_names("x", 1, 100_000), _names("sample-", n_rows - 1, 2000)])
    dmvf.write_matrix(view, folder / "view.zarr", row_ids=_in_blocks(ids))
    _write_csv(folder / "view.csv", id=ids[::-1], a=view[::-1, 0], b=view[::-1, 1])
    _write_csv(folder / "labels.csv", id=ids[::-1], label=labels[::-1])
    return [
        (700, "fit deepmvc --view view.zarr --view view.csv --n-clusters 3 --max-iter 2 -o both.zarr"),
        (500, "fit deepmvc --view view.zarr --n-clusters 3 --init kmeans --max-iter 2 -o model.zarr"),
        (500, "plan deepmvc --view view.zarr --view view.zarr"),
        (500, "predict model.zarr -o out.csv"),
        (500, "transform model.zarr --view view.zarr -o out.parquet"),
        (700, "evaluate deepmvc model.zarr --labels labels.csv"),
        (600, "sweep deepmvc --view view.zarr --n-clusters 2-3"),
        (500, "report model.zarr --view view.zarr -o out.html"),
        (500, "inspect model.zarr --verify"),
    ]


def many_users(folder, scale):
    """100,000 users with IDs of 36 characters, and long lists."""
    n_users = int(100_000 * scale)
    _write_shop(folder, _names("item-", 5000, 80), _names("user-", n_users, 36), 5 * n_users)
    return [
        (700, f"fit lce {_SHOP} --n-components 16 --max-iter 2 -o model.zarr"),
        (700, "recommend model.zarr --what items -n 50 -o out.csv"),
        (700, f"recommend model.zarr --what items -n 50 --exclude log.csv {_LOG} -o out.parquet"),
        (600, "recommend model.zarr --content new.csv -n 2000 -o out.parquet"),
        (600, "predict model.zarr --content new.csv -o out.parquet"),
        (700, f"evaluate lce {_SHOP} --n-components 16 --max-iter 2 --no-ridge"),
    ]


def urls_as_ids(folder, scale):
    """200,000 items with URLs of 200 characters as IDs, in CSV files, with a default fit and its graph."""
    n_items = int(200_000 * scale)
    items, users = _names("https://example.org/", n_items, 200), _names("user-", n_items // 10, 36)
    _write_shop(folder, items, users, 5 * n_items, n_new=1000)
    (folder / "job.yaml").write_text(_JOB)
    return [
        (700, f"fit lce {_SHOP} --max-iter 3 -o model.zarr"),
        (700, f"plan lce {_SHOP}"),
        (700, "graph --content items.csv --text text --row-id item -o graph.zarr"),
        (700, "recommend model.zarr --content items.csv -o out.csv"),
        (700, f"recommend model.zarr --what items -n 50 --exclude log.csv {_LOG} -o out.csv"),
        (700, "recommend model.zarr --what similar --content new.csv -n 1000 -o out.csv"),
        (500, "transform model.zarr -o out.parquet"),
        (500, "components model.zarr"),
        (700, f"evaluate lce {_SHOP} --max-iter 3"),
        (700, f"sweep lce {_SHOP} --n-components 4 8 --max-iter 2"),
        (700, "run job.yaml"),
    ]


def long_item_ids(folder, scale):
    """100,000 items and 20,000 users with IDs of 2,000 characters."""
    n_items = int(100_000 * scale)
    _write_shop(folder, _names("item-", n_items, 2000), _names("user-", n_items // 5, 2000), 2 * n_items)
    return [
        (700, f"fit lce {_SHOP} --n-components 8 --max-iter 2 -o model.zarr"),
        (600, "recommend model.zarr --what items -o out.parquet"),
        (700, f"recommend model.zarr --what items --exclude log.csv {_LOG} -o out.parquet"),
        (600, "recommend model.zarr --content new.csv -n 1000 -o out.csv"),
    ]


def large_model(folder, scale):
    """A log to exclude, beside a model that holds 200,000 users' IDs of 1,000 characters."""
    n_users = int(200_000 * scale)
    _write_shop(folder, _names("item-", 1000, 10), _names("user-", n_users, 1000), n_users)
    return [
        (2000, f"fit lce {_SHOP} --n-components 2 --max-iter 1 -o model.zarr"),
        (750, f"recommend model.zarr --what items -n 1 --exclude log.csv {_LOG} -o out.parquet"),
    ]


def many_names(folder, scale):
    """2 million users and as many features, with names of 100 characters, which a model holds."""
    n_columns, random = int(2_000_000 * scale), np.random.default_rng(0)
    for name in "content", "users":
        matrix = scipy.sparse.random_array((2000, n_columns), density=200 / n_columns, dtype=np.float32, rng=random)
        names = _names(f"{name}-", n_columns, 100)
        dmvf.write_matrix(matrix, folder / f"{name}.zarr", column_ids=_in_blocks(names))
    inputs = "--content content.zarr --interactions users.zarr --n-components 2 --max-iter 2 --graph-weight 0"
    return [
        (500, f"fit lce {inputs} -o model.zarr"),
        (500, "recommend model.zarr --content content.zarr -o out.csv"),
        (500, "recommend model.zarr --what items -n 1 --exclude users.zarr -o out.parquet"),
        (500, "report model.zarr -o out.html"),
        (500, "fit deepmvc --view content.zarr --n-clusters 2 --init kmeans --max-iter 2 -o clusters.zarr"),
        (500, "predict clusters.zarr --view content.zarr -o out.csv"),
        (500, "report clusters.zarr -o out.html"),
    ]


def hubs(folder, scale):
    """A million items, of which three are joined to all others."""
    n_items = int(1_000_000 * scale)
    dmvf.write_matrix(np.random.default_rng(0).random((n_items, 8), np.float32), folder / "content.zarr")
    dmvf.write_matrix(graph_with_hubs(n_items), folder / "graph.zarr")
    fit = "fit lce --content content.zarr --graph graph.zarr --n-components 8 --max-iter 3 -o model.zarr"
    return [(390, fit), (2000, fit)]


def wide_table(folder, scale):
    """A CSV file of 60,000 columns."""
    values = np.random.default_rng(0).integers(10, size=(int(1000 * scale), 60_000))
    header = ",".join(f"gene{column}" for column in range(values.shape[1]))
    np.savetxt(folder / "wide.csv", values, "%d", ",", header=header, comments="")
    return [(700, "convert wide.csv -o wide.zarr")]


def huge_word(folder, scale):
    """One word of 4,000 letters among 150,000."""
    texts = _texts(5000, 150_000, 40).to_pylist()
    texts[7] += " " + "acgt" * 1000
    _write_shop(folder, _names("item-", 5000, 10), _names("user-", 300, 10), 20_000, pa.array(texts))
    return [
        (700, f"fit lce {_SHOP} --n-components 4 --max-iter 2 -o model.zarr"),
        (700, "recommend model.zarr --content new.csv -o out.csv"),
    ]


def matlab_file(folder, scale):
    """A .mat file of 800 MB."""
    scipy.io.savemat(folder / "data.mat", {"X": np.random.default_rng(0).random((int(1_000_000 * scale), 100))})
    return [(500, "convert data.mat --samples rows -o data.zarr")]


def demo(folder, scale):
    """The demo, which makes its own data."""
    return [(500, "demo")]


SCENARIOS = (
    many_samples,
    long_sample_ids,
    many_users,
    urls_as_ids,
    long_item_ids,
    large_model,
    many_names,
    hubs,
    wide_table,
    huge_word,
    matlab_file,
    demo,
)
_SHOP = f"--content items.csv --text text --interactions log.csv {_LOG}"
_JOB = """
method: lce
output: job
inputs:
  content: {path: items.csv, row_id: item, text: text}
  interactions: {path: log.csv, row_id: item, column_id: user}
hold_out: {test_size: 0.1}
fit: {n_components: 16, max_iter: 2}
evaluate: {no_ridge: true}
export: {n: 10}
"""


def graph_with_hubs(n_items, n_hubs=3):
    hub_rows = np.linspace(0, n_items - 1, n_hubs).astype(int)
    ends = np.repeat(hub_rows, n_items), np.tile(np.arange(n_items), n_hubs)
    edges = scipy.sparse.csr_array((np.ones(len(ends[0]), np.float32), ends), shape=(n_items, n_items))
    return edges.maximum(edges.T)


def _names(prefix, count, length):
    numbers = pc.utf8_lpad(pa.array(np.arange(count)).cast(pa.string()), length - len(prefix), "a")
    return pc.binary_join_element_wise(prefix, numbers, "")


def _in_blocks(names):
    return (names[top : top + 10_000].to_numpy(zero_copy_only=False) for top in range(0, len(names), 10_000))


def _texts(count, n_words, length):
    words = _names("w", n_words, 8).take(np.random.default_rng(0).integers(n_words, size=count * length))
    return pc.binary_join(pa.ListArray.from_arrays(np.arange(count + 1) * length, words), " ")


def _write_csv(path, **columns):
    pyarrow.csv.write_csv(pa.table(columns), path)


def _write_shop(folder, items, users, n_clicks, texts=None, n_new=100):
    random, texts = np.random.default_rng(0), _texts(len(items), 20_000, 20) if texts is None else texts
    _write_csv(folder / "items.csv", item=items, text=texts)
    _write_csv(folder / "new.csv", item=items[:n_new], text=texts[:n_new])
    clicked = items.take(random.integers(len(items), size=n_clicks))
    _write_csv(folder / "log.csv", item=clicked, user=users.take(np.arange(n_clicks) % len(users)))
