"""Each command's peak resident size, in a process of its own, against its `max_memory`."""

import sys
import tempfile
from pathlib import Path

import pytest

from tests import budgets

# The share of each scenario's full size that is still large enough to show anything that is held whole.
SCALES = {
    budgets.many_samples: 0.4,
    budgets.long_sample_ids: 0.3,
    budgets.many_users: 0.25,
    budgets.urls_as_ids: 0.1,
    budgets.long_item_ids: 0.1,
    budgets.large_model: 0.5,
    budgets.many_names: 0.25,
    budgets.hubs: 0.2,
    budgets.wide_table: 0.2,
    budgets.huge_word: 1,
    budgets.matlab_file: 0.6,
    budgets.demo: 1,
}
MAY_BE_REFUSED = (budgets.large_model, budgets.many_names, budgets.hubs, budgets.matlab_file)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("scenario", budgets.SCENARIOS)
def test_commands_stay_within_their_budget_or_name_one_that_is_enough(scenario, tmp_path):
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:  # pytest would keep gigabytes.
        runs = list(budgets.run_scenario(scenario, Path(folder), SCALES[scenario]))
    assert [(run.command, run.peak) for run in runs if run.peak > run.budget] == []
    # A refusal is followed by a second run, which takes its place.
    judged = {run.command: run for run in runs}.values() if scenario in MAY_BE_REFUSED else runs
    assert [(run.command, run.message) for run in judged if run.exit_code] == []
