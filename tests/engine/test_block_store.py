import os
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dmvf import errors
from dmvf.engine.block_store import BlockStore, Priority

ROOM = 20_000


def block(seed, n_values=500):
    return np.random.default_rng(seed).random(n_values)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.sampled_from(Priority), st.integers(0, 900))))
def test_values_come_back_whole_and_memory_stays_within_the_room(tmp_path_factory, puts):
    folder = tmp_path_factory.mktemp("blocks")
    store, expected = BlockStore(ROOM, lambda: str(folder)), {}
    for shelf, key, priority, n_values in puts:
        value = block((shelf, key), n_values), np.arange(n_values % 7, dtype=np.int8)
        if expected.setdefault((shelf, key), (priority, value))[1] is value:
            store.put(shelf, key, value, priority)
        assert store.memory_bytes <= ROOM
    for (shelf, key), (priority, value) in expected.items():
        found = store.get(shelf, key)
        assert found is not None or priority is Priority.DERIVED
        for array, original in zip(found or (), value, strict=False):
            assert_array_equal(array, original, strict=True)
            assert array.flags.aligned
    store.clear()
    assert (store.memory_bytes, os.listdir(folder)) == (0, [])


def test_state_displaces_inputs_and_then_derived_blocks(tmp_path):
    store, values = BlockStore(3 * 4300, lambda: str(tmp_path)), [block(seed) for seed in range(6)]
    priorities = [Priority.INPUT, Priority.DERIVED, *[Priority.STATE] * 4]
    in_memory = []
    for key, priority in enumerate(priorities):
        store.put(0, key, values[key], priority)
        in_memory.append([other for other in range(6) if store.get(0, other) is values[other]])
    assert in_memory[2:] == [[0, 1, 2], [1, 2, 3], [2, 3, 4], [2, 3, 4]]
    assert len(os.listdir(tmp_path)) == 2


def test_an_array_that_two_values_share_counts_once(tmp_path):
    store, value = BlockStore(5000, lambda: str(tmp_path)), block(0)
    store.put(0, 0, value, Priority.INPUT)
    store.put(1, 0, [value], Priority.DERIVED)
    assert store.get(1, 0)[0] is value


@pytest.mark.parametrize("lack", ["space", "a disk"])
def test_without_a_disk_to_spare_inputs_are_dropped_and_state_overflows(lack, tmp_path, monkeypatch):
    if lack == "space":
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1, total=100))
    else:
        monkeypatch.setattr("dmvf.storage.files.file_system_type", lambda _: "tmpfs")
    for name in ("own", "shared"):
        (tmp_path / name).mkdir()
    store = BlockStore(0, lambda: str(tmp_path / "own"), str(tmp_path / "shared"))
    store.put(0, "input", block(0), Priority.INPUT)
    store.put(0, "state", block(1), Priority.STATE)
    assert store.get(0, "input") is None
    assert_array_equal(store.get(0, "state"), block(1))
    assert [len(os.listdir(tmp_path / name)) for name in ("own", "shared")] == [0, 1]


def test_an_overflow_that_cannot_be_reached_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr("dmvf.storage.files.file_system_type", lambda _: "tmpfs")
    store = BlockStore(0, lambda: str(tmp_path), "/nowhere")
    store.put(0, 0, block(0), Priority.SOURCE)
    assert_array_equal(store.get(0, 0), block(0))


def test_a_store_that_has_shed_its_memory_keeps_its_values_and_takes_half(tmp_path):
    store = BlockStore(ROOM, lambda: str(tmp_path))
    for key in range(4):
        store.put(0, key, block(key), Priority.STATE)
    held = store.memory_bytes
    store.shed()
    assert store.memory_bytes == 0
    store.limit_memory(ROOM)
    for key in range(4):
        store.put(1, key, store.get(0, key), Priority.STATE)
        assert_array_equal(store.get(1, key), block(key))
    assert 0 < store.memory_bytes <= held / 2


def test_a_damaged_file_is_an_error(tmp_path):
    store = BlockStore(0, lambda: str(tmp_path))
    store.put(0, 0, block(0), Priority.STATE)
    (path,) = tmp_path.iterdir()
    path.write_bytes(b"x" + path.read_bytes()[1:])
    with pytest.raises(errors.DamagedStoreError):
        store.get(0, 0)
