"""What holds for every command. The commands and their arguments are read from `--help`, as a user finds them."""

import inspect
import itertools
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import dmvf
from dmvf import options, workflows
from dmvf.cli import main


@pytest.fixture
def pages(monkeypatch, capsys):
    """Each command's help, by its words."""
    monkeypatch.setenv("COLUMNS", "10000")
    monkeypatch.setenv("NO_COLOR", "1")
    found, waiting = {}, [()]
    for words in waiting:
        with pytest.raises(SystemExit):
            main([*words, "--help"])
        page = capsys.readouterr().out
        if inner := re.findall(r"^    (\w+)", page, re.MULTILINE):
            waiting += [(*words, word) for word in inner]
        else:
            found[words] = page
    return found


def test_every_option_has_help(pages):
    assert {("fit", "lce"), ("sweep", "deepmvc"), ("run",)} < set(pages)
    for words, page in pages.items():
        entries = re.findall(r"^  \S.*(?:\n   .*)?", page, re.MULTILINE)
        arguments = [entry.strip() for entry in entries if not entry.endswith(".")]
        assert len(arguments) >= 3
        assert [entry for entry in arguments if not re.search(r"\s\s\S", entry)] == [], words


def test_no_command_writes_over_any_path_that_it_is_given(pages, tmp_path, monkeypatch, capsys):
    """Each argument that takes a path is given the output's, by way of a link."""
    monkeypatch.chdir(tmp_path)
    dmvf.write_matrix(np.eye(2), "store")
    os.symlink("store", "link")
    tried = set()
    for words, page in pages.items():
        usage = page.splitlines()[0]
        flags = re.findall(r"(-[\w-]+) (?:PATH|FILE|MODEL)\b", usage)
        positional = re.findall(r" (model|FILE)(?: \[FILE \.\.\.\])?$", usage)
        required = [*re.findall(r" (-[\w-]+) PATH", re.sub(r"\[.*?\]", "", usage)), *positional]
        written = [flag for flag in flags if flag in ("-o", "--checkpoint")]
        read = [name for name in (*flags, *positional) if name not in written]
        for output, name in itertools.product(written, read):
            values = {other: f"other{other}" for other in required} | {name: "link", output: "store"}
            line = [word for key, value in values.items() for word in ([value] if key in positional else [key, value])]
            assert main([*words, *line, "--json"]) == 2
            assert "Writing store would change link" in json.loads(capsys.readouterr().out)["error"], (words, name)
            tried.add(name.lstrip("-"))
    assert tried >= {"like", "scores", "split", "times", "mask", "exclude", "cluster", "model", "FILE", "graph"}


@pytest.mark.parametrize(("estimator", "described"), [("LCE", options.LCE), ("DeepMVC", options.DEEPMVC)])
def test_every_parameter_is_an_option_with_the_same_default(estimator, described):
    defaults = getattr(dmvf, estimator)().get_params()
    for name in ("checkpoint", "verbose", *(option.name for option in options.RESOURCES)):
        del defaults[name]
    assert {option.name: option.default for option in described} == defaults


@pytest.mark.parametrize(
    ("function", "described"),
    [
        (workflows.recommend, options.RECOMMENDING),
        (workflows.evaluate_lce, [options.SCORED_LENGTH]),
        (workflows.sweep_lce, [options.SCORED_LENGTH]),
        (workflows.HoldOut, [options.SPLIT_SEED]),
        (dmvf.model_selection.split_items, options.SPLIT_SIZES),
    ],
)
def test_help_shows_the_defaults_that_apply(function, described):
    parameters = inspect.signature(function).parameters
    assert [option.default for option in described] == [parameters[option.name].default for option in described]


@pytest.mark.parametrize("words", [[], ["run"], ["fit", "lce"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "dmvf", *words, "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "dask", "sklearn", "pydantic", "yaml"}


_CALLER = """
import gc, json, os, signal, sys, warnings
import dask, dmvf.cli, dmvf.workflows
from dmvf.engine.resources import is_command

def state():
    return {
        "stdout": sys.stdout.errors,
        "gc": gc.get_threshold(),
        "environment": dict(os.environ),
        "is_command": is_command.is_set(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warnings": warnings.showwarning,
        "dask": repr(dask.config.get("dmvf", None)),
    }

entry, before = getattr(dmvf.cli, sys.argv.pop(1)), state()
assert entry() == 0
print(json.dumps([name for name, value in state().items() if value != before[name]]))
"""


@pytest.mark.parametrize(
    ("entry", "changed"), [("main", []), ("console_script", ["stdout", "gc", "environment", "is_command"])]
)
def test_only_the_console_script_changes_its_process(entry, changed, tmp_path, monkeypatch):
    monkeypatch.delenv("ARROW_DEFAULT_MEMORY_POOL", raising=False)
    dmvf.LCE(1, max_iter=1, graph_weight=0).fit(np.eye(3)).save(tmp_path / "model")
    words = ["transform", tmp_path / "model", "-o", tmp_path / "table.csv"]
    printed = subprocess.check_output([sys.executable, "-c", _CALLER, entry, *words], text=True)
    assert json.loads(printed.splitlines()[-1]) == changed
