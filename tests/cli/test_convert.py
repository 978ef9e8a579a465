import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import dmvf
from dmvf.cli import main
from dmvf.options import READING
from dmvf.readers.reading import Reading


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_text("item,title\nc,red fox\na,red hen\nb,blue hen\n")
    Path("log.csv").write_text("user,item,stars\n007,a,5\n7,c,2\n007,a,1\n")

    def run(command, code=0):
        assert main([*command.split(), "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run


def test_every_reading_option_is_on_the_command_line():
    assert {option.name for option in READING} == {field.name for field in fields(Reading)}


def test_convert(run):
    assert "--column-id" in run("convert log.csv -o a.zarr", code=2)["error"]
    command = "convert log.csv -o a.zarr --row-id item --column-id user --value stars"
    (view,) = run(command)["views"]
    assert (view["first_row_ids"], view["first_column_ids"]) == (["a", "c"], ["007", "7"])
    assert np.asarray(dmvf.open_matrix("a.zarr")).tolist() == [[6, 0], [0, 2]]
    assert "--overwrite" in run(command, code=2)["error"]


def test_commands_take_files_directly(run):
    Path("edges.csv").write_text("source,target\nb,a\n")
    reading = "--text title --row-id item --row-id source --column-id user --column-id target --value stars"
    files = "--content items.csv --interactions log.csv --graph edges.csv --undirected"
    run(f"fit lce {files} {reading} --n-components 2 --random-state 0 -o m.zarr")
    content, interactions = [[0, 1, 0, 1], [0, 0, 1, 1], [1, 0, 1, 0]], [[0, 2], [6, 0], [0, 0]]
    expected = dmvf.LCE(2, random_state=0).fit(content, interactions, [[0, 0, 0], [0, 0, 1], [0, 1, 0]])
    np.testing.assert_allclose(dmvf.load("m.zarr").embedding_, expected.embedding_, atol=1e-8)
    Path("new.csv").write_text("item,title\nz,a fox\n")
    run("recommend m.zarr --content new.csv -n 1 -o top.csv")
    assert Path("top.csv").read_text().splitlines()[1].startswith('"z",1,"7",')
    assert run("report m.zarr") == {"output": "m.html"}
    assert "title:fox" in Path("m.html").read_text(encoding="utf-8")
    assert not [path for path in Path().iterdir() if "dmvf" in path.name]
