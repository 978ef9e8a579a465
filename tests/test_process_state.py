"""dmvf leaves the settings of the program that calls it as it found them."""

import csv
import gc
import importlib
import locale
import logging
import mimetypes
import os
import pkgutil
import random
import resource
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import anndata
import dask
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
import threadpoolctl
import zarr

import dmvf
from dmvf.readers.tables.records import parse_records

X = np.random.default_rng(0).random((40, 6))


def process_state():
    os.umask(umask := os.umask(0))
    return {
        "csv": (csv.field_size_limit(), csv.list_dialects()),
        "limits": {name: resource.getrlimit(value) for name, value in vars(resource).items() if "RLIMIT_" in name},
        "environment": dict(os.environ),
        "folder": (os.getcwd(), umask),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "interpreter": (gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit(), sys.getswitchinterval()),
        "locale": locale.setlocale(locale.LC_ALL),
        "mimetypes": dict(mimetypes.types_map),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "numpy": (np.geterr(), np.get_printoptions()),
        "threads": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "arrow": (pa.cpu_count(), pa.io_thread_count(), pa.default_memory_pool().backend_name),
        "duckdb": duckdb.sql("SELECT name, value FROM duckdb_settings()").fetchall(),
        "dask": repr(dask.config.config),
        "zarr": zarr.config.to_dict(),
    }


def write_files(folder):
    names = [f"item {row}" for row in range(len(X))]
    table = pd.DataFrame(X, pd.Index(names, name="id")).add_prefix("x")
    table.to_csv(folder / "table.csv")
    table.to_parquet(folder / "table.parquet")
    table.to_excel(folder / "table.xlsx")
    pd.DataFrame({"item": names, "user": np.arange(len(X)) % 7}).to_csv(folder / "log.csv", index=False)
    anndata.AnnData(scipy.sparse.csr_matrix(X), table[[]]).write_h5ad(folder / "cells.h5ad")
    scipy.io.mmwrite(folder / "matrix.mtx", scipy.sparse.coo_array(X))
    scipy.io.savemat(folder / "matrix.mat", {"X": X})


def convert_fit_and_load(folder):
    for name in "table.parquet", "table.xlsx", "cells.h5ad", "matrix.mtx", "matrix.mat":
        dmvf.convert(folder / name, folder / f"{name}.zarr", samples="rows")
    content = dmvf.convert(folder / "table.csv", folder / "content.zarr")
    clicks = dmvf.convert(folder / "log.csv", folder / "clicks.zarr", row_id="item", column_id="user")
    dmvf.LCE(2, max_iter=2, random_state=0).fit(content, clicks[:]).save(folder / "lce.zarr")
    dmvf.DeepMVC(2, max_iter=2, random_state=0).fit(content).save(folder / "deepmvc.zarr")
    return dmvf.load(folder / "lce.zarr"), dmvf.load(folder / "deepmvc.zarr")


def test_conversions_fits_and_loads_change_no_setting(tmp_path):
    write_files(tmp_path)
    code = "import sys, tests.test_process_state as t; t.compare_states(t.Path(sys.argv[1]))"
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[1], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def compare_states(folder):
    """Runs in a fresh process, where no earlier test has made the change already."""
    # Libraries add warning filters and the like when they are imported, which dmvf does on demand.
    for module in pkgutil.walk_packages(dmvf.__path__, "dmvf."):
        if module.name.split(".")[1] in ("readers", "lce", "deepmvc"):
            importlib.import_module(module.name)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    before = process_state()
    models = convert_fit_and_load(folder)
    changes = {name: (before[name], now) for name, now in process_state().items() if now != before[name]}
    assert not changes, f"{changes}, while {models} are loaded"


def test_long_cells_are_parsed_while_other_threads_keep_their_limit():
    limit = csv.field_size_limit()
    records = parse_records([f'"{"a" * (limit + 1)}",b\n', "c,d\n"], ",", True, 1, "table")
    assert [(len(cells[0]), csv.field_size_limit()) for _, cells in records] == [(limit + 1, limit), (1, limit)]


def test_an_interrupted_cluster_leaves_dask_logging_as_it_was():
    logger, config = logging.getLogger("distributed"), {"kind": "local", "workers": 1}
    importlib.import_module("distributed")  # It sets the level itself.
    level = logger.level
    with pytest.raises(KeyboardInterrupt), dmvf.connect(config):
        raise KeyboardInterrupt
    assert logger.level == level < logging.CRITICAL
