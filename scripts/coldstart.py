"""Measure cold-item recommendation on three public data sets.

python scripts/coldstart.py DATA authors     # the authors' NIPS experiment
python scripts/coldstart.py DATA table       # LCE's defaults beside the baselines
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from sklearn.preprocessing import normalize

import dmvf
from dmvf.model_selection import evaluate_lce

SETS = ("nips12", "movielens-small", "citeulike-t")


@dataclass(frozen=True)
class DataSet:
    content: scipy.sparse.csr_array
    interactions: scipy.sparse.csr_array
    split: dict[str, np.ndarray]  # the rows of "train", "validation" and "test"
    n_components: int


def read_nips(folder: Path) -> tuple[scipy.sparse.csr_array, scipy.sparse.csr_array, np.ndarray]:
    """Return papers × words, papers × authors, and which of the 13 volumes each paper is in."""
    tokens = scipy.io.loadmat(folder / "bagofwords_nips.mat")
    papers, words = (tokens[name].ravel().astype(np.int32) - 1 for name in ("DS", "WS"))
    counts = scipy.sparse.csr_array((np.ones(len(papers)), (papers, words)))
    authors = scipy.sparse.csr_array(scipy.io.loadmat(folder / "authordoc_nips.mat")["AD"].T, dtype=float)
    return counts, authors, scipy.sparse.csr_array(scipy.io.loadmat(folder / "T.mat")["T"]).toarray() > 0


def load(data: Path, name: str) -> DataSet:
    folder = data / "coldstart" / name
    if name == "nips12":
        counts, authors, volumes = read_nips(folder)
        # One paper is in two volumes. It counts in the later.
        last = 12 - np.argmax(volumes[:, ::-1], axis=1)
        parts = {"train": last < 11, "validation": last == 11, "test": last == 12}
        return DataSet(counts, authors, {part: np.flatnonzero(rows) for part, rows in parts.items()}, 500)
    matrices = (scipy.sparse.csr_array(scipy.sparse.load_npz(folder / f"{m}.npz")) for m in ("content", "interactions"))
    return DataSet(*matrices, dict(np.load(folder / "split.npz")), 100 if name == "movielens-small" else 500)


def repeat_authors_experiment(arguments: argparse.Namespace) -> None:
    counts, authors, volumes = read_nips(arguments.data / "coldstart" / "nips12")
    train, test = np.flatnonzero(volumes[:, :12].any(axis=1)), np.flatnonzero(volumes[:, 12])
    authors = authors[:, authors[train].sum(axis=0) > 0]
    idf = np.log(len(train) / ((counts[train] > 0).sum(axis=0) + np.finfo(float).eps))
    content, interactions = normalize(counts @ scipy.sparse.diags_array(idf)), normalize(authors[train])

    profiles = normalize(normalize(interactions.T) @ content[train])
    print(f"profile baseline: {dmvf.metrics.ndcg(content[test] @ profiles.T, authors[test]):.6f}, published 0.386189")
    for seed in arguments.seeds:
        model = dmvf.LCE(500, solver="mu", preprocess=None, scoring="clipped", max_iter=150, tol=0, atol=0.001)
        model.set_params(random_state=seed, n_jobs=arguments.n_jobs, dtype=arguments.dtype)
        ndcg = dmvf.metrics.ndcg(model.fit(content[train], interactions).predict(content[test]), authors[test])
        print(f"LCE, seed {seed}: {ndcg:.6f} after {model.n_iter_} iterations, published 0.424008", flush=True)


def print_table(arguments: argparse.Namespace) -> None:
    for name in arguments.sets:
        data, runs = load(arguments.data, name), []
        for seed in arguments.seeds:
            model = dmvf.LCE(data.n_components, random_state=seed, n_jobs=arguments.n_jobs, dtype=arguments.dtype)
            ridge = not runs and not arguments.no_ridge
            runs.append(evaluate_lce(model, data.content, data.interactions, split=data.split, ridge=ridge))
            print(f"{name}, seed {seed}: {show(runs[-1]['scores']['lce'])}", flush=True)
        mean = {key: np.mean([run["scores"]["lce"][key] for run in runs]) for key in runs[0]["scores"]["lce"]}
        for method, scores in (runs[0]["scores"] | {"lce": mean}).items():
            print(f"{name}, {method}: {show(scores)}", runs[0]["ridge"] if method == "ridge" else "", flush=True)


def show(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in scores.items())


def main() -> None:
    modes = {"authors": repeat_authors_experiment, "table": print_table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds coldstart/")
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--no-ridge", action="store_true")
    parser.add_argument("--dtype", choices=["float32", "float64"])
    parser.add_argument("--n-jobs", type=int)
    arguments = parser.parse_args()
    modes[arguments.mode](arguments)


if __name__ == "__main__":
    main()
