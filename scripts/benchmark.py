"""Time dmvf beside its peers, on the same data, dtype and cores. Needs the extra "bench"."""

import argparse
import importlib
import os
import pkgutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import benchmarks
from benchmarks.harness import Setting


def find_cases() -> dict[str, Callable[[Setting], None]]:
    cases = {}
    for module in pkgutil.iter_modules(benchmarks.__path__):
        for case in getattr(importlib.import_module(f"benchmarks.{module.name}"), "CASES", ()):
            cases[f"{module.name}.{case.__name__}".replace("_", "-")] = case
    return cases


def main() -> None:
    cases = find_cases()
    listing = "\n".join(f"  {name:<28}{(case.__doc__ or '').splitlines()[0]}" for name, case in cases.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"cases:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", metavar="NAME", help="a case, or a suite: the part before the dot")
    parser.add_argument("--folder", type=Path, help="where to keep generated data (default: a temporary folder)")
    parser.add_argument("--public-data", type=Path, help="the folder of public data sets, for the cases that use them")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--seed", type=int, default=0, help="draws other data")
    arguments = parser.parse_args()
    chosen = {name: [c for c in cases if name in (c, c.partition(".")[0])] for name in arguments.names}
    if unknown := [name for name, found in chosen.items() if not found]:
        parser.error(f"there is no case or suite {unknown[0]!r}; --help lists them")

    # The peers warn that they have not converged.
    os.environ["PYTHONWARNINGS"] = "ignore"
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for found in chosen.values():
            for name in found:
                print(f"\n== {name}", flush=True)
                cases[name](Setting(folder, arguments.public_data, arguments.scale, arguments.seed))


if __name__ == "__main__":
    main()
