"""Headers, totals, quotes and superseded files are never data, and ordinary files are read as they are saved."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from dmvf.errors import BudgetError, DmvfError, InputError
from dmvf.readers.tables import delimited

COUNTS = np.random.default_rng(0).integers(0, 9, (8, 4))
NAMES = ["Red River", "Dawn", "Moon", "Up", "Heat", "Alien", "Zoë", "Café €"]
FRAME = pd.DataFrame(COUNTS / 4, pd.Index(NAMES, name="Größe"), list("abcd"))
LOG = {"row_id": "item", "column_id": "user"}


def read(path, **options):
    with dmvf.open_files(path, **options) as ((view,),):
        names = (None if ids is None else ids[:].tolist() for ids in (view.row_ids, view.column_ids))
        return pd.DataFrame(np.asarray(view), *names)


def assert_is(found, expected):
    assert (list(found.index), list(found.columns)) == (list(expected.index), list(map(str, expected.columns)))
    assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("index", "columns", "values"),
    [
        (pd.Index([f"s{n}" for n in range(8)], name="title"), [5, 2, 7, 1], COUNTS),
        (FRAME.index, [2, 3, 5, 8], COUNTS),
        (FRAME.index, [7157, 1956, 672, 4], COUNTS),
        (FRAME.index, [0.4, 0.5, 0.6, 0.7], COUNTS / 7),
        (FRAME.index, [2, 0, 1, 3], COUNTS / 2 + 0.25),
        (pd.Index([name[:2].upper() for name in NAMES], name="CC"), [2018, 2019, 2020, 2021], COUNTS * 600),
        (None, [2000, 2005, 2010, 2015], COUNTS * 600),
        (None, [400.5, 401.0, 401.5, 402.0], COUNTS / 7),
    ],
)
def test_a_header_of_numbers_is_asked_about(write, index, columns, values):
    frame = pd.DataFrame(values, index, columns)
    path = write("a.csv", frame.to_csv(index=index is not None))
    with pytest.raises(InputError, match="--header"):
        read(path)
    assert_is(read(path, header=True), frame)


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame(COUNTS, NAMES, [3, 17, 42, 108]), FRAME.set_axis([f"2020-01-0{day}" for day in "1234"], axis=1)],
)
def test_a_header_of_numbers_above_a_nameless_index_or_of_dates(write, frame):
    assert_is(read(write("a.csv", frame.to_csv())), frame)


@pytest.mark.parametrize("names", [NAMES, [f"id_{n:03}" for n in range(8)]])
def test_named_rows_without_a_header(write, names):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 6)), names)
    found = read(write("vectors.txt", frame.to_csv(header=False, sep="\t")))
    assert list(found.index) == names
    assert_allclose(found, frame)


@pytest.mark.parametrize("rows", [["1", "2", "3"], ["7", "12", "3"], ["u", "v w", "x"]])
@pytest.mark.parametrize("columns", [["a"], ["a", "b c"], ["10", "20"]])
def test_write_table_of_r(write, rows, columns):
    values = COUNTS[:3, : len(columns)] + 0.5
    lines = [" ".join([f'"{row}"', *map(str, cells)]) for row, cells in zip(rows, values, strict=True)]
    found = read(write("a.txt", "\n".join([" ".join(f'"{name}"' for name in columns), *lines])))
    assert_is(found.rename(index=str), pd.DataFrame(values, rows, columns))


@pytest.mark.parametrize("name", ["Gesamt", "合計", ""])
@pytest.mark.parametrize("place", [0, 3, 8])
def test_a_row_of_totals_in_any_language_and_place(write, monkeypatch, name, place):
    monkeypatch.setattr(delimited, "_CHARACTERS_PER_BATCH", 30)
    path = write("a.csv", pd.concat([FRAME[:place], FRAME.sum().to_frame(name).T, FRAME[place:]]).to_csv())
    with pytest.raises(InputError, match=rf"Row {place + 1} .*{name}.* is the sum.*--totals"):
        read(path)
    assert_is(read(path, totals="drop"), FRAME)


@pytest.mark.parametrize("how", ["sum", "mean"])
def test_the_margins_of_a_pivot_table(write, how):
    log = pd.DataFrame(np.random.default_rng(0).integers(1, [7, 4, 50], (200, 3)), columns=["id", "kind", "n"])
    path = write("a.csv", log.pivot_table("n", "id", "kind", how, margins=True).to_csv())
    with pytest.raises(InputError, match=r"Column 'All'.*--totals"):
        read(path)
    assert_is(read(path, totals="drop"), log.pivot_table("n", "id", "kind", how))
    assert read(path, totals="keep").shape == (7, 4)


def test_rounded_totals_means_and_subtotals(write):
    values = pd.DataFrame(np.random.default_rng(0).random((8, 4)) * 50, NAMES)
    parts = [values[:4], values[:4].sum().to_frame("x").T, values[4:], values[4:].sum().to_frame("y").T]
    for frame, message in (
        (values.assign(Summe=values.sum(axis=1)).round(1), "'Summe'.* is the sum"),
        (pd.concat([values, values.mean().to_frame("Ø").T]).round(4), "'Ø'.* is the mean"),
        (pd.concat([values, values.agg(["mean", "sum"]).set_axis(["Ø", "Σ"])]), "'Σ'.* several totals"),
        (pd.concat([*parts, values.sum().to_frame("z").T]).round(1), "'z'.* several totals"),
    ):
        with pytest.raises(InputError, match=message):
            read(write("a.csv", frame.add_prefix("x").to_csv().replace("xSumme", "Summe")))


@pytest.mark.parametrize(
    "values",
    [
        np.outer([1, 2, 3], [1, 2, 3]),
        np.ones((3, 3)),
        np.eye(5),
        np.vstack([COUNTS - COUNTS.mean(0), np.zeros(4)]),
        np.column_stack([1e9 + COUNTS[:, :2] * 1000, COUNTS[:, 2]]),
    ],
)
def test_what_only_resembles_totals_is_data(write, values):
    frame = pd.DataFrame(values, NAMES[: len(values)] + ["more"] * (len(values) > 8)).add_prefix("x")
    assert_is(read(write("a.csv", frame.to_csv())), frame)


CLICKS = pd.DataFrame({"item": [1, 1, 2, 3, 3, 4], "user": list("uvuwuv"), "n": [2, 1, 5, 3, 1, 2]})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLICKS.to_csv(index=False) + "Summe,alle,14\n", {"value": "n"}),
        (CLICKS.to_csv(index=False) + "Σ,u,8\nΣ,v,3\nΣ,w,3\n1,u,0\n", {"value": "n"}),
        (CLICKS.to_csv(index=False) + "1,Σ,3\n2,Σ,5\n3,Σ,4\n4,Σ,2\nΣ,Σ,14\n", {"value": "n"}),
        (CLICKS.to_csv(index=False) + "Total,Total,2.3\n", {"value": "n"}),
        (CLICKS.to_csv(index=False) + "Summe,Summe,14\n", {"count": True}),
        (CLICKS[["item", "user"]].to_csv(index=False) + "Anzahl,6\n", {}),
    ],
)
def test_totals_in_a_log(write, text, options):
    with pytest.raises(InputError, match="--totals"):
        read(path := write("a.csv", text), **LOG, **options)
    expected = CLICKS.pivot_table("n", "item", "user", "sum" if "value" in options else "count", fill_value=0)
    assert_is(read(path, totals="drop", **LOG, **options), expected)


def test_headers_between_the_rows_of_joined_files(write):
    text = CLICKS[:3].to_csv(index=False) + "\ufeff" + CLICKS[3:].to_csv(index=False)
    assert_is(read(write("a.csv", text), count=True, **LOG), pd.crosstab(CLICKS.item, CLICKS.user))


@pytest.mark.parametrize(
    ("text", "message"),
    [("x\n0,63\n1,5\n2,25\n", "decimal commas"), ("s0,,,\ns1,0.5,2,1\ns2,3,1.5,1\n", "--skip-rows")],
)
def test_what_could_be_a_title_or_part_of_the_table(write, text, message):
    with pytest.raises(InputError, match=message):
        read(write("a.csv", text))


def test_quotes_that_r_has_escaped(write):
    found = read(write("a.txt", '"t" "x"\n"1" "a \\"b\\" c" 0.5\n"2" "d" 0.25\n'), text="t")
    assert found.sum(axis=1).to_dict() == {1: 3.5, 2: 1.25}


def test_a_log_of_numbers_is_not_read_as_a_wide_table(write):
    log = pd.DataFrame({"who": np.arange(60) // 7, "what": np.arange(60) % 11, "stars": 3})
    with pytest.raises(InputError, match=r"could be a log.*--column-id"):
        read(write("a.csv", log.to_csv(index=False)))


@pytest.mark.parametrize("mark", ["\t", ";", ","])
@pytest.mark.parametrize("end", ['Delta 12"', 'Delta 12" long', "Delta"])
def test_a_stray_quote_swallows_no_rows(write, mark, end):
    path = write("a.txt", f'id|name\n1|Alpha\n2|"Beta\n3|Gamma\n4|{end}\n5|Last\n'.replace("|", mark))
    with pytest.raises(InputError, match=r"line 3.*--no-quotes"):
        read(path, text="name")
    assert list(read(path, text="name", quotes=False).index) == [1, 2, 3, 4, 5]


def test_a_quoted_cell_may_hold_lines_with_delimiters(write):
    found = read(write("a.csv", 'id,text\n1,"Dear Ann\nhello, you"\n2,bye\n'), text="text")
    assert found.sum(axis=1).to_dict() == {1: 4, 2: 1}


@pytest.mark.parametrize("journal", ["_delta_log/0.json", ".hoodie/x", "_spark_metadata/0", "_temporary/0/x"])
def test_a_folder_that_keeps_superseded_files_is_refused(tmp_path, journal):
    (tmp_path / journal).parent.mkdir(parents=True)
    (tmp_path / journal).write_text("{}")
    (tmp_path / "day=1").mkdir()
    FRAME.to_parquet(tmp_path / "day=1/part-0.parquet")
    for folder in tmp_path, tmp_path / "day=1":
        with pytest.raises(InputError, match=r"superseded|_temporary"):
            read(folder)


def test_parts_that_dask_left_from_a_larger_table_are_refused(tmp_path):
    dd.from_pandas(FRAME, 4).to_parquet(tmp_path, write_metadata_file=True)
    assert_is(read(tmp_path), FRAME.sort_index())
    dd.from_pandas(FRAME, 2).to_parquet(tmp_path, write_metadata_file=True)
    with pytest.raises(InputError, match=r"part.2.parquet.*superseded"):
        read(tmp_path)


def workbook(*frames, engine="openpyxl", **placing):
    with pd.ExcelWriter(content := io.BytesIO(), engine) as book:
        for number, frame in enumerate(frames):
            frame.to_excel(book, sheet_name=f"Sheet{number}", **placing)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", FRAME.to_csv(sep=";", decimal=",", lineterminator="\r\n").encode("cp1252")),
        ("a.txt", FRAME.to_csv(sep="\t").encode("utf-16")),
        ("a.CSV", FRAME.to_csv().replace("\n", ",,,\n").encode("utf-8-sig") + b",,,,,,,\n"),
        ("a.csv", "," + FRAME.to_csv().rstrip().replace("\n", "\n,")),
        ("a.item", FRAME.to_csv(sep="|")),
        ("a.dat", FRAME.to_csv().replace(",", "::")),
        ("part-00000", FRAME.to_parquet()),
        ("a.xlsx", workbook(FRAME)),
        ("a.ods", workbook(FRAME, engine="odf")),
        ("a.XLSX", workbook(pd.DataFrame(), FRAME, startrow=2, startcol=1)),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_files_as_they_are_saved(write, name, content):
    assert_is(read(write(name, content)), FRAME)


def test_windows_text_that_starts_as_ascii(write):
    text = "id,x\n" + "".join(f"name{n},1\n" for n in range(150_000)) + "Zoë,2\n"
    assert read(write("a.csv", text.encode("cp1252"))).index[-1] == "Zoë"


def test_a_workbook_keeps_long_ids_and_asks_for_its_sheet(write):
    frame = pd.DataFrame({"x": [1.234, 2]}, pd.Index([123456789012345, 7], name="id"))
    with pytest.raises(InputError, match=r"'Sheet0', 'Sheet1'.*--sheet"):
        read(path := write("a.xlsx", workbook(FRAME, frame)))
    assert_is(read(path, sheet="Sheet1"), frame)


def test_a_log_whose_ids_are_merged_cells(write):
    path = write("a.xlsx", workbook(CLICKS.set_index(["item", "user"]), startrow=2, startcol=1))
    assert_is(read(path, value="n", **LOG), CLICKS.pivot_table("n", "item", "user", "sum", fill_value=0))


@pytest.mark.parametrize("quoting", [0, 2])
def test_a_very_wide_table(write, quoting):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 99, (8, 50_000)), NAMES).add_prefix("gene")
    path = write("a.csv", frame.to_csv(quoting=quoting))
    assert_is(read(path), frame)
    with pytest.raises(BudgetError, match=r"needs 60\d.* MB.*50,001 columns"):
        read(path, max_memory="410MB")


def test_too_many_words_are_refused_with_a_budget_that_holds_them(write):
    path = write("a.csv", "t\n" + "".join(" ".join(f"w{n}x{k}" for k in range(100)) + "\n" for n in range(9000)))
    with pytest.raises(BudgetError, match="the words of") as refusal:
        dmvf.read_views(path, text="t", max_memory="500MB")
    assert dmvf.read_views(path, text="t", max_memory=refusal.value.needed + 1)[0][0].shape == (9000, 900_000)


@pytest.mark.filterwarnings("ignore:.*empty rows are left out")
def test_empty_rows_without_ids(write):
    rows, expected = "a,b\n1.5,2\n{}3.5,7\n{}", [[1.5, 2], [3.5, 7]]
    padded, holed = write("padded.csv", rows.format("", ",\n,\n")), write("holed.csv", rows.format(",\n", ""))
    two, three = write("two.csv", "c\n1\n2\n"), write("three.csv", 'c\n1\n2\n""\n')
    assert_array_equal(read(padded), expected)
    assert_array_equal(dmvf.read_views([holed, two])[0][0], expected)
    nan = np.nan
    assert_array_equal(np.hstack(dmvf.read_views([holed, three])[0]), [[1.5, 2, 1], [nan, nan, 2], [3.5, 7, nan]])
    with pytest.raises(InputError, match=r"Row 2 .*--empty-rows"):
        read(holed)
    assert (len(read(holed, empty_rows="keep")), len(read(holed, empty_rows="drop"))) == (3, 2)


@given(st.lists(st.text("'=+-@a1", min_size=1, max_size=4).map("{}z".format), min_size=1, max_size=6, unique=True))
def test_an_export_is_read_back_with_its_ids(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("export") / "a.csv"
    is_changed = any(name.lstrip("'")[0] in "=+-@" for name in ids)
    with pytest.warns(UserWarning, match="apostrophe.*Parquet") if is_changed else np.errstate():
        dmvf.write_table([{"id": ids, "x": np.ones(len(ids))}], path)
    assert not any(name[0] in "=+-@" for name in pd.read_csv(path).id)
    assert list(read(path).index) == ids


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", FRAME.to_csv().encode()), ("a.parquet", FRAME.to_parquet()), ("a.xlsx", workbook(FRAME))],
    ids=["csv", "parquet", "xlsx"],
)
def test_damaged_tables_raise_only_our_errors(write, name, content):
    random, n_refused = np.random.default_rng(0), 0
    for trial in range(40):
        damaged = np.frombuffer(content, np.uint8)[: random.integers(len(content)) if trial % 4 == 0 else None].copy()
        damaged[random.integers(len(damaged), size=min(3, len(damaged)))] = random.integers(256)
        try:
            read(write(name, damaged.tobytes()))
        except DmvfError:
            n_refused += 1
    assert n_refused > 10
