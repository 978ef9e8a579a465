"""Time DeepMVC's default fit from Zarr, and measure each start's memory. Run one measurement in a process.

python scripts/benchmark_clustering.py FOLDER write --rows 10000000
python scripts/benchmark_clustering.py FOLDER time --rows 10000000 --max-memory 2GB
python scripts/benchmark_clustering.py FOLDER fit --rows 10000000 --max-memory 1GB --init layerwise --max-iter 2
"""

import argparse
from pathlib import Path

from measuring import PART_ROWS, peak_memory, seconds

import dmvf

WIDTHS, N_CLUSTERS = (64, 136), 10


def write_views(folder: Path, n_rows: int) -> list[Path]:
    """Write planted clusters and their labels, once. Parts repeat: drawing them all takes longer than any fit."""
    paths = [folder / f"{name}.zarr" for name in ("view0", "view1", "labels")]
    if not paths[-1].exists():
        made = [
            dmvf.datasets.make_clusters(PART_ROWS, WIDTHS, N_CLUSTERS, noise=2, dtype="f4", part=p) for p in range(4)
        ]
        parts = [[*views, labels[:, None]] for views, labels in made]
        for index, path in enumerate(paths):
            blocks = (parts[row // PART_ROWS % 4][index][: n_rows - row] for row in range(0, n_rows, PART_ROWS))
            dmvf.write_matrix(blocks, path, overwrite=True)
    return paths[:-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the data is written, 800 bytes a row")
    parser.add_argument("task", choices=["write", "time", "fit"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--max-memory", default="2GB")
    parser.add_argument("--init", default="auto")
    parser.add_argument("--max-iter", type=int, default=100)
    arguments = parser.parse_args()
    folder = arguments.folder / str(arguments.rows)
    folder.mkdir(parents=True, exist_ok=True)
    views = write_views(folder, arguments.rows)
    if arguments.task == "write":
        return

    def make(**settings: object) -> dmvf.DeepMVC:
        resources = {"max_memory": arguments.max_memory, "work_dir": folder}
        return dmvf.DeepMVC(N_CLUSTERS, init=arguments.init, random_state=0, **resources, **settings)

    if arguments.task == "time":
        make(max_iter=1).fit([dmvf.open_matrix(view)[:1000] for view in views])  # Compile.
    model = make(max_iter=arguments.max_iter)
    total = seconds(lambda: model.fit(views))
    peak, accuracy = peak_memory(), dmvf.metrics.accuracy(dmvf.open_matrix(folder / "labels.zarr"), model.labels_)
    print(
        f"{arguments.rows:,} rows, {arguments.init}: {total:.1f} s, {model.n_iter_} iterations, "
        f"peak {peak / 1e6:.0f} MB, accuracy {accuracy:.4f}"
    )
    if arguments.task == "time":
        del model
        short, long = (seconds(lambda n=n: make(max_iter=n, tol=0).fit(views)) for n in (1, 7))
        iteration = (long - short) / 6
        rest = short - iteration
        print(f"an iteration {iteration:.2f} s; all else {rest:.1f} s, or {rest / iteration:.1f} iterations")


if __name__ == "__main__":
    main()
