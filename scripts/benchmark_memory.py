"""Fit data far larger than the memory budget, at a tenth of the size and at full size.

Each fit runs in a process of its own, start included, and reports its peak resident memory and the time and
bytes read and written per iteration. Linux only. The stores stay in FOLDER for the next run.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import measuring
import psutil

import dmvf

# Rows in 1 GB of input.
ROWS_PER_GB = {"deepmvc": 976_563, "deepmvc-layerwise": 976_563, "lce": 1_180_000}


def write_inputs(case: str, folder: Path, gigabytes: float) -> list[Path]:
    n_rows = int(gigabytes * ROWS_PER_GB[case])
    folder = folder / f"{case.partition('-')[0]}-{n_rows}"
    if case == "lce":
        return [*measuring.write_items(folder, n_rows), measuring.write_random_graph(folder, n_rows)]
    return measuring.write_cluster_views(folder, n_rows, (160, 96), 16)


def fit(case: str, paths: list[Path], budget: str, n_iter: int) -> None:
    """Runs in the child. The parent reads its progress lines, and then this result."""
    settings = {"max_memory": budget, "max_iter": n_iter, "tol": 0, "random_state": 0, "verbose": 1}
    settings["work_dir"] = paths[0].parent
    if case == "lce":
        model = dmvf.LCE(32, **settings).fit(*paths)
        extra = f"W is {model.embedding_.nbytes / 1e9:.2f} GB"
    else:
        model = dmvf.DeepMVC(16, init=case.partition("-")[2] or "auto", **settings).fit(paths)
        truth = dmvf.open_matrix(paths[0].parent / "labels.zarr")
        extra = f"accuracy {dmvf.metrics.accuracy(truth, model.labels_):.4f}"
    print(json.dumps({"peak": measuring.peak_memory(), "extra": extra}))


def measure(case: str, gigabytes: float, arguments: argparse.Namespace) -> None:
    paths = write_inputs(case, arguments.folder, gigabytes)
    command = [sys.executable, __file__, str(arguments.folder), "--case", case, "--max-memory", arguments.max_memory]
    command += ["--iterations", str(arguments.iterations), "--fit", *map(str, paths)]
    began, marks = time.perf_counter(), []
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
        for line in child.stdout:
            if ": iteration " in line:
                counters = child.io_counters()
                marks.append((time.perf_counter(), counters.read_chars + counters.write_chars))
    if child.returncode:
        sys.exit(line)
    result, size = json.loads(line), sum(dmvf.open_matrix(path).nbytes for path in paths)
    seconds, moved = ((last - first) / (len(marks) - 1) for first, last in zip(marks[0], marks[-1], strict=True))
    print(
        f"{case}, {len(dmvf.open_matrix(paths[0])):,} rows, {size / 1e9:.2f} GB: peak {result['peak'] / 1e6:.0f} MB; "
        f"{seconds:.2f} s and {moved / 1e9:.2f} GB an iteration; {time.perf_counter() - began:.0f} s in all; "
        + result["extra"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--case", action="append", choices=ROWS_PER_GB, help="may repeat (default: all)")
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.8, 8.0])
    parser.add_argument("--max-memory", default="1GB")
    parser.add_argument("--iterations", type=int, default=4)
    parser.add_argument("--fit", nargs="+", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for case in arguments.case or ROWS_PER_GB:
        if arguments.fit:
            fit(case, arguments.fit, arguments.max_memory, arguments.iterations)
        else:
            for gigabytes in arguments.gigabytes:
                measure(case, gigabytes, arguments)


if __name__ == "__main__":
    main()
