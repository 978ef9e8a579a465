"""Whatever writes a frame, dmvf returns the same matrix under the same IDs, or an error that names the cause."""

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import dmvf
from dmvf.errors import InputError

N_TRIALS = 16
WORDS = [
    "a",
    "B c",
    "größe",
    "x,y",
    'say "hi"',
    "名前",
    "@k",
    "-z",
    "n/a?",
    "e;f",
    "price",
    "2x",
    "v.1",
    "#k",
    "t\tu",
]
INDEXES = {
    "default": lambda random, n: pd.RangeIndex(n),
    "range": lambda random, n: pd.RangeIndex(5, 5 + 2 * n, 2),
    "left over": lambda random, n: pd.Index(random.permutation(2 * n)[:n] + 1),
    "long": lambda random, n: pd.Index(2**62 + random.permutation(n)),
    "float": lambda random, n: pd.Index(1e10 + random.permutation(n)),
    "nullable": lambda random, n: pd.Index(random.permutation(n) - 3, dtype="Int32"),
    "codes": lambda random, n: pd.Index([f"{number:03}" for number in random.permutation(n)]),
    "text": lambda random, n: pd.Index([f"{random.choice(WORDS)}{number}" for number in random.permutation(n)]),
    "category": lambda random, n: pd.CategoricalIndex([f"c{number}" for number in random.permutation(n)]),
    "dates": lambda random, n: pd.date_range("2020-02-20", periods=n)[random.permutation(n)],
}
DTYPES = ["float64", "float32", "int64", "uint8", "bool", "Int64", "Float64", "boolean"]


def random_frame(random):
    n_rows, n_columns = random.choice([1, 2, 3, 8, 40, 260]), random.integers(1, 7)
    kind = random.choice(list(INDEXES))
    index = INDEXES[kind](random, n_rows)
    index.name = None if kind == "default" else random.choice([None, "id", "patient", "Nr."])
    names = [WORDS, np.arange(400, 900, 37), np.arange(n_columns), np.arange(1, 9) * 100.5][
        random.choice([0, 0, 0, 1, 2, 3])
    ]
    columns = {}
    for name in random.choice(names, n_columns, replace=False).tolist():
        dtype = random.choice(DTYPES)
        values = (
            random.normal(size=n_rows) * 100
            if "loat" in dtype
            else random.integers(0, 2 if "bool" in dtype else 30, n_rows)
        )
        columns[name] = pd.Series(values, index).astype(dtype)
        if dtype not in ("int64", "uint8", "bool") and random.random() < 0.4:
            columns[name] = columns[name].mask(random.random(n_rows) < 0.2)
    return pd.DataFrame(columns)


def with_text_names(frame):
    return frame.rename(columns=str)


def has_ids(frame):
    return not frame.index.equals(pd.RangeIndex(len(frame))) or frame.index.name is not None


def as_dask(frame):
    return dd.from_pandas(with_text_names(frame), 3, sort=False)


def as_anndata(frame):
    names = pd.DataFrame(index=ids_of(frame)), pd.DataFrame(index=list(map(str, frame.columns)))
    return anndata.AnnData(frame.to_numpy(float, na_value=np.nan), *names)


def ids_of(frame):
    return list((frame.index.astype(int) if frame.index.dtype.kind == "f" else frame.index).astype(str))


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=has_ids(frame)),
    "csv.gz": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", na_rep="NA", encoding="utf-16"),
    "txt": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", lineterminator="\r\n", encoding="utf-8-sig"),
    "xlsx": lambda frame, path: frame.to_excel(path),
    "parquet": lambda frame, path: with_text_names(frame).to_parquet(path),
    "dask.parquet": lambda frame, path: as_dask(frame).to_parquet(path),
    "dask.csv": lambda frame, path: as_dask(frame).to_csv(f"{path}/*.csv"),
    "arrow.parquet": lambda frame, path: pyarrow.parquet.write_table(
        pa.Table.from_pandas(with_text_names(frame), preserve_index=True), path, row_group_size=7
    ),
    "arrow.csv": lambda frame, path: pyarrow.csv.write_csv(
        pa.Table.from_pandas(with_text_names(frame).reset_index(drop=True).assign(sample_id=ids_of(frame))), path
    ),
    "h5ad": lambda frame, path: as_anndata(frame).write_h5ad(path),
    "zarr": lambda frame, path: as_anndata(frame).write_zarr(path),
    "frame": lambda frame, path: frame,
    "dask frame": lambda frame, path: as_dask(frame),
}


def is_ambiguous(frame, form):
    """Text does not record an index or a header. Of a few rows of numbers alone, no reader could tell them."""
    if form == "xlsx" and frame.index.dtype.kind == "i" and frame.index.max() > 2**53:
        return True  # The workbook has rounded these.
    if form.endswith(("parquet", "frame", "h5ad", "zarr")) or len(frame) >= 8:
        return False
    is_plain = frame.index.dtype.kind in "if" and frame.index.name not in (None, "id")
    return is_plain or (form == "csv" and not has_ids(frame) and frame.columns.dtype.kind in "if")


def check(frame, form, path):
    """Return whether the frame was read."""
    written = WRITERS[form](frame, path)
    try:
        with dmvf.open_files(written if "frame" in form else path) as ((view,),):
            values, ids = np.asarray(view), None if view.row_ids is None else list(map(str, view.row_ids[:]))
            names = None if view.column_ids is None else list(map(str, view.column_ids[:]))
    except InputError as error:
        if "(--" not in str(error) and "rounded" not in str(error):
            raise
        return False
    # A float32 is written with the fewest digits that tell it from its neighbours.
    np.testing.assert_allclose(values, frame.to_numpy(float, na_value=np.nan), rtol=1e-7)
    assert (ids or list(map(str, range(len(frame))))) == ids_of(frame)
    names = map(str, names or range(frame.shape[1]))
    assert [name.replace(",", ".").removesuffix(".0") for name in names] == [
        str(name).replace(",", ".").removesuffix(".0") for name in frame.columns
    ]
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", WRITERS)
def test_random_frames_come_back(tmp_path, form):
    random = np.random.default_rng(list(WRITERS).index(form))
    frames = [frame for frame in (random_frame(random) for _ in range(N_TRIALS)) if not is_ambiguous(frame, form)]
    were_read = [check(frame, form, tmp_path / f"{trial}.{form}") for trial, frame in enumerate(frames)]
    assert np.mean(were_read) > 0.4  # Most refusals ask whether numbers in a text file are a header, or IDs.
