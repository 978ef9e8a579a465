"""IDs and result tables come in pieces of bounded bytes, and the pieces add up to the whole."""

import sys
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dmvf.storage import batches
from dmvf.storage.batches import Axis, pair_batches, sample_batches
from dmvf.storage.ids import id_blocks, loaded_bytes, take_ids, write_ids

TEXTS = st.lists(st.text(max_size=30), min_size=1, max_size=40)


def stored(texts, tmp_path_factory):
    return write_ids(str(tmp_path_factory.mktemp("ids")), [np.array(texts, object)])


def in_any_form(texts, form, tmp_path_factory):
    """Return IDs, and what a table should call each row."""
    if form == "none":
        return None, np.arange(len(texts))
    if form == "numbers":
        return write_ids(str(tmp_path_factory.mktemp("ids")), [numbers := 7 * np.arange(len(texts))]), numbers
    return stored(texts, tmp_path_factory) if form == "stored" else np.array(texts, object), np.array(texts, object)


def joined(parts):
    return pa.concat_tables(pa.table(part) for part in parts).to_pydict()


@pytest.mark.parametrize("form", ["stored", "objects", "list", "series"])
def test_blocks_of_ids_are_bounded_in_bytes(form, tmp_path_factory):
    texts = [f"{row}" for row in range(70_000)] + [f"{row:05000}" for row in range(3000)] + ["x" * 5_000_000, ""]
    ids = {"objects": np.array(texts, object), "list": texts, "series": pd.Series(texts)}.get(form)
    blocks = list(id_blocks(stored(texts, tmp_path_factory) if ids is None else ids))
    assert np.concatenate(blocks).tolist() == texts
    assert max(sum(map(len, block)) for block in blocks if len(block) > 1) <= 4 << 20


def test_rows_are_found_across_blocks(tmp_path_factory):
    texts = np.array([f"{row:03000}" for row in range(5000)], object)
    ids, rows = stored(texts, tmp_path_factory), np.random.default_rng(0).integers(5000, size=(40, 3))
    assert_array_equal(take_ids(ids, rows), texts[rows])
    assert_array_equal(ids[1000:4000], texts[1000:4000])


@given(TEXTS)
def test_the_size_of_loaded_text_is_not_underrated(tmp_path_factory, texts):
    ids = stored(texts, tmp_path_factory)
    assert loaded_bytes(ids) >= sum(sys.getsizeof(text) + 8 for text in ids[:])


FORMS = st.sampled_from(["none", "numbers", "stored", "objects"])


@given(TEXTS, TEXTS, FORMS, FORMS, st.integers(0, 5), st.integers(1, 300), st.booleans())
def test_ranked_lists_name_the_right_pairs(tmp_path_factory, users, items, user_form, item_form, n, limit, is_held):
    (user_ids, users), (item_ids, items) = (
        in_any_form(*given, tmp_path_factory) for given in [(users, user_form), (items, item_form)]
    )
    random = np.random.default_rng(limit)
    rows = random.integers(len(users), size=20)
    numbers = random.integers(-1, len(items), size=(20, n))
    scores = np.where(numbers < 0, -np.inf, random.random(numbers.shape))
    with mock.patch.multiple(batches, _BATCH_BYTES=limit, _ROWS_PER_BATCH=7, _WHOLE_BYTES=10**6 * is_held):
        found = joined(pair_batches(Axis("user", user_ids, rows), Axis("item", item_ids), scores, numbers))
    assert list(found) == ["user", "rank", "item", "score"]
    assert list(zip(*found.values(), strict=True)) == [
        (users[rows[i]], j + 1, items[numbers[i, j]], scores[i, j]) for i, j in np.argwhere(numbers >= 0)
    ]


@given(TEXTS, FORMS, st.integers(1, 300))
def test_samples_keep_their_ids(tmp_path_factory, texts, form, limit):
    ids, names = in_any_form(texts, form, tmp_path_factory)
    values = np.random.default_rng(0).random((len(texts), 3))
    with mock.patch.multiple(batches, _BATCH_BYTES=limit, _ROWS_PER_BATCH=3):
        found = joined(sample_batches(ids, {"margin": values[:, 0], "cluster": values[:, 1:]}))
    assert found == dict(
        zip(["id", "margin", "cluster_0", "cluster_1"], [names.tolist(), *values.T.tolist()], strict=True)
    )
