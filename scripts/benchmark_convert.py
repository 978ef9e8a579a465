"""Time `dmvf convert` on a shuffled log, beside DuckDB sorting the same log to Parquet.

    python scripts/benchmark_convert.py FOLDER [--rows 200000000] [--max-memory 2GB]

The log is made in FOLDER once and kept. Each program runs in a process of its own, with every core.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

SORT = """
import duckdb, sys
log, output, memory = sys.argv[1:]
settings = {"memory_limit": memory, "temp_directory": output + ".tmp", "autoinstall_known_extensions": False}
database = duckdb.connect(config=settings).execute("SET enable_progress_bar = false")
database.read_parquet(log).order('item, "user"').write_parquet(output)
"""


def make_log(path: Path, n_rows: int) -> None:
    """An item for 200 rows, some far more popular than others, and a user for 40. IDs are scattered."""
    random, draft = np.random.default_rng(0), path.with_suffix(".partial")
    items, users = (random.choice(10**12, max(n_rows // share, 1), replace=False) for share in (200, 40))
    schema = pyarrow.schema({"user": pyarrow.int64(), "item": pyarrow.int64(), "value": pyarrow.float32()})
    with pyarrow.parquet.ParquetWriter(draft, schema, use_dictionary=["value"]) as writer:
        for start in range(0, n_rows, 10**6):
            n = min(10**6, n_rows - start)
            chosen = items[(random.random(n) ** 2 * len(items)).astype(int)]
            writer.write_table(
                pyarrow.table([random.choice(users, n), chosen, random.integers(1, 6, n)], schema=schema)
            )
    draft.rename(path)


def measure(name: str, *arguments: object) -> float:
    began = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, arguments)]).pid, 0)
    seconds = time.monotonic() - began
    if status:
        sys.exit(f"{name} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{name}: {seconds:.1f} s, peak resident memory {peak / 1e9:.2f} GB", flush=True)
    return seconds


def check(log: Path, store: Path) -> None:
    import dmvf

    expected = sum(batch[0].to_numpy().sum(dtype=float) for batch in _values(log))
    found = sum(block.data.sum(dtype=float) for block in dmvf.open_matrix(store).stream())
    if found != expected:
        sys.exit(f"The matrix adds up to {found}, and the log to {expected}.")


def _values(log: Path):
    return pyarrow.parquet.ParquetFile(log).iter_batches(1 << 20, columns=["value"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=200_000_000)
    parser.add_argument("--max-memory", default="2GB")
    parser.add_argument("--run", nargs="*", choices=["dmvf", "duckdb"], default=["dmvf", "duckdb"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    log, seconds = arguments.folder / f"log-{arguments.rows}.parquet", {}
    if not log.exists():
        make_log(log, arguments.rows)
    if "dmvf" in arguments.run:
        store, roles = arguments.folder / "log.zarr", ["--row-id", "item", "--column-id", "user", "--value", "value"]
        command = ["-m", "dmvf", "convert", log, "-o", store, "--overwrite", "--max-memory", arguments.max_memory]
        seconds["dmvf"] = measure("dmvf convert", *command, *roles)
        check(log, store)
        shutil.rmtree(store)
    if "duckdb" in arguments.run:
        output = arguments.folder / "sorted.parquet"
        seconds["duckdb"] = measure("DuckDB's sort", "-c", SORT, log, output, arguments.max_memory)
        output.unlink()
    if len(seconds) == 2:
        print(f"dmvf takes {seconds['dmvf'] / seconds['duckdb']:.2f} times as long.")


if __name__ == "__main__":
    main()
