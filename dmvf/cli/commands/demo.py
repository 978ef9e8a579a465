"""`dmvf demo`."""

import argparse

import dmvf
from dmvf.cli.arguments import add_computing, computing_of
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result


def register(commands: Commands) -> None:
    add_computing(commands.add("demo", "run both methods on small data, from Zarr", _demo))


def _demo(arguments: argparse.Namespace) -> Result:
    scores = dmvf.workflows.run_demo(computing_of(arguments))
    text = (
        "DeepMVC on 1,797 handwritten digits in three views:\n"
        "  accuracy {accuracy:.3f}, NMI {nmi:.3f}, purity {purity:.3f}, ARI {ari:.3f}\n"
        "LCE on 4,000 synthetic items, ranking users for 500 new ones:\n"
        "  NDCG {ndcg:.3f}; ranking by popularity gives {popularity_ndcg:.3f}"
    )
    return Result(scores, text.format(**scores["deepmvc"], **scores["lce"]))
