"""Bad input is refused with the matrix, the place and the mend."""

import os

import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

import dmvf
from dmvf.errors import BudgetError, InputError
from tests.forms import in_blocks, lce_case

FITS = {
    "interactions": lambda good, bad, **settings: dmvf.LCE(2, **settings).fit(good, bad),
    "view 1": lambda good, bad, **settings: dmvf.DeepMVC(2, **settings).fit([good, bad]),
}
each_method = pytest.mark.parametrize("name", FITS)


@each_method
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "limit")])
def test_bad_values(name, value, word, form, tmp_path):
    good, bad, _ = lce_case()
    bad[47, 13] = value
    with in_blocks(10), pytest.raises(InputError, match=f"{name}.*{word}") as caught:
        FITS[name](good, form(bad), work_dir=tmp_path / "work", checkpoint=tmp_path / "work/saved")
    assert "row 47, column 13" in str(caught.value)
    assert os.listdir(tmp_path / "work") == []


@pytest.mark.parametrize("index", range(3))
def test_negative_values_for_lce(index):
    case = lce_case()
    case[index][5, 5] = -2
    with pytest.raises(InputError, match=f"{['content', 'interactions', 'graph'][index]} has -2 at row 5, column 5"):
        dmvf.LCE(2).fit(*case)


@each_method
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:50], "60 rows and .* has 50"),
        (lambda x: x.T, "transposed"),
        (lambda x: x[:, 0], "two dimensions"),
        (lambda x: x[:, :0], "empty"),
        (lambda x: x.astype(complex), "complex"),
        (lambda x: x.astype(str), "real numbers"),
        (lambda x: np.ma.masked_greater(x, 0.9), "NaN"),
        (lambda x: pd.DataFrame(x).assign(city="Oslo"), "column 'city'"),
    ],
)
def test_bad_shapes_and_types(name, change, message):
    good, other, _ = lce_case()
    with pytest.raises(InputError, match=message):
        FITS[name](good, change(other))


@each_method
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_sparse_indices_out_of_range(name, layout, index):
    good, other, _ = lce_case()
    bad = scipy.sparse.csr_array(other).asformat(layout)
    (bad.col if layout == "coo" else bad.indices)[9] = index
    with pytest.raises(InputError, match=f"{name} is not a valid sparse matrix"):
        FITS[name](good, bad)


@each_method
@pytest.mark.parametrize("offset", [-5, 0, 10**6])
def test_sparse_offsets_that_do_not_rise(name, offset):
    good, other, _ = lce_case()
    bad = scipy.sparse.csr_array(other)
    bad.indptr[30] = offset
    with pytest.raises(InputError, match=r"indptr\[30\]"):
        FITS[name](good, bad)


@pytest.mark.parametrize("weight", [0, 0.01])
def test_an_asymmetric_graph(weight, way):
    content, interactions, graph = lce_case()
    graph[12, 55], graph[55, 12] = 0.5, weight
    with pytest.raises(InputError, match=f"row 12, column 55 is 0.5, but row 55, column 12 is {weight}"):
        dmvf.LCE(2, **way).fit(content, interactions, scipy.sparse.csr_array(graph))


def test_a_directed_ring_is_asymmetric_but_rounding_is_not():
    content, interactions, graph = lce_case()
    with pytest.raises(InputError, match="not symmetric"):
        dmvf.LCE(2).fit(content, interactions, np.roll(np.eye(60), 1, axis=1))
    rounded = np.triu(graph) + np.tril(graph).astype(np.float32)
    assert dmvf.LCE(2, max_iter=1).fit(content, interactions, rounded).n_iter_ == 1


@pytest.mark.parametrize(
    ("model", "more", "message"),
    [
        (dmvf.DeepMVC(61), {}, "n_clusters is 61.*only 60 samples"),
        (dmvf.DeepMVC(2, init=np.arange(60)), {}, "init has 2 at row 2"),
        (dmvf.DeepMVC(2, init=[0, 1]), {}, "each of the 60 samples"),
        (dmvf.DeepMVC(2, hidden_layer_sizes=5), {}, "tuple"),
        (dmvf.DeepMVC(2, residuals="last"), {}, "'current', 'previous'"),
        (dmvf.LCE(2.5), {}, "n_components"),
        (dmvf.LCE(2, content_weight=2), {}, "from 0 to 1"),
        (dmvf.LCE(2, tol=float("nan")), {}, "tol"),
        (dmvf.LCE(2, dtype="int32"), {}, "dtype"),
        (dmvf.LCE(2, n_jobs=0), {}, "n_jobs"),
        (dmvf.LCE(2, max_memory="lots"), {}, "such as"),
        (dmvf.LCE(2), {"graph": np.eye(59)}, "a row and a column for each item"),
        (dmvf.LCE(2), {"init": (np.ones((60, 2)), np.ones((30, 2)))}, "shapes"),
        (dmvf.LCE(2), {"init": (-np.ones((60, 2)), np.ones((2, 30)))}, "init W has -1"),
    ],
)
def test_bad_parameters(model, more, message):
    with pytest.raises(InputError, match=message):
        model.fit(lce_case()[0], **more)


@each_method
def test_a_budget_too_small_for_the_features(name):
    with pytest.raises(BudgetError, match=r"max_memory is 1 GB, but this job needs .*Raise max_memory"):
        FITS[name](np.ones((60, 2)), scipy.sparse.csr_array((60, 10**8)), max_memory="1GB")


@pytest.mark.parametrize("model", [dmvf.LCE(2), dmvf.DeepMVC(2)], ids=["lce", "deepmvc"])
def test_new_data_that_does_not_match(model):
    frame = pd.DataFrame(lce_case()[0]).add_prefix("f")
    with pytest.raises(NotFittedError):
        model.transform(frame)
    model.fit({"a": frame})
    for new, message in [
        (frame.iloc[:, 1:], "has 29 features, but .* is expecting 30"),
        (frame.iloc[:, ::-1], "'f29', but was 'f0'"),
        ([frame, frame], "1 views, and 2"),
        ({"b": frame}, r"\['a'\], not \['b'\]"),
        (frame.replace(0, np.nan), "NaN at row 0"),
    ]:
        with pytest.raises(InputError, match=message):
            model.transform(new)


@each_method
def test_rows_with_ids_are_never_paired_by_position(name):
    first, second = (pd.DataFrame(x, index=[f"item {i}" for i in range(60)]) for x in lce_case()[:2])
    with pytest.raises(InputError, match=r"Row 0 is 'item 0'.*but 'item 59'"):
        FITS[name](first, second[::-1])


@each_method
def test_a_shuffled_frame_is_not_paired_with_a_plain_one(name):
    first, second = map(pd.DataFrame, lce_case()[:2])
    with pytest.raises(InputError, match="same order"):
        FITS[name](first, second.sample(frac=1, random_state=0))


def test_a_dask_frames_columns_are_checked():
    import dask.dataframe

    frame = pd.DataFrame(lce_case()[0]).add_prefix("f")
    with pytest.raises(InputError, match="'f29', but was 'f0'"):
        dmvf.DeepMVC(2).fit(frame).predict(dask.dataframe.from_pandas(frame.iloc[:, ::-1], 2))


def test_a_graphs_ids_must_be_the_items():
    ids = [f"item {i}" for i in range(60)]
    content, graph = pd.DataFrame(lce_case()[0], ids), pd.DataFrame(lce_case()[2], ids, ids)
    assert dmvf.LCE(2, max_iter=1).fit(content, graph=graph).n_iter_ == 1
    for turned in graph.iloc[::-1, ::-1], graph.iloc[:, ::-1]:
        with pytest.raises(InputError, match="same order"):
            dmvf.LCE(2).fit(content, graph=turned)


class Endless:
    """Like a container whose every part is another container."""

    def __len__(self):
        return 60

    def __getitem__(self, key):
        pytest.fail("The object was taken apart.")


@each_method
@pytest.mark.parametrize("bad", [Endless(), [Endless()], {1.5}], ids=["alone", "in a list", "a set"])
def test_an_unknown_type_is_refused_untouched(name, bad):
    with pytest.raises(InputError, match=f"{name} .* object of type (Endless|set)"):
        FITS[name](lce_case()[0], bad)
    with pytest.raises(InputError, match="object of type"):
        dmvf.DeepMVC(2).fit([bad])


def test_an_arrow_table_keeps_its_names():
    frame = pd.DataFrame(lce_case()[0], [f"item {i}" for i in range(60)]).add_prefix("f")
    model = dmvf.DeepMVC(2).fit(pyarrow.table(frame))
    assert model.row_ids_.tolist() == frame.index.tolist()
    with pytest.raises(InputError, match="'f29', but was 'f0'"):
        model.predict(pyarrow.table(frame.iloc[:, ::-1]))
