"""Read users' files, and write and read stores and models.

The peers hold the whole matrix in memory and save it with NumPy or SciPy, with no checksum. Everyone's output
is flushed to disk, as dmvf's always is.
"""

import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import dmvf
from benchmarks.harness import Setting, apart, compare, seconds
from dmvf.storage.files import flush_tree

_LOG = {"row_id": "item", "column_id": "user", "value": "value"}


def logs(setting: Setting) -> None:
    """Shuffled logs in Parquet and CSV, with integer and text IDs, beside pandas."""
    n_rows = setting.rows(2_000_000)
    for suffix in ("parquet", "csv"):
        for ids in ("integer", "text"):
            log = _made(setting, f"log-{ids}.{suffix}", _write_log, n_rows, ids == "text")
            _race(f"{n_rows:,} rows, {ids} IDs, .{suffix}", log, {"pandas": _pandas_log}, **_LOG)


def large_log(setting: Setting) -> None:
    """A Parquet log of 200 million rows within 2 GB, beside DuckDB's sort. It takes minutes, and 10 GB of disk."""
    n_rows = setting.rows(200_000_000)
    log = _made(setting, "log-integer.parquet", _write_log, n_rows, False)
    jobs = {"DuckDB's sort": partial(_duckdb_sort, log), "dmvf": partial(_convert, log, max_memory="2GB", **_LOG)}
    compare(f"{n_rows:,} rows", {name: partial(_time, job, log.parent, repeats=1) for name, job in jobs.items()})


def tables(setting: Setting) -> None:
    """Tables with a row for each sample, of numbers or of text, beside pandas."""
    for suffix, n_rows, width in ("csv", 50_000, 100), ("csv", 500, 10_000), ("parquet", 200_000, 100):
        table = _made(setting, f"table-{width}.{suffix}", _write_table, setting.rows(n_rows), width)
        _race(f"{setting.rows(n_rows):,} × {width:,} numbers, .{suffix}", table, {"pandas": _pandas_table})
    texts = _made(setting, "texts.csv", _write_texts, setting.rows(20_000))
    _race(f"{setting.rows(20_000):,} texts of 60 words", texts, {"pandas, CountVectorizer": _count_words}, text="text")


def arrays(setting: Setting) -> None:
    """Dense and sparse arrays in .npy, .npz, .mtx, .h5ad and .mat, beside each format's own reader."""
    for name, (peer, _, _) in _FORMATS.items():
        n_rows = setting.rows(25_000 if name.endswith(".mtx") else 100_000)
        path = _made(setting, name, _write_array, n_rows)
        _race(f"{n_rows:,} rows, {name}", path, {peer: _read_array}, samples="rows")


def stores(setting: Setting) -> None:
    """`write_matrix` and `open_matrix`, beside Zarr's and AnnData's writers and readers."""
    n_rows = setting.rows(200_000)
    for kind, peer in ("dense", "Zarr"), ("sparse", "AnnData"):
        for verb in ("write", "read"):
            time = partial(_time_store, setting, n_rows, kind, verb)
            compare(f"{verb} {n_rows:,} {kind} rows", {name: partial(time, name) for name in (peer, "dmvf")})


def models(setting: Setting) -> None:
    """Save and load LCE with a million users, beside joblib."""
    n_users = setting.rows(1_000_000)
    model = _made(setting, "model.zarr", _write_model, n_users)
    for verb in ("save", "load"):
        contenders = {name: partial(_time_model, model, verb, name) for name in ("joblib", "dmvf")}
        compare(f"{verb} {n_users:,} users with text IDs, k = 50", contenders)


CASES = [logs, tables, arrays, stores, models, large_log]


def _race(title: str, path: Path, peers: dict[str, Callable[[Path], Any]], **options: Any) -> None:
    jobs = {name: partial(_read_and_save, read, path) for name, read in peers.items()}
    jobs["dmvf"] = partial(_convert, path, **options)
    compare(title, {name: partial(_time, job, path.parent) for name, job in jobs.items()})


def _time(job: Callable[[Path], object], parent: Path, repeats: int = 3) -> float:
    """Return the median seconds of a job that writes to an empty folder. It passes over the first run's imports."""
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            times.append(seconds(partial(job, Path(folder))) + seconds(partial(flush_tree, folder)))
    return statistics.median(times)


def _convert(path: Path, folder: Path, **options: Any) -> None:
    dmvf.convert(path, folder / "matrix.zarr", **options)


def _read_and_save(read: Callable[[Path], Any], path: Path, folder: Path) -> None:
    if scipy.sparse.issparse(matrix := read(path)):
        scipy.sparse.save_npz(folder / "matrix", matrix.tocsr(), compressed=False)
    else:
        np.save(folder / "matrix", np.ascontiguousarray(matrix))


def _frame(path: Path) -> Any:
    import pandas

    return pandas.read_csv(path) if path.suffix == ".csv" else pandas.read_parquet(path)


def _pandas_log(path: Path) -> Any:
    log = _frame(path)
    return scipy.sparse.coo_array((log["value"], tuple(log[ids].factorize(sort=True)[0] for ids in ("item", "user"))))


def _pandas_table(path: Path) -> Any:
    return _frame(path).set_index("id").to_numpy()


def _count_words(path: Path) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer().fit_transform(_frame(path)["text"])


def _duckdb_sort(log: Path, folder: Path) -> None:
    import duckdb

    settings = {"memory_limit": "2GB", "temp_directory": str(folder), "autoinstall_known_extensions": False}
    database = duckdb.connect(config=settings).execute("SET enable_progress_bar = false")
    database.read_parquet(str(log)).order('item, "user"').write_parquet(str(folder / "sorted.parquet"))


def _time_store(setting: Setting, n_rows: int, kind: str, verb: str, name: str) -> float:
    import anndata.io
    import zarr

    matrix = _draw_array(n_rows, kind, setting.seed)
    write, read = {
        "dmvf": (partial(dmvf.write_matrix, matrix), lambda path: dmvf.open_matrix(path)[:]),
        "Zarr": (lambda path: zarr.create_array(path, data=matrix), lambda path: zarr.open_array(path, mode="r")[:]),
        "AnnData": (
            lambda path: anndata.io.write_elem(zarr.open_group(path), "X", matrix),
            lambda path: anndata.io.read_elem(zarr.open_group(path, mode="r")["X"]),
        ),
    }[name]
    return _time_either(write, read if verb == "read" else None, setting.folder)


def _time_model(path: Path, verb: str, name: str) -> float:
    import joblib

    model = dmvf.load(path)
    write, read = (model.save, dmvf.load) if name == "dmvf" else (partial(joblib.dump, model), joblib.load)
    return _time_either(write, read if verb == "load" else None, path.parent)


def _time_either(write: Callable[[Path], object], read: Callable[[Path], object] | None, parent: Path) -> float:
    if read is None:
        return _time(lambda folder: write(folder / "store"), parent)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        write(path := Path(folder, "store"))
        return _time(lambda _: read(path), parent)


def _made(setting: Setting, name: str, write: Callable[..., None], n_rows: int, *more: Any) -> Path:
    path = setting.folder / "files" / f"{n_rows}-{setting.seed}-{name}"
    if not path.exists():
        shutil.rmtree(drafts := path.parent / "drafts", ignore_errors=True)
        drafts.mkdir(parents=True)
        apart(partial(write, drafts / name, setting.seed, n_rows, *more))
        (drafts / name).rename(path)
    return path


def _write_log(path: Path, seed: int, n_rows: int, has_text_ids: bool) -> None:
    """An item for 200 rows, some far more popular than others, and a user for 40. IDs are scattered."""
    random = np.random.default_rng(seed)
    items, users = (random.choice(10**12, max(n_rows // share, 1), replace=False) for share in (200, 40))
    if has_text_ids:
        items, users = (np.array([f"x{number:x}" for number in ids], object) for ids in (items, users))

    def batches() -> Iterator[dict[str, Any]]:
        for start in range(0, n_rows, 10**6):
            n = min(10**6, n_rows - start)
            chosen = items[(random.random(n) ** 2 * len(items)).astype(int)]
            yield {"user": random.choice(users, n), "item": chosen, "value": random.integers(1, 6, n).astype("f4")}

    dmvf.write_table(batches(), path)


def _write_table(path: Path, seed: int, n_rows: int, width: int) -> None:
    values = np.random.default_rng(seed).standard_normal((width, n_rows), np.float32)
    columns = {f"x{index}": column for index, column in enumerate(values)}
    dmvf.write_table([{"id": [f"s{row}" for row in range(n_rows)], **columns}], path)


def _write_texts(path: Path, seed: int, n_rows: int) -> None:
    ranks = np.exp(np.random.default_rng(seed).random((n_rows, 60)) * np.log(50_000)).astype(int)
    texts = [" ".join(f"W{rank * 7919:x}" for rank in row) + "." for row in ranks.tolist()]
    dmvf.write_table([{"id": np.arange(n_rows), "text": texts}], path)


def _write_model(path: Path, seed: int, n_users: int) -> None:
    content, likes = dmvf.datasets.make_items(5000, 2000, n_users, users_per_item=200, dtype="f4", random_state=seed)
    likes = dmvf.write_matrix(likes, path.with_name("likes"), column_ids=[f"user{n}" for n in range(n_users)])
    dmvf.LCE(50, graph_weight=0, max_iter=2, random_state=seed).fit(content, likes).save(path)


def _draw_array(n_rows: int, kind: str, seed: int) -> Any:
    if kind == "dense":
        return np.random.default_rng(seed).standard_normal((n_rows, 256), np.float32)
    return dmvf.datasets.make_items(n_rows, 40_000, 10, 10, words_per_item=110, dtype="f4", random_state=seed)[0]


def _write_array(path: Path, seed: int, n_rows: int) -> None:
    _FORMATS[path.name][1](path, _draw_array(n_rows, path.name.split("-")[0].split(".")[0], seed))


def _read_array(path: Path) -> Any:
    return _FORMATS[path.name.split("-", 2)[2]][2](path)


def _anndata() -> Any:
    import anndata

    return anndata


# The peer, and how it writes and reads the file.
_FORMATS: dict[str, tuple[str, Callable[[Path, Any], object], Callable[[Path], Any]]] = {
    "dense.npy": ("NumPy", np.save, np.load),
    "dense-by-columns.npy": ("NumPy", lambda path, x: np.save(path, np.asfortranarray(x)), np.load),
    "dense.mat": ("SciPy", lambda path, x: scipy.io.savemat(path, {"X": x}), lambda path: scipy.io.loadmat(path)["X"]),
    "sparse.npz": ("SciPy", partial(scipy.sparse.save_npz, compressed=False), scipy.sparse.load_npz),
    "sparse-by-columns.npz": (
        "SciPy",
        lambda path, x: scipy.sparse.save_npz(path, x.tocsc(), compressed=False),
        scipy.sparse.load_npz,
    ),
    "sparse.mtx": ("SciPy", lambda path, x: scipy.io.mmwrite(path, x), lambda path: scipy.io.mmread(path)),
    "sparse.h5ad": (
        "AnnData",
        lambda path, x: _anndata().AnnData(x).write_h5ad(path),
        lambda path: _anndata().read_h5ad(path).X,
    ),
}
