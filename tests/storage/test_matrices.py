import json
import shutil

import anndata
import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import dmvf
from dmvf import errors
from dmvf.storage import chunks
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.ids import take_ids
from dmvf.storage.matrices import SparseMatrix

X = np.random.default_rng(0).integers(0, 3, (50, 7)).astype(float)
KINDS = pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)


@KINDS
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["?", "u1", "i8", "f4", "f8"]), st.integers(0, 50), st.lists(st.slices(50), max_size=4))
def test_what_is_written_is_read(kind, tmp_path, dtype, cut, reads):
    values = X.astype(dtype)
    stored = dmvf.write_matrix(iter([kind(values[:cut]), kind(values[cut:])]), tmp_path / "x", overwrite=True)
    assert (stored.shape, stored.dtype) == (values.shape, values.dtype)
    for rows in [slice(0, cut), slice(cut, None), *(slice(s.start, s.stop) for s in reads)]:
        assert type(stored[rows]) is type(kind(values))
        assert_array_equal(scipy.sparse.csr_array(stored[rows]).toarray(), values[rows])


@pytest.mark.parametrize(
    "source",
    [
        X.tolist(),
        [X[:20], X[20:]],
        np.asfortranarray(X).astype(">f8"),
        pd.DataFrame(X).astype("Int64"),
        pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
        scipy.sparse.csc_matrix(X),
        scipy.sparse.dok_array(X),
        zarr.array(X, chunks=(50, 1)),
        dask.array.from_array(X, (9, 4)),
        dask.array.from_array(X, (9, 4)).map_blocks(scipy.sparse.csr_array),
        dask.array.from_array(X, (9, 7))[dask.array.ones(50, dtype=bool, chunks=9)],
    ],
    ids=lambda source: type(source).__name__,
)
def test_every_source(source, tmp_path):
    assert_array_equal(dmvf.write_matrix(source, tmp_path / "x"), X)


def test_other_programs_read_our_stores_and_we_read_theirs(tmp_path):
    dmvf.write_matrix(X, tmp_path / "dense")
    dmvf.write_matrix(scipy.sparse.csr_array(X), tmp_path / "sparse")
    assert_array_equal(zarr.open(tmp_path / "dense", mode="r")[:], X)
    group = zarr.open(tmp_path / "sparse", mode="r")
    assert group["indptr"].dtype == np.int64
    assert_array_equal(anndata.io.read_elem(group).toarray(), X)
    anndata.io.write_elem(zarr.open_group(tmp_path / "theirs", zarr_format=2), "X", scipy.sparse.csr_matrix(X))
    assert_array_equal(dmvf.open_matrix(tmp_path / "theirs/X"), X)
    with pytest.raises(errors.InputError, match="it holds: X"):
        dmvf.open_matrix(tmp_path / "theirs")


def test_a_foreign_store_may_omit_chunks_but_not_corrupt_them(tmp_path):
    array = zarr.create_array(tmp_path / "x", shape=(20, 4), chunks=(5, 4), dtype="f4")
    array[5:10] = 1
    assert np.asarray(dmvf.open_matrix(tmp_path / "x")).sum() == 20
    (tmp_path / "x/c/1/0").write_bytes(b"not zstd")
    with pytest.raises(errors.DamagedStoreError, match="cannot be decoded"):
        dmvf.open_matrix(tmp_path / "x")[:]


def test_a_store_of_pickles_is_never_decoded(tmp_path):
    zarr.create_array(tmp_path / "x", data=X, zarr_format=2)
    described = json.loads((tmp_path / "x/.zarray").read_text())
    (tmp_path / "x/.zarray").write_text(json.dumps({**described, "filters": [{"id": "pickle"}]}))
    with pytest.raises(errors.InputError, match="pickle"):
        dmvf.open_matrix(tmp_path / "x")


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 4
    path.write_bytes(content)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "lengthened": lambda path: path.write_bytes(path.read_bytes() + b"0"),
    "flipped": flip,
}


@KINDS
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_chunk_is_named(kind, damage, tmp_path):
    store = tmp_path / "x"
    dmvf.write_matrix(kind(X), store, row_ids=[f"row {i}" for i in range(50)])
    assert dmvf.inspect(store, verify=True)["verified"]
    paths = sorted(store.rglob("c.*"))
    assert len(paths) > 10
    for path in paths:
        whole = path.read_bytes()
        DAMAGE[damage](path)
        with pytest.raises(errors.DamagedStoreError, match=str(path)):
            dmvf.inspect(store, verify=True)
        path.write_bytes(whole)


@pytest.mark.parametrize("opener", [str, lambda path: zarr.open(path, mode="r"), dask.array.from_zarr])
@pytest.mark.parametrize("model", [dmvf.LCE(2), dmvf.DeepMVC(2)], ids=["lce", "deepmvc"])
def test_no_fit_takes_a_lost_chunk_for_zeros(model, opener, tmp_path):
    dmvf.write_matrix(X, tmp_path / "x")
    (tmp_path / "x/c.3.0").unlink()
    with pytest.raises(errors.DamagedStoreError, match=r"c\.3\.0 is missing"):
        model.fit(opener(str(tmp_path / "x")))


@KINDS
def test_unfinished_altered_and_newer_stores(kind, tmp_path):
    dmvf.write_matrix(kind(X), tmp_path / "x")
    described = tmp_path / "x/zarr.json"
    text = described.read_text()
    for content, message in [
        (text.replace("50", "40"), "changed after"),
        (text[:50], "not Zarr metadata"),
        (text.replace('"format": 1', '"format": 2'), "Upgrade dmvf"),
    ]:
        described.write_text(content)
        with pytest.raises(ValueError, match=message):
            dmvf.open_matrix(tmp_path / "x")
    described.unlink()
    with pytest.raises(errors.DamagedStoreError, match="unfinished"):
        dmvf.open_matrix(tmp_path / "x")


def test_a_missing_part_or_path(tmp_path):
    dmvf.write_matrix(scipy.sparse.csr_array(X), tmp_path / "x")
    shutil.rmtree(tmp_path / "x/indices")
    with pytest.raises(errors.DamagedStoreError, match="indices is missing"):
        dmvf.open_matrix(tmp_path / "x")
    with pytest.raises(FileNotFoundError, match="typo"):
        dmvf.open_matrix(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_offsets_past_32_bits(tmp_path):
    """Only the last chunks are written, as only the last row is read."""
    count = 2**32 + 4
    parts = [ChunkedArray(str(tmp_path / name), (count,), dtype, 4) for name, dtype in (("d", "f4"), ("i", "i4"))]
    for part, values in zip(parts, ([5, 6, 7, 8], [0, 2, 3, 9]), strict=True):
        (tmp_path / part.url).mkdir()
        part[count - 4 :] = np.array(values)
    matrix = SparseMatrix("x", (2, 10), *parts, np.array([0, count - 4, count]))
    assert matrix[1:].toarray().tolist() == [[5, 0, 6, 7, 0, 0, 0, 0, 0, 8]]


@KINDS
@pytest.mark.parametrize("ids", [[f"00{i}é" if i else "" for i in range(50)], list(range(100, 150))])
def test_ids_are_kept(kind, ids, tmp_path):
    stored = dmvf.write_matrix(kind(X), tmp_path / "x", row_ids=ids, column_ids=list("abcdefg"))
    copy = dmvf.write_matrix(stored, tmp_path / "y")
    assert (copy.row_ids[:].tolist(), copy.column_ids[2:4].tolist()) == (ids, ["c", "d"])
    assert take_ids(copy.row_ids, np.array([[7, 3], [7, 49]])).tolist() == [[ids[7], ids[3]], [ids[7], ids[49]]]


def test_a_chunk_in_the_wrong_place_is_damage(tmp_path):
    dmvf.write_matrix(X, tmp_path / "x")
    shutil.copy(tmp_path / "x/c.0.0", tmp_path / "x/c.1.0")
    with pytest.raises(errors.DamagedStoreError, match=r"c\.1\.0 is not the chunk"):
        dmvf.inspect(tmp_path / "x", verify=True)


def test_a_foreign_store_that_has_gone_is_not_zeros(tmp_path):
    zarr.create_array(tmp_path / "x", data=X)
    opened = dmvf.open_matrix(tmp_path / "x")
    (tmp_path / "x").rename(tmp_path / "y")
    with pytest.raises(FileNotFoundError, match="has gone"):
        opened[:]


@pytest.mark.parametrize("batch_bytes", [500, 10**6])
def test_dask_arrays_keep_their_values_and_masks_in_strips(batch_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("dmvf.storage.collections.BATCH_BYTES", batch_bytes)
    masked = dask.array.ma.masked_equal(dask.array.from_array(X, (25, 2)), 2)
    assert_array_equal(dmvf.write_matrix(masked, tmp_path / "x"), np.where(X == 2, np.nan, X))
    assert [path.name for path in tmp_path.iterdir()] == ["x"]


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_changes_to_a_mapped_file_are_read_and_kept(mode, tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    mapped += 1
    assert_array_equal(dmvf.write_matrix(mapped, tmp_path / "x"), X + 1)
    assert_array_equal(dmvf.write_matrix(mapped[5:].T[1:], tmp_path / "part"), X[5:].T[1:] + 1)
    assert_array_equal(mapped, X + 1)


@pytest.mark.parametrize("damage", ["flip", "swap"])
def test_damage_after_a_first_read_is_found(damage, tmp_path, monkeypatch):
    monkeypatch.setattr("dmvf.storage.chunks.CHUNK_BYTES", 1 << 20)
    dmvf.write_matrix(np.random.default_rng(0).random((64, 64)), tmp_path / "x")
    matrix, (chunk,) = dmvf.open_matrix(tmp_path / "x"), (tmp_path / "x").rglob("c.*")
    assert_array_equal(matrix[:], matrix[:])
    content = bytearray(chunk.read_bytes())
    if damage == "flip":
        content[5000] ^= 1
    else:
        content[:8192] = content[4096:8192] + content[:4096]
    chunk.write_bytes(content)
    for _ in range(2):
        with pytest.raises(dmvf.errors.DamagedStoreError, match="fails its checksum"):
            matrix[:]
