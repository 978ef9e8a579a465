"""Each command's peak resident size beside its `max_memory`, on inputs that strain it."""

import sys
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from benchmarks.harness import Setting

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests import budgets


def _as_case(scenario: budgets.Scenario) -> Callable[[Setting], None]:
    @wraps(scenario)
    def case(setting: Setting) -> None:
        print("  budget    peak")
        with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
            for run in budgets.run_scenario(scenario, Path(folder), setting.scale):
                outcome = "refused" if run.named_budget else "failed" if run.exit_code else f"{run.seconds:.1f} s"
                print(f"{run.budget / 1e6:8,.0f}{run.peak / 1e6:8,.0f} MB {outcome:>8}  {run.command}", flush=True)

    return case


CASES = [_as_case(scenario) for scenario in budgets.SCENARIOS]
