import bz2
import gzip
import lzma

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

import dmvf
from dmvf.errors import InputError
from dmvf.readers.tables import delimited, parquet

VALUES = np.array([[1.5, -20.25, 3], [4.125, 5, 6e-3], [7.5, 8.75, 900]])
ROWS = "1.5,-20.25,3\n4.125,5,0.006\n7.5,8.75,900\n"
CLEAN = "a,b,c\n" + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def convert(tmp_path):
    def convert(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return dmvf.convert(tmp_path / name, tmp_path / "out.zarr", overwrite=True, **options)

    return convert


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(delimited, "_CHARACTERS_PER_BATCH", 10)
    monkeypatch.setattr(parquet, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(parquet, "_ROWS_PER_BATCH", 2)


@pytest.mark.filterwarnings("ignore:.*read as a title")
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
        CLEAN.rstrip(),
        CLEAN.replace("\n", ",\n"),
        "a,b,c\n" + ROWS.replace("\n", ",\n"),
        "Measurements of 2024\n\n" + CLEAN,
        "Measurements, second run\nby Ada\n" + CLEAN,
        "Measurements,,\n,,\n" + CLEAN,
        "sep=;\n" + EUROPEAN,
        "\ufeffMesswerte, roh\r\n\r\n" + EUROPEAN.replace("\n", "\r\n"),
        '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
        CLEAN.replace("-", "−"),
    ],
)
def test_dialects_give_the_clean_matrix(convert, text):
    matrix = convert(text)
    np.testing.assert_array_equal(matrix[:], VALUES)
    assert (matrix.row_ids, list(matrix.column_ids[:])) == (None, ["a", "b", "c"])


@pytest.mark.filterwarnings("ignore:.*read as a title")
@pytest.mark.parametrize("text", [ROWS, EUROPEAN[6:], "\ufeff" + ROWS, "A title\n" + ROWS, "# a b c\n" + ROWS])
def test_no_header(convert, text):
    matrix = convert(text)
    np.testing.assert_array_equal(matrix[:], VALUES)
    assert matrix.column_ids is None


@pytest.mark.parametrize(
    ("ending", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", pa.Codec("zstd").compress)],
)
def test_compressed(convert, ending, compress):
    packed = bytes(compress(CLEAN.encode()))
    np.testing.assert_array_equal(convert(packed, f"a.csv.{ending}")[:], VALUES)
    with pytest.raises(InputError, match="truncated or damaged"):
        convert(packed[:-12], f"a.csv.{ending}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n\n4,5\n7,8,9\n", r"table.csv, line 4: column 'c' is missing"),
        ("a,b,c\n1,2,3\n4,5,6,7\n7,8,9,1\n", r"table.csv, line \d: column"),
        ("a,b,c\n1,2\n4,5,6\n7,8,9\n", r"line 2: column 'c' is missing"),
        ("1,2\n4,5,6\n7,8,9\n", r"line 1: column '3' is missing"),
        ("5\n4,5,6\n7,8,9\n", r"line 1: column '2' is missing"),
        (CLEAN + "\n" + ROWS * 200 + "1,two,3\n", r"table.csv, line 606, column 'b': 'two' is not a number"),
        (CLEAN + "1,inf,3\n", r"line 5, column 'b': 'inf' is not a number"),
        ("a,b,c\nkg,m,s\n" + ROWS, r"line 2, column 'a': 'kg'"),
        (EUROPEAN + "1.5;2;3\n", r"line 5, column 'a': '1.5' is not a number.*--decimal"),
        ('id,x,t\n1,2,"open\n2,3,b\n3,4,"c"\n', r"line 2: a quoted cell"),
        ("id,x\n1,2\n2,3\n\n1,4\n", r"lines 2 and 5, column 'id': the ID '1' repeats"),
        ("id,x\n1,2\n,3\n", r"line 3, column 'id': the ID is empty"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_bad_tables_say_where(convert, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        convert(text)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


@pytest.mark.parametrize(
    ("text", "flag", "options", "expected"),
    [
        ("a;b\n1,234;5\n", "--decimal", {"decimal": ","}, [[1.234, 5]]),
        ("a;b\n1.234;5\n", "--thousands", {"thousands": "."}, [[1234, 5]]),
        ('a,b\n"1,234.5",5\n', "--thousands", {"thousands": ","}, [[1234.5, 5]]),
        ("0,1\n0.5,2\n", "--header", {"header": True}, [[0.5, 2]]),
        ("0,1\n0.5,2\n", "--no-header", {"header": False}, [[0, 1], [0.5, 2]]),
        ("gene,2019,2020\nx,0.5,2\n", "--header", {"header": True}, [[0.5, 2]]),
        ("x,kind\n1,a\n2,b\n", "--ignore", {"ignore": "kind"}, [[1], [2]]),
        ("userId,itemId\n7,8\n9,8\n", "--row-id", {"row_id": "userId"}, [[8], [8]]),
        ("имя,b\nМосква,2\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, [[2]]),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [[1, 2]]),
        ("a,a\n1,2\n", "--header", {"header": True}, [[1, 2]]),
        ("run,1,7,3\na,b\n1,2\n3,4\n", "--skip-rows", {"skip_rows": 1}, [[1, 2], [3, 4]]),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(convert, text, flag, options, expected):
    with pytest.raises(InputError, match=flag):
        convert(text)
    np.testing.assert_array_equal(convert(text, **options)[:], expected)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,x\n007,1.5\n7,2\n", ["007", "7"]),
        ("code,x\n007,1.5\n12,2\n", ["007", "12"]),
        ("x,sample_id\n1.5,12\n2,-3\n", [12, -3]),
        (",x\n0,1.5\n1,2\n", [0, 1]),
        ('name,x\nNA,1.5\n"b, c",2\n', ["NA", "b, c"]),
        ("id,x\n99999999999999999999,1.5\n1,2\n,\n", ["99999999999999999999", "1"]),
    ],
)
def test_ids_keep_their_spelling(convert, text, ids):
    matrix = convert(text)
    assert matrix.row_ids[:].tolist() == ids
    np.testing.assert_array_equal(matrix[:], [[1.5], [2]])


def test_row_names_as_r_writes_them(convert):
    matrix = convert('"a" "b"\n"x" 1.5 2\n"y" 3 4\n', "r.txt")
    assert (matrix.row_ids[:].tolist(), matrix.column_ids[:].tolist()) == (["x", "y"], ["a", "b"])


def test_missing_numbers_are_reported(convert):
    with pytest.warns(UserWarning, match="line 3, column 'b': no number; 3 such cells"):
        matrix = convert("a,b\n1.5,true\n2,\nNA,NaN\n")
    np.testing.assert_array_equal(matrix[:], [[1.5, 1], [2, np.nan], [np.nan, np.nan]])


def test_mistyped_names_get_a_suggestion(convert):
    with pytest.raises(InputError, match=r"no column 'Titel'.*Did you mean 'title'"):
        convert("id,title\n1,a\n", text="Titel")
    with pytest.raises(InputError, match="Did you mean 'row_id'"):
        convert(CLEAN, rowid="a")


def test_names_may_differ_in_case(convert):
    fitted = convert("ID,TITLE,x\n1,red,1\n2,fox,2\n", text="title")
    assert fitted.column_ids[:].tolist() == ["x", "title:fox", "title:red"]
    model = dmvf.LCE(1, graph_weight=0, max_iter=1).fit(fitted)
    assert convert("Id,X,Title\n7,5,fox\n", like=model)[:].toarray().tolist() == [[5, 1, 0]]


def test_samples_in_columns(convert):
    matrix = convert("gene,s1,s2\nx,1.5,2\ny,3,4\nz,5,6\n", samples="columns")
    np.testing.assert_array_equal(matrix[:], [[1.5, 3, 5], [2, 4, 6]])
    assert (matrix.row_ids[:].tolist(), matrix.column_ids[:].tolist()) == (["s1", "s2"], ["x", "y", "z"])


def test_text_and_categories(convert, small_batches):
    titles = ['The "Big", big cat', "Two\nlines\n\nof text", "", "Café in 1999"]
    frame = pd.DataFrame({"id": [4, 3, 2, 1], "title": titles, "year": [1, 0, 3, 4], "kind": ["B|A", "A", "", "C d"]})
    matrix = convert(frame.to_csv(index=False), text="title", categories="kind")
    counter = CountVectorizer(token_pattern=r"\w+").fit(titles)
    words = [f"title:{word}" for word in counter.get_feature_names_out()]
    assert matrix.column_ids[:].tolist() == ["year", *words, "kind=A", "kind=B", "kind=C d"]
    kinds = [[1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1]]
    expected = np.hstack([frame[["year"]], counter.transform(titles).toarray(), kinds])
    np.testing.assert_array_equal(matrix[:].toarray(), expected)


def test_new_items_get_the_fitted_vocabulary(convert):
    fitted = convert("id,title,x,kind\n1,red fox,1,A\n2,blue fox,2,B\n", text="title", categories="kind")
    model = dmvf.LCE(1, graph_weight=0, max_iter=1).fit(fitted)
    with pytest.warns(UserWarning, match="2 words or categories"):
        new = convert("kind,x,id,title\nB|Z,5,9,Red red wolf\n", like=model)
    row = dict(zip(new.column_ids[:], new[:].toarray()[0], strict=True))
    assert list(row) == list(model.feature_names_[0])
    assert {name: value for name, value in row.items() if value} == {"x": 5, "title:red": 2, "kind=B": 1}
    with pytest.raises(InputError, match="lacks the columns 'title'"):
        convert("id,x,kind\n9,5,B\n", like=model)
    with pytest.raises(InputError, match="has the columns 'y'"):
        convert("id,title,x,kind,y\n9,fox,5,B,1\n", like=model)


def test_new_samples_get_the_fitted_column_order(convert):
    model = dmvf.DeepMVC(2, max_iter=1).fit(convert(CLEAN))
    np.testing.assert_array_equal(convert("b,c,a\n2.5,3,1\n", like=model)[:], [[1, 2.5, 3]])


def test_parquet_with_lists_and_an_index(tmp_path, small_batches):
    vectors = np.arange(10, dtype=np.float32).reshape(5, 2)
    frame = pd.DataFrame(
        {"vector": list(vectors), "tags": [["a"], [], ["a", "b"], None, ["b"]], "y": pd.Categorical(list("uvuvu"))},
        index=["01", "2", "3", "4", "5"],
    )
    frame.to_parquet(tmp_path / "a.parquet")
    (matrix,) = dmvf.convert(tmp_path / "a.parquet", tmp_path / "a.zarr", categories="tags", labels="y")
    assert (matrix.dtype, matrix.row_ids[:].tolist()) == (np.float32, list(frame.index))
    assert matrix.column_ids[:].tolist() == ["vector[0]", "vector[1]", "tags=a", "tags=b"]
    (view,), labels = dmvf.read_views(tmp_path / "a.zarr")
    np.testing.assert_array_equal(view.toarray(), np.hstack([vectors, [[1, 0], [0, 0], [1, 1], [0, 0], [0, 1]]]))
    assert list(labels) == list("uvuvu")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_folder_of_parts(tmp_path, ending):
    (folder := tmp_path / "parts").mkdir()
    (folder / "_SUCCESS").write_text("ok")
    frame = pd.DataFrame(VALUES, columns=list("abc"))
    for number, part in {1: frame[:2], 2: frame[:0], 10: frame[2:][["c", "a", "b"]]}.items():
        getattr(part, f"to_{ending}")(folder / f"part-{number}.{ending}", index=False)
    np.testing.assert_array_equal(dmvf.read_views(folder)[0][0], VALUES)
    getattr(frame[["a", "b"]], f"to_{ending}")(folder / f"part-11.{ending}", index=False)
    with pytest.raises(InputError, match=r"part-11.* has the columns 'a', 'b', and the table"):
        dmvf.read_views(folder)


@pytest.mark.parametrize("name", ["a.csv.gz", "parts"])
def test_urls(tmp_path, name):
    folder = f"memory://{tmp_path.name}"
    with fsspec.open(f"{folder}/parts/0.parquet" if name == "parts" else f"{folder}/{name}", "wb", "infer") as file:
        frame = pd.DataFrame(VALUES, list("xyz"), list("abc"))
        file.write(frame.to_parquet() if name == "parts" else frame.to_csv().encode())
    matrix = dmvf.convert(f"{folder}/{name}", f"{folder}/a.zarr")
    assert (matrix[:].tolist(), matrix.row_ids[:].tolist()) == (VALUES.tolist(), list("xyz"))


def test_partition_folders_are_a_column(tmp_path):
    log = pa.table({"item": ["a", "b", "a"], "user": ["u 1", "u 1", "v"]})
    pyarrow.parquet.write_to_dataset(log, tmp_path / "log", partition_cols=["user"])
    matrix = dmvf.convert(tmp_path / "log", tmp_path / "a.zarr", row_id="item", column_id="user")
    assert (matrix[:].toarray().tolist(), matrix.column_ids[:].tolist()) == ([[1, 1], [1, 0]], ["u 1", "v"])


@given(
    rows=st.lists(st.tuples(st.floats(-1e9, 1e9), st.text('ab ,;"\t\n', max_size=6)), min_size=1, max_size=8),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, rows, style):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    frame = pd.DataFrame(rows, columns=["x", "note"]).assign(y=0.5)
    frame.to_csv(path, sep=style[0], decimal=style[1], index=False)
    (view,), _ = dmvf.read_views(path, ignore="note")
    np.testing.assert_array_equal(view, frame[["x", "y"]])
