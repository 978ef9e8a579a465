"""Kill workers or the driver at random moments, and check each result against an undisturbed one, bit for bit.

Run it from a clone, with the extra "test" installed. The scheduler and two workers are processes on loopback.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import trials
from tests.servers import DaskProcesses, Servers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--method", action="append", choices=["lce", "deepmvc"], help="default: both, in turn")
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    with Servers() as servers:
        processes, folder, jobs = DaskProcesses(servers), servers.folder, {}
        processes.add_worker()
        processes.add_worker()
        for method in arguments.method or ["lce", "deepmvc"]:
            jobs[method] = [*trials.write_job(method, folder), trials.cluster_option(trials.joining(processes), folder)]
            trials.Command(*jobs[method], "-o", folder / method).finish()
        cases = itertools.islice(itertools.cycle(itertools.product(trials.VICTIMS, jobs)), arguments.trials)
        for number, (victim, method) in enumerate(cases, 1):
            trials.disturb(jobs[method], folder / f"trial{number}", victim, processes, random)
            trials.assert_identical(folder / f"trial{number}", folder / method)
            print(f"trial {number}: {method}, killed {victim}: identical")


if __name__ == "__main__":
    main()
