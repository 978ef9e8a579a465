"""Rows are paired by their IDs, whatever holds them, and by position only when nothing could be an ID."""

import datetime
import decimal
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import dmvf
from dmvf.cli import main
from dmvf.errors import InputError
from dmvf.model_selection import evaluate_deepmvc, evaluate_lce, split_items

N = 30
RANDOM = np.random.default_rng(0)
CLASSES = np.arange(N) % 3
NUMBERS = RANDOM.choice(np.arange(10**10, 10**10 + 999), N, replace=False)
TEXTS = np.array([f"P{number:03}" for number in RANDOM.permutation(N)], object)
VALUES = 20.0 * CLASSES + RANDOM.normal(size=N)
SHUFFLED = RANDOM.permutation(N)
LOG = {"row_id": "item", "column_id": "user"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(command, code=0):
        found = main([*command.split(), "--json", "-q"])
        result = json.loads(capsys.readouterr().out)
        assert found == code, result
        return result

    return run


def read(*groups, **options):
    with dmvf.open_files(*groups, **options) as opened:
        views = [view for group in opened for view in group]
        return None if views[0].row_ids is None else views[0].row_ids[:].tolist(), [np.asarray(v) for v in views]


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv with row numbers": lambda frame, path: frame.reset_index(drop=True).to_csv(path),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dask": lambda frame, path: dd.from_pandas(frame.reset_index(drop=True), 3).to_parquet(path),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("order", [["patient", "x"], ["x", "patient"]])
def test_a_shared_column_of_numbers_is_the_ids(writer, order):
    frame = pd.DataFrame({"patient": NUMBERS, "x": VALUES})[order]
    WRITERS[writer](frame, "a")
    WRITERS[writer](frame.iloc[SHUFFLED], "b")
    ids, (a, b) = read(["a", "b"])
    assert ids == list(NUMBERS)
    assert_array_equal(np.hstack([a, b]), np.column_stack([VALUES, VALUES]))


def test_ids_under_another_name_are_taken_or_asked_for():
    pd.DataFrame({"id": NUMBERS, "x": VALUES}).to_csv("a.csv", index=False)
    other = pd.DataFrame({"Fallnummer": NUMBERS, "y": VALUES}).iloc[SHUFFLED]
    other.to_csv("b.csv", index=False)
    assert_array_equal(*read(["a.csv", "b.csv"])[1])
    other[["y", "Fallnummer"]].to_csv("b.csv", index=False)
    with pytest.raises(InputError, match=r"'Fallnummer'.*--row-id"):
        read(["a.csv", "b.csv"])


def test_numbers_beside_text_alone_may_be_the_ids():
    frame = pd.DataFrame({"patient": NUMBERS, "kind": np.array(list("xyz"))[CLASSES]})
    frame.to_csv("a.csv", index=False)
    frame.iloc[SHUFFLED].to_csv("b.csv", index=False)
    assert_array_equal(read(["a.csv", "b.csv"], categories="kind")[1], [np.eye(3)[CLASSES]] * 2)
    with pytest.raises(InputError, match=r"'patient'.*--row-id"):
        read("a.csv", categories="kind")


def test_shared_codes_with_a_point_are_asked_about():
    frame = pd.DataFrame({"icd": [f"{250 + n // 3}.{n % 3 + 1}" for n in range(N)], "x": VALUES})
    frame.to_csv("a.csv", index=False)
    frame.iloc[SHUFFLED].to_csv("b.csv", index=False)
    with pytest.raises(InputError, match=r"'icd'.*--row-id"):
        read(["a.csv", "b.csv"])


def test_partitions_are_not_paired_by_position():
    pd.DataFrame({"x": VALUES, "day": CLASSES}).to_parquet("parts", partition_cols="day")
    np.save("b.npy", VALUES[:, None])
    with pytest.raises(InputError, match="partitioning has regrouped"):
        read(["parts", "b.npy"], ignore="day")


def test_periods_are_ids_as_they_are_shown():
    pd.DataFrame({"x": [1.5, 2]}, pd.period_range("2020-12", periods=2, freq="M")).to_parquet("a.parquet")
    assert read("a.parquet")[0] == ["2020-12", "2021-01"]


def test_shuffled_labels_beside_a_view_without_ids(run):
    np.save("view.npy", VALUES[:, None])
    pd.Series(CLASSES, name="kind").iloc[SHUFFLED].to_csv("labels.csv")
    run("fit deepmvc --view view.npy --n-clusters 3 --random-state 0 -o model")
    assert "--count-from 0" in run("evaluate deepmvc model --labels labels.csv", code=2)["error"]
    assert run("evaluate deepmvc model --labels labels.csv --count-from 0")["scores"]["DeepMVC"]["accuracy"] == 1


def test_a_log_shows_which_column_is_the_ids(write):
    pd.DataFrame({"film": NUMBERS, "x": VALUES}).to_csv("films.csv", index=False)
    pd.DataFrame({"user": CLASSES, "movie": NUMBERS[SHUFFLED]}).to_csv("log.csv", index=False)
    ids, (_, clicks) = read("films.csv", "log.csv", row_id="movie", column_id="user")
    assert ids == list(NUMBERS)
    assert_array_equal(clicks[SHUFFLED], np.eye(3)[CLASSES])


def test_a_log_takes_the_other_files_id_column(write):
    items, log = write("a.csv", "film,x\nb,1\na,2\n"), write("b.csv", "user,film\nu,a\n")
    assert read(items, log, column_id="user")[1][1].tolist() == [[0], [1]]


@pytest.mark.parametrize("first", [NUMBERS, np.arange(N) + 1, np.sort(NUMBERS[:6])])
def test_a_lone_column_that_could_be_ids_is_asked_about(first):
    pd.DataFrame({"case": first, "x": VALUES[: len(first)]}).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match=r"'case'.*--row-id.*--numbers"):
        read("a.csv")
    assert read("a.csv", row_id="case")[0] == list(first)
    assert_array_equal(read("a.csv", numbers="case")[1][0][:, 0], first)


def test_whole_numbers_that_are_no_ids_stay_features():
    counts = np.random.default_rng(0).poisson(5, (2, N, 6))
    for name, values in zip("ab", counts, strict=True):
        pd.DataFrame(values, columns=list("uvwxyz")).to_csv(name, index=False)
    ids, views = read(["a", "b"])
    assert ids is None
    assert_array_equal(views, counts)


@pytest.mark.parametrize(
    "held",
    [
        pa.array(NUMBERS, pa.float64()),
        pa.array(NUMBERS, pa.uint64()),
        pa.array(map(decimal.Decimal, NUMBERS.tolist()), pa.decimal128(20, 2)),
        pa.array([str(number).encode() for number in NUMBERS]),
        pa.array([f"{number}.0" for number in NUMBERS]).dictionary_encode(),
        pa.array([f"{number:.18e}" for number in NUMBERS]),
    ],
    ids=lambda held: str(held.type),
)
def test_an_id_keeps_its_digits(held):
    pyarrow.parquet.write_table(pa.table({"id": held, "x": VALUES}), "a.parquet")
    assert read("a.parquet")[0] == list(NUMBERS)


def test_ids_that_r_or_a_float_respelled_are_one_id(write):
    path = write("log.csv", "item,user\n1e+05,u\n100000,u\n7.0,v\n7,u\n")
    ids, (clicks,) = read(path, **LOG)
    assert (ids, clicks.tolist()) == ([7, 100000], [[1, 1], [2, 0]])
    assert read(write("guests.csv", "id,x\n1.0,1\n2.0,2\nguest,5\n"))[0] == ["1", "2", "guest"]
    assert read(write("codes.csv", "id,x\n250.1,1\n250,2\n250.0,5\n"), row_id="id")[0] == ["250.1", "250", "250.0"]


def test_rounded_ids_are_refused(write):
    pd.DataFrame({"id": np.float32([2**24 + 2, 5]), "x": 1}).to_parquet("a.parquet")
    rounded = ["1.23457E+11", "9,78014E+12", "1E+11", "1.23457e+11", "1.2e+17"]
    for path in "a.parquet", *(write(f"{n}.csv", f"id;x\n{cell};1\n5X;2\n") for n, cell in enumerate(rounded)):
        with pytest.raises(InputError, match=r"lost its last digits|has rounded"):
            read(path)


def test_dates_are_the_same_ids_in_every_format():
    frame = pd.DataFrame({"x": [1.5, 2.5]}, pd.to_datetime(["2024-02-29", "2023-01-01"]))
    frame.to_csv("a.csv")
    frame[::-1].to_parquet("b.parquet")
    pyarrow.parquet.write_table(
        pa.table({"id": [datetime.date(2023, 1, 1), datetime.date(2024, 2, 29)], "x": [2.5, 1.5]}), "c"
    )
    ids, views = read(["a.csv", "b.parquet", "c", frame])
    assert (ids, np.hstack(views).tolist()) == (["2024-02-29", "2023-01-01"], [[1.5] * 4, [2.5] * 4])


@pytest.mark.parametrize(
    "index", [pd.Index([90, 17, 23], name="sku"), pd.RangeIndex(3, name="sku"), pd.RangeIndex(7, 10)]
)
def test_the_index_that_parquet_records_is_the_ids(index):
    pd.DataFrame({"user": [1.5, 1.5, 2], "y": 1}, index).rename(columns={"user": "x"}).to_parquet("a.parquet")
    ids, (view,) = read("a.parquet")
    assert (ids, view.tolist()) == (list(index), [[1.5, 1], [1.5, 1], [2, 1]])


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("options", [{}, {"row_id": "id"}])
def test_an_index_beside_the_ids_is_no_feature(ending, options):
    getattr(pd.DataFrame({"id": NUMBERS, "x": VALUES}).iloc[SHUFFLED], f"to_{ending}")("a")
    ids, (view,) = read("a", **options)
    assert (ids, view.tolist()) == (list(NUMBERS[SHUFFLED]), VALUES[SHUFFLED, None].tolist())


def test_row_numbers_that_start_again_name_nothing():
    part = pd.DataFrame({"x": [0.5, 1.5], "y": 1.0})
    dd.from_map(lambda _: part, range(3)).to_parquet("parts")
    pd.concat([part] * 3).to_csv("a.csv")
    for path in "parts", "a.csv":
        ids, (view,) = read(path)
        assert (ids, view.tolist()) == (None, [[0.5, 1], [1.5, 1]] * 3)


def test_a_shuffled_frame_is_not_paired_with_its_original_by_position():
    frame = pd.DataFrame({"x": VALUES})
    frame.to_parquet("a.parquet")
    frame.iloc[SHUFFLED].to_parquet("b.parquet")
    with pytest.raises(InputError, match="--count-from 0"):
        read(["a.parquet", "b.parquet"])
    assert_array_equal(*read(["a.parquet", "b.parquet"], count_from=0)[1])


@pytest.mark.parametrize("unmatched", ["error", "drop", "keep"])
def test_no_match_is_always_an_error(write, unmatched):
    items, log = write("items.csv", "item,x\na,1\nb,2\n"), write("log.csv", "item,user\nA,B\nB,A\n")
    for groups, options in (
        ([[items, write("more.csv", "item,y\nA,1\nB,2\n")]], {}),
        ([items, {"path": log, **LOG}], {}),
        ([items], {"graph": {"path": log, **LOG}}),
    ):
        with pytest.raises(InputError, match=r"No ID in .* look like 'A' and 'a'"):
            read(*groups, unmatched=unmatched, **options)


def test_pickled_names_are_not_paired_by_position():
    for name, order in ("a", np.arange(N)), ("b", SHUFFLED):
        np.savez(name, data=np.column_stack([VALUES, CLASSES])[order], index=TEXTS[order])
    with pytest.raises(InputError, match=r"index in .*a.npz may name the rows.*--count-from"):
        read(["a.npz", "b.npz"])


def test_a_view_one_row_short_is_not_transposed():
    np.save("a.npy", np.ones((100, 8)))
    np.save("b.npy", np.ones((99, 8)))
    with pytest.raises(InputError, match=r"b.npy has 99.*--samples columns"):
        read(["a.npy", "b.npy"])


@pytest.mark.filterwarnings("ignore:.*lacks")
@pytest.mark.parametrize("n_codes", [2, 80])
def test_a_sample_that_a_sparse_view_lacks_is_missing(n_codes):
    random, classes = np.random.default_rng(1), np.arange(300) % 3
    pd.DataFrame(9 * np.eye(3)[classes] + random.normal(size=(300, 3))).add_prefix("x").to_csv("a.csv")
    people = pd.DataFrame({"age": 30 + 15.5 * classes, "code": [f"c{n}" for n in np.arange(300) // 3 % n_codes]})
    people[people.index % 7 > 1].to_csv("b.csv")
    lacks = np.arange(300) % 7 <= 1
    with dmvf.open_files(["a.csv", "b.csv"], unmatched="keep", categories="code") as (views,):
        assert_array_equal(np.isnan(np.asarray(views[1])[:, :64]).all(axis=1), lacks)
        filled = np.nan_to_num(views[1])
        found = dmvf.DeepMVC(3, random_state=0).fit(views)
        expected = dmvf.DeepMVC(3, random_state=0).fit([views[0], filled], mask=np.column_stack([lacks | True, ~lacks]))
        assert_array_equal(found.labels_, expected.labels_)
        np.testing.assert_allclose(found.original_centers_[1], expected.original_centers_[1])
        # LCE has no missing views: such an item has no features.
        embeddings = [dmvf.LCE(2, graph_weight=0, random_state=0).fit_transform(x) for x in (views[1], filled)]
        np.testing.assert_allclose(*map(np.asarray, embeddings), atol=1e-8)


def test_a_sample_without_measurements_is_missing_and_one_without_clicks_is_zero(write):
    items, log = write("a.csv", "item,x\na,1\nb,2\n"), write("b.csv", "item,user,n\nb,u,5\n")
    assert_array_equal(read([items, log], value="n", **LOG)[1][1], [[np.nan], [5]])
    assert_array_equal(read([items, log], count=True, **LOG)[1][1], [[0], [1]])
    assert_array_equal(read(items, log, value="n", **LOG)[1][1], [[0], [5]])


LABELS = pd.DataFrame({"patient": TEXTS, "diagnosis": np.array(list("xyz"))[CLASSES]}).iloc[SHUFFLED]
LABEL_FILES = {
    "plain": LABELS.to_csv(index=False),
    "the IDs last": LABELS[["diagnosis", "patient"]].to_csv(index=False),
    "row numbers": LABELS.to_csv(),
    "target": LABELS.rename(columns={"diagnosis": "target"}).to_csv(index=False),
    "no header": LABELS.to_csv(index=False, header=False),
    "a delimiter at each end": LABELS.to_csv(index=False).replace("\n", ",\r\n"),
    "empty rows": LABELS.to_csv(index=False, sep=";").replace("\n", "\n;\n"),
    "UTF-16": LABELS.to_csv(index=False, sep="\t").encode("utf-16"),
    "two words": "".join(f"Type {label}\n" for label in CLASSES),
    "one column": "target\n" + "".join(f"{label}\n" for label in CLASSES),
    "one column of text": "Art,\n" + "".join(f"{'xyz'[label]},\n" for label in CLASSES) + ",\n,\n",
}


@pytest.mark.parametrize("form", LABEL_FILES)
def test_label_files_as_they_are_saved(run, write, form):
    pd.DataFrame({"patient": TEXTS, "x": VALUES}).to_csv("view.csv", index=False)
    write("labels.csv", LABEL_FILES[form])
    run("fit deepmvc --view view.csv --n-clusters 3 --random-state 0 -o model")
    assert run("evaluate deepmvc model --labels labels.csv")["scores"]["DeepMVC"]["accuracy"] == 1


def test_a_label_file_beside_a_file_of_arrays(run):
    np.savez("view.npz", x=np.column_stack([VALUES, VALUES]), ids=TEXTS.astype(str))
    LABELS.to_csv("labels.csv", index=False)
    found = run("evaluate deepmvc --view view.npz --labels labels.csv --label-name diagnosis --random-state 0")
    assert found["scores"]["DeepMVC"]["accuracy"] == 1


def test_labels_and_a_view_share_a_column_of_numbers(run):
    pd.DataFrame({"patient": NUMBERS, "x": VALUES}).to_csv("view.csv", index=False)
    pd.DataFrame({"age": 1, "kind": CLASSES, "patient": NUMBERS * 1.0}).iloc[SHUFFLED].to_parquet("labels.parquet")
    found = run("evaluate deepmvc --view view.csv --labels labels.parquet --label-name kind --random-state 0")
    assert (found["n_clusters"], found["scores"]["DeepMVC"]["accuracy"]) == (3, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patient": LABELS.patient.str.lower()}, "No ID in"),
        ({"diagnosis": ["NA", *CLASSES[1:]]}, f"no label for '{LABELS.patient.iloc[0]}'"),
        ({"diagnosis": [None, *LABELS.diagnosis[1:]]}, "no label for"),
    ],
)
def test_labels_that_do_not_fit(run, change, message):
    pd.DataFrame({"id": TEXTS, "x": VALUES}).to_csv("view.csv", index=False)
    LABELS.assign(**change).to_csv("labels.csv", index=False)
    command = "evaluate deepmvc --view view.csv --labels labels.csv --label-name diagnosis"
    assert message in run(command, code=2)["error"]


@pytest.mark.parametrize(
    "save",
    [
        lambda times: times.to_csv("times"),
        lambda times: times.dt.tz_localize("Europe/Berlin").to_csv("times"),
        lambda times: times.to_frame().to_parquet("times"),
        lambda times: times.dt.date.to_frame().to_parquet("times"),
    ],
)
def test_times_may_be_dates(save):
    days = pd.Series(pd.Timestamp("2024-03-20") + pd.to_timedelta(np.arange(N), "D"), pd.Index(TEXTS, name="film"))
    save(days.rename("released").iloc[SHUFFLED])
    _, (_, seconds) = read([pd.DataFrame({"x": VALUES}, TEXTS), {"path": "times", "dates": True}])
    np.testing.assert_allclose(seconds[:, 0], 1710892800 + 86400 * np.arange(N), rtol=0, atol=7200)


@pytest.mark.filterwarnings("ignore:.*became NaN")
def test_a_missing_time_is_nan(write):
    assert_array_equal(read(write("a.csv", "id,t\n1,1970-01-02\n2,\n"), dates=True)[1][0], [[86400], [np.nan]])


def test_a_model_reads_new_files_as_it_read_its_own(write):
    path = write("a.csv", "film,tags,note,kind\nb,x;y,?,1\na,y,!,2\n")
    options = {"categories": "tags", "category_separator": ";", "ignore": "note", "labels": "kind"}
    dmvf.LCE(1, graph_weight=0).fit(dmvf.convert(path, "a.zarr", **options)).save("model")
    (view,), _ = dmvf.read_views(write("b.csv", "note,kind,tags,film\n.,7,y;x,c\n"), like=dmvf.load("model"))
    assert view.toarray().tolist() == [[1, 1]]


@pytest.mark.parametrize(("ending", "name"), [("csv", ""), ("parquet", "__index_level_0__")])
def test_a_model_that_has_an_index_as_a_feature_still_reads_it(ending, name):
    stored = dmvf.write_matrix(np.eye(2), "a.zarr", column_ids=[name, "x"])
    getattr(pd.DataFrame({"id": ["a", "b"], "x": [0.5, 1.5]}, [9, 4]), f"to_{ending}")("new")
    ids, (view,) = read("new", like=dmvf.DeepMVC(2).fit(stored))
    assert (ids, view.tolist()) == (["a", "b"], [[9, 0.5], [4, 1.5]])


def test_a_model_reads_a_new_log_as_it_read_its_own(write):
    path = write("a.csv", "item,user,n\na,u,5\nb,v,4\nb,u,1\n")
    model = dmvf.LCE(1, graph_weight=0).fit(dmvf.convert(path, "a.zarr", value="n", min_value=2, **LOG))
    assert dmvf.read_views(path, like=model)[0][0].toarray().tolist() == [[5, 0], [0, 4]]


def as_dask(frame):
    return dd.from_pandas(frame, 3, sort=False)


@pytest.mark.parametrize("wrap", [lambda frame: frame, as_dask])
@pytest.mark.parametrize("column", [None, "sample_id", "patient"])
def test_frames_are_paired_by_their_ids(wrap, column):
    frame = pd.DataFrame({"x": VALUES}, NUMBERS) if column is None else pd.DataFrame({column: NUMBERS, "x": VALUES})
    model = dmvf.DeepMVC(3, random_state=0).fit([wrap(frame), frame])
    assert (list(np.asarray(model.row_ids_)), model.view_widths_) == (list(NUMBERS), [1, 1])
    assert_array_equal(model.predict([frame[:1], frame[:1]]), model.labels_[:1])
    shuffled = frame.iloc[SHUFFLED] if column is None else frame.iloc[SHUFFLED].reset_index(drop=True)
    with pytest.raises(InputError, match=r"Row 0 is .*open_files"):
        dmvf.DeepMVC(3).fit([wrap(shuffled), frame])
    assert_array_equal(*read([frame, wrap(shuffled)])[1])


def test_a_dask_frame_is_stored_with_its_index():
    stored = dmvf.write_matrix(dd.from_pandas(pd.DataFrame({"x": VALUES}, TEXTS), 3), "a.zarr")
    assert dict(zip(stored.row_ids[:], stored[:][:, 0], strict=True)) == dict(zip(TEXTS, VALUES, strict=True))


def test_words_named_like_ids_stay_features_of_a_frame():
    counts = pd.DataFrame(np.random.default_rng(0).poisson(2, (N, 4)), columns=["", "id", "key", "user"])
    assert dmvf.LCE(2, max_iter=1).fit(counts).view_widths_ == [4]


def test_a_series_is_matched_by_its_index():
    frame, truth = pd.DataFrame({"x": VALUES}, TEXTS), pd.Series(CLASSES, TEXTS).iloc[SHUFFLED]
    assert dmvf.metrics.accuracy(truth, pd.Series(CLASSES, TEXTS)) == 1
    assert evaluate_deepmvc(dmvf.DeepMVC(3, random_state=0), frame, truth)["scores"]["DeepMVC"]["accuracy"] == 1
    assert_array_equal(dmvf.DeepMVC(3, init=truth, max_iter=1).fit(frame).labels_, CLASSES)
    with pytest.raises(InputError, match="lacks 30 of the IDs"):
        dmvf.metrics.accuracy(truth, pd.Series(CLASSES, NUMBERS))
    with pytest.raises(InputError, match="Row 0 is"):
        dmvf.metrics.accuracy(pd.Series(CLASSES).iloc[SHUFFLED], pd.Series(CLASSES))


def test_times_in_another_order_than_the_items_are_refused():
    content, clicks = (pd.DataFrame(np.eye(3)[CLASSES], TEXTS) for _ in range(2))
    split = split_items(N, times=pd.Series(np.arange(N), TEXTS).iloc[SHUFFLED])
    with pytest.raises(InputError, match="the split's times"):
        evaluate_lce(dmvf.LCE(2), content, clicks, split=split)


@pytest.mark.filterwarnings("ignore")
def test_what_was_seen_as_a_pivot_table_or_a_log_with_new_items(run):
    log = pd.DataFrame({"item": TEXTS, "user": CLASSES, "stars": 4})
    pd.DataFrame({"id": TEXTS, "x": VALUES + 9, "y": 1}).to_csv("items.csv", index=False)
    log.to_csv("log.csv", index=False)
    log.pivot(index="item", columns="user", values="stars").to_csv("pivot.csv")
    pd.concat([log, pd.DataFrame({"item": ["new"], "user": 0, "stars": 1})]).to_csv("more.csv", index=False)
    as_log = "--row-id item --column-id user --value stars"
    run(f"fit lce --content items.csv --interactions log.csv {as_log} --n-components 2 -o model")
    for seen in "pivot.csv", f"more.csv {as_log} --unmatched keep":
        run(f"recommend model --what items -n 30 --exclude {seen} -o out.csv --overwrite")
        lists = pd.read_csv("out.csv").groupby("user").item.apply(set)
        assert lists.to_dict() == {user: set(TEXTS[user != CLASSES]) for user in range(3)}


def test_a_mask_follows_the_views_names():
    views, mask = {"a": VALUES[:, None], "b": VALUES[:, None]}, pd.DataFrame({"b": CLASSES > 0, "a": True})
    with pytest.raises(InputError, match=r"mask has the columns 'b', 'a'"):
        dmvf.DeepMVC(3).fit(views, mask=mask)
