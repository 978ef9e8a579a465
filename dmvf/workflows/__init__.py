"""Plain functions from files to results, which both the commands and job files call.

Paths are text, and may be URLs. Each function first refuses to write over or around what it reads, and
returns what its command prints with `--json`; `plan` returns a plan, whose `to_dict` is that.
"""

from dmvf.workflows.applying import predict, transform
from dmvf.workflows.computing import Computing
from dmvf.workflows.demo import run_demo
from dmvf.workflows.evaluating import (
    HoldOut,
    evaluate_deepmvc,
    evaluate_lce,
    score_saved_deepmvc,
    sweep_deepmvc,
    sweep_lce,
)
from dmvf.workflows.fitting import fit, plan
from dmvf.workflows.inputs import DeepMVCFiles, LCEFiles
from dmvf.workflows.jobs import check_job, run_job
from dmvf.workflows.preparing import build_graph, convert
from dmvf.workflows.recommending import describe_components, recommend
from dmvf.workflows.reporting import report

__all__ = [
    "Computing",
    "DeepMVCFiles",
    "HoldOut",
    "LCEFiles",
    "build_graph",
    "check_job",
    "convert",
    "describe_components",
    "evaluate_deepmvc",
    "evaluate_lce",
    "fit",
    "plan",
    "predict",
    "recommend",
    "report",
    "run_demo",
    "run_job",
    "score_saved_deepmvc",
    "sweep_deepmvc",
    "sweep_lce",
    "transform",
]
