import hashlib
import json
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmvf
from dmvf.cli import main

JOBS = Path(__file__).parents[2] / "scripts" / "jobs"
LCE = """\
method: lce
output: out
inputs:
  content: {path: films.csv, text: title}
  interactions: {path: likes.csv, row_id: film, column_id: user}
hold_out: {test_size: 0.2}
fit:
  n_components: 2
  graph_weight: 0
evaluate: {n: 5, no_ridge: true}
export: {n: 3}
report: false
"""
FILMS = [f"{number:03}" for number in range(60)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Even films are about space and liked by three users, odd ones about love and liked by three others."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": FILMS, "title": ["space war", "love story"] * 30}).to_csv("films.csv", index=False)
    likes = [(f"={'even' if int(film) % 2 == 0 else 'odd'}{n}", film) for film in FILMS for n in range(3)]
    pd.DataFrame(likes, columns=["user", "film"]).sample(frac=1, random_state=0).to_csv("likes.csv", index=False)


@pytest.fixture
def run(capsys):
    def run(text, *arguments, code=0):
        Path("job.yaml").write_text(text)
        assert main(["run", "job.yaml", "--json", "--n-jobs", "1", *arguments]) == code
        return json.loads(capsys.readouterr().out)

    return run


def redone(result):
    return [name for name, step in result["steps"].items() if not step["skipped"]]


def assert_right_users(table):
    assert [user[2:-1] for user in table.user] == ["odd" if int(film) % 2 else "even" for film in table["item"]]
    assert all(user.startswith("'=") for user in table.user)  # A spreadsheet runs none of them.


def test_a_job_recommends_held_out_items_and_redoes_only_what_changed(run):
    assert redone(run(LCE)) == ["convert", "split", "fit", "evaluate", "export"]
    table = pd.read_csv("out/recommendations.csv", dtype=str)
    assert_right_users(table)
    assert table["item"].nunique() == 12
    assert not set(table["item"]) & set(np.asarray(dmvf.load("out/model.zarr").row_ids_))
    record = json.loads(Path("out/run.json").read_text())["steps"]
    assert record["convert"]["inputs"][os.path.abspath("films.csv")] == (
        hashlib.sha256(Path("films.csv").read_bytes()).hexdigest()
    )
    assert (record["fit"]["parameters"]["n_components"], record["fit"]["versions"]["numpy"]) == (2, np.__version__)
    assert record["evaluate"]["result"]["items"]["test"] == 12

    os.utime("films.csv", (0, 0))
    assert redone(run(LCE, "--max-memory", "3GB")) == []
    changed = LCE.replace("{n: 3}", "{n: 2}")
    assert [name for name, due in run(changed, "--check")["due"].items() if due] == ["export"]
    assert redone(run(changed)) == ["export"]
    shutil.rmtree("out/model.zarr")
    assert redone(run(changed)) == ["fit", "evaluate", "export"]
    Path("films.csv").write_text(Path("films.csv").read_text().replace("war", "jam"))
    assert len(redone(run(changed))) == 5


def test_the_latest_dates_are_held_out_and_the_model_knows_how_its_file_was_read(run):
    days = pd.date_range("2020-01-01", periods=60)[::-1]
    pd.DataFrame({"id": FILMS, "released": days}).to_csv("times.csv", index=False)
    run(
        LCE.replace("hold_out", "  times: times.csv\nhold_out")
        .replace("title}", "title, category_separator: +}")
        .replace("evaluate", "# ")
    )
    assert set(pd.read_csv("out/recommendations.csv", dtype=str)["item"]) == set(FILMS[:12])
    assert dmvf.load("out/model.zarr").readings_[0] == dmvf.open_matrix("out/data/content0.zarr").reading
    assert dmvf.load("out/model.zarr").readings_[0]["category_separator"] == "+"


def test_new_items_and_stores_used_in_place(run):
    dmvf.convert("films.csv", "films.zarr", text="title")
    Path("new.csv").write_text("title,id\nlove boat,101\nlost in space,100\n")
    job = LCE.replace("{path: films.csv, text: title}", "films.zarr\n  new: new.csv").replace("hold_out", "# ")
    assert redone(run(job.replace("evaluate", "# "))) == ["convert", "fit", "convert new", "export"]
    assert_right_users(pd.read_csv("out/recommendations.csv"))
    assert os.listdir("out/data") == ["interactions0.zarr"]


def test_an_interrupted_fit_resumes_unless_its_parameters_changed(run, monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("dmvf.base.model.Model.save", interrupt)
        run(LCE, code=130)
        assert main(["run", "job.yaml"]) == 130
        assert "LCE: resum" in capsys.readouterr().err
    assert redone(run(LCE.replace("n_components: 2", "n_components: 3"))) == ["fit", "evaluate", "export"]


CLUSTERING = """\
method: deepmvc
output: out
inputs: {views: {path: films.csv, text: title}}
fit: {n_clusters: 2}
export:
report: false
"""
REFIT = CLUSTERING.replace("n_clusters: 2", "n_clusters: 2, max_iter: 7")


@pytest.mark.parametrize(
    "name", ["evaluation.json", "recommendations.csv", "run.json", "split/rows.npz", "model.zarr/a"]
)
def test_a_users_file_is_never_replaced(run, name):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("mine")
    for more in [], ["--overwrite"]:
        assert name.split("/")[0] in run(LCE, *more, code=2)["error"]
    assert [(p.name, p.read_text()) for p in Path("out").rglob("*") if p.is_file()] == [(Path(name).name, "mine")]


def test_dmvfs_other_outputs_are_replaced_on_request(run):
    run(LCE)
    os.remove("out/run.json")
    assert "this job did not write it" in run(LCE, code=2)["error"]
    assert len(redone(run(LCE, "--overwrite"))) == 5
    dmvf.LCE(1).fit(np.eye(3)).save("out/model.zarr", overwrite=True)
    assert "model.zarr exists, and this job did not write it" in run(LCE, code=2)["error"]


@pytest.mark.parametrize("has_digests", [True, False])
def test_an_edited_export_is_kept(run, has_digests):
    run(CLUSTERING)
    edited = Path("out/labels.csv").read_text().replace('"000",', '"first",')
    Path("out/labels.csv").write_text(edited)
    os.utime("out/labels.csv", (later := os.path.getmtime("out/run.json") + 60, later))
    if not has_digests:
        record = json.loads(Path("out/run.json").read_text())
        Path("out/run.json").write_text(json.dumps({key: record[key] for key in ("steps", "files", "outputs")}))
    assert redone(run(CLUSTERING)) == []
    for more in [], ["--overwrite"]:
        assert "labels.csv was changed after" in run(REFIT, *more, code=2)["error"]
    assert Path("out/labels.csv").read_text() == edited
    os.rename("out/labels.csv", "out/corrected.csv")
    assert redone(run(REFIT)) == ["fit", "export"]


@pytest.mark.parametrize("link", [shutil.copy, os.symlink, os.link])
def test_a_job_never_writes_what_it_reads(run, link):
    run(here := CLUSTERING.replace("output: out", "output: ."))
    before = Path("labels.csv").read_bytes()
    link("labels.csv", "known.csv")
    job = here.replace("title}", "title}, labels: known.csv").replace("export:", "export:\nevaluate:")
    job = job.replace("known", "labels") if link is shutil.copy else job
    assert "labels.csv would change" in run(job, "--overwrite", code=2)["error"]
    assert Path("labels.csv").read_bytes() == before


def test_the_job_file_and_the_scratch_folder_are_kept_apart_too(run, capsys):
    assert "lies inside" in run(CLUSTERING, "--work-dir", "out/data/tmp", code=2)["error"]
    Path("report.html").write_text(CLUSTERING.replace("output: out", "output: .").replace("report: false", ""))
    assert main(["run", "report.html", "--overwrite"]) == 2
    assert "would change report.html" in capsys.readouterr().err


def test_no_result_of_an_earlier_model_is_left(run):
    run(LCE)
    plain = LCE.replace("evaluate", "# ").replace("{n: 3}", "{format: parquet}")
    run(plain)
    assert {"evaluation.json", "recommendations.csv"} < set(os.listdir("out"))  # The model is the same.
    Path("out/recommendations.csv").write_text("mine")
    run(plain.replace("n_components: 2", "n_components: 3"))
    kept = {"data", "split", "model.zarr", "run.json", "recommendations.parquet", "recommendations.csv"}
    assert set(os.listdir("out")) == kept
    assert "evaluate" not in json.loads(Path("out/run.json").read_text())["steps"]


def test_a_change_behind_a_link_is_seen_and_a_copied_folder_stands_alone(run):
    Path("parts").mkdir()
    os.symlink("../films.csv", "parts/0.csv")
    run(job := CLUSTERING.replace("films.csv", "parts"))
    Path("films.csv").write_text(Path("films.csv").read_text().replace("war", "jam"))
    assert redone(run(job)) == ["convert", "fit", "export"]
    shutil.copytree("out", "copy[1]")
    assert run(job, "-o", "copy[1]")["steps"]["convert"]["result"]["views"] == [
        os.path.abspath("copy[1]/data/views0.zarr")
    ]
    assert redone(run(job, "-o", "copy[1]")) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_components", "n_compnents", "line 8: fit has no key 'n_compnents'. Did you mean 'n_components'?"),
        ("export", "exprot", "Did you mean 'export'?"),
        ("lce", "LCD", "Did you mean 'lce'?"),
        ("n_components: 2", "n_components: 2.5", "line 8: n_components is '2.5', which is not a whole number"),
        ("n_components: 2", "n_components: 0", "n_components is 0"),
        ("graph_weight: 0", "n_components: 3", "line 9: fit has n_components twice"),
        ("text: title", "text: titel", "Did you mean 'title'?"),
        ("films.csv", "absent.csv", "absent.csv does not exist"),
        ("{n: 3}", "{format: xlsx}", "line 11: format cannot be 'xlsx'"),
        ("{n: 3}", "{n: 0}", "line 11: n is 0"),
        ("0.2", "2", "line 6: test_size is 2.0"),
        ("hold_out", "# ", "export needs its items"),
        ("  interactions", "  # ", "hold_out needs interactions"),
        ("report: false", "resources: {max_memory: lots}", "line 12: max_memory is 'lots'"),
        ("output: out", "output: [", "not valid YAML"),
        ("method", "metod", "line 1: the job has no key 'metod'. Did you mean 'method'?"),
        ("output: out", "", "the job lacks output"),
        ("graph_weight: 0", "graph_weight: -1", "line 9: graph_weight is -1"),
        ("graph_weight: 0", "preprocess:", "line 9: preprocess needs one value"),
        ("no_ridge: true", "no-ridge: maybe", "line 10: no_ridge is 'maybe'. It must be true or false"),
        ("no_ridge: true", "test_size: 0.3", "line 10: evaluate scores the items of hold_out"),
        ("{n: 3}", "3", "line 11: export needs lines of `key: value`"),
        ("{n: 3}", "&loop {n: *loop}", "line 11: n is nested too deeply"),
        ("{n: 3}", "{user: a}", "line 11: user does not apply to what: users"),
        ("path: likes.csv, ", "", "line 5: interactions lacks path"),
        ("hold_out", "  graph: [films.csv, likes.csv]\nhold_out", "line 6: graph has 2 files. Name one"),
        ("{path: films.csv, text: title}", "\n  - films.csv\n  - {path: films.csv, txt: a}", "line 6: content has no"),
    ],
)
def test_a_job_is_checked_before_it_starts(run, old, new, message):
    assert message in run(LCE.replace(old, new), code=2)["error"]
    assert not Path("out").exists()


def test_the_faults_of_a_file_are_listed_in_its_order(run):
    job = "report: {titel: a}\n" + LCE.replace("report: false", "").replace("0.2", "x").replace("{n: 3}", "{n: y}")
    assert [line.split(":")[0] for line in run(job, code=2)["error"].splitlines()] == [
        f"job.yaml, line {number}" for number in (1, 7, 12)
    ]


def test_the_record_holds_only_what_the_file_says():
    """A folder stays up to date only while its settings are spelled as they were when it was written."""
    Path("odd.csv").write_text("id,007,no,x\n" + "".join(f"{film},1,2,{int(film) % 2}\n" for film in FILMS))
    Path("job.yaml").write_text(
        "method: deepmvc\noutput: out\ninputs: {views: {path: odd.csv, ignore: [007, no], labels: none}}\n"
        "fit: {n-clusters: 2, hidden_layer_sizes: 3, preprocess: null, tol: 1e-3}\nexport: yes\nreport: no\n"
    )
    steps = dmvf.workflows.run_job(Path("job.yaml"))["steps"]
    fit = {"n_clusters": 2, "hidden_layer_sizes": [3], "preprocess": None, "tol": 0.001}
    assert {name: step["parameters"] for name, step in steps.items()} == {
        "convert": {"views": [{"path": os.path.abspath("odd.csv"), "ignore": ["007", "no"], "labels": False}]},
        "fit": {"method": "deepmvc", "random_state": 0, **fit},
        "export": {"format": "csv"},
    }
    assert not any(dmvf.workflows.check_job("job.yaml")["due"].values())


def test_the_commands_resources_override_the_jobs(run, monkeypatch):
    joined = []
    monkeypatch.setattr(dmvf, "connect", lambda *file, scheduler: joined.append((*file, scheduler)) or nullcontext())
    Path("cluster.yaml").touch()
    job = CLUSTERING + "resources: {max_memory: 3GB, n_jobs: 2, cluster: cluster.yaml}\n"
    run(job)
    run(job, "--overwrite", "--scheduler", "other")
    assert joined == [(os.path.abspath("cluster.yaml"), None), (None, "other")]
    model = dmvf.load("out/model.zarr")
    assert (model.max_memory, model.n_jobs) == ("3GB", 1)


def test_a_clustering_job(run):
    Path("kinds.csv").write_text("id,kind\n" + "".join(f"{film},{'ab'[int(film) % 2]}\n" for film in FILMS[::-1]))
    views = "[{path: films.csv, text: title}, {path: likes.csv, row_id: film, column_id: user}]"
    job = f"method: deepmvc\noutput: out\ninputs:\n  views: {views}\n  labels: kinds.csv\nfit: {{n_clusters: 2}}\n"
    steps = run(job + "evaluate:\nexport: {format: parquet}\n")["steps"]
    assert steps["evaluate"]["result"]["scores"]["DeepMVC"]["accuracy"] == 1
    table = pd.read_parquet("out/labels.parquet")
    assert (list(table.id), table.label[::2].nunique(), table.label.nunique()) == (FILMS, 1, 2)
    assert "k-means start" in Path("out/report.html").read_text(encoding="utf-8")


def test_labels_are_paired_by_a_column_that_only_they_show_to_be_ids(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"patient": rng.permutation(1000)[:40] + 1000, "x": rng.normal([0, 9] * 20)})
    table.to_csv("view.csv", index=False)
    table.assign(x=["a", "b"] * 20).rename(columns={"x": "kind"}).sample(frac=1, random_state=0).to_csv(
        "kinds.csv", index=False
    )
    job = CLUSTERING.replace("{path: films.csv, text: title}", "view.csv, labels: kinds.csv") + "evaluate:\n"
    assert run(job)["steps"]["evaluate"]["result"]["scores"]["DeepMVC"]["accuracy"] == 1
    assert list(pd.read_csv("out/labels.csv").id) == list(table.patient)


@pytest.mark.parametrize(("job", "folder"), [("movielens", "coldstart/movielens-small"), ("bbc", "multiview")])
def test_the_examples_fit_the_public_data(run, real_data, job, folder):
    assert all(run((JOBS / f"{job}.yaml").read_text(), "--check", "--data", str(real_data / folder))["due"].values())
