"""Whatever is wrong with a file of arrays, the user gets a dmvf error. Formats with checksums give no other matrix."""

import random
import shutil
from contextlib import suppress

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import dmvf
from dmvf.errors import DmvfError
from tests.readers.test_matlab import write_classic, write_hdf5
from tests.readers.test_single_cell import write_folder, write_h5

pytestmark = pytest.mark.filterwarnings("ignore")

X, Y = np.random.default_rng(0).integers(0, 3, (8, 5)) * 1.5, np.arange(8) % 2


def annotated():
    return anndata.AnnData(sparse.csr_matrix(X), pd.DataFrame({"y": pd.Categorical(Y)}, [*"abcdefgh"]))


def write_zip(path):
    annotated().write_zarr(store := path.with_suffix(""))
    shutil.make_archive(store, "zip", store)


WRITERS = {
    "a.npy": lambda path: np.save(path, X),
    "a.npz": lambda path: np.savez_compressed(path, X=X, y=Y),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.coo_array(X)),
    "a.mtx": lambda path: scipy.io.mmwrite(path, sparse.coo_array(X)),
    "a.svm": lambda path: dump_svmlight_file(X, Y, str(path)),
    "a.mat": lambda path: write_classic(path, {"X": [X, sparse.csc_array(X)], "y": Y}),
    "new.mat": lambda path: write_hdf5(path, {"X": [X, sparse.csc_array(X)], "y": Y}),
    "tenx.h5": lambda path: write_h5(path, 3),
    "tenx": lambda path: write_folder(path, 3),
    "a.h5ad": lambda path: annotated().write_h5ad(path),
    "a.zarr": lambda path: annotated().write_zarr(path),
    "a.zarr.zip": write_zip,
}
CHECKSUMMED = ("a.npz", "sparse.npz", "a.mat", "tenx")


def damage(content, chance):
    place = chance.randrange(len(content))
    flipped = content[:place] + bytes([content[place] ^ 1 << chance.randrange(8)]) + content[place + 1 :]
    return chance.choice([content[:place], flipped, flipped])


def read(path):
    views, _ = dmvf.read_views(path, labels="y" if path.suffix in (".h5ad", ".zarr", ".zip") else None)
    return [sparse.coo_array(view) for view in views]


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_or_flipped(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    whole, chance, n_refused = read(path), random.Random(0), 0
    for _ in range(25):
        part = chance.choice(sorted(file for file in [path, *path.rglob("*")] if file.is_file()))
        part.write_bytes(damage(content := part.read_bytes(), chance))
        n_refused += 1
        with suppress(DmvfError):
            views, n_refused = read(path), n_refused - 1
            if name in CHECKSUMMED:
                assert [(view != good).nnz for view, good in zip(views, whole, strict=True)] == [0] * len(whole)
        part.write_bytes(content)
    assert n_refused


@pytest.mark.parametrize("ending", ["npy", "npz", "mtx", "mtx.gz", "svm", "mat", "h5", "h5mu", "loom", "zarr.zip"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>\n" * 9, random.Random(0).randbytes(999)], ids=len)
def test_other_contents(tmp_path, ending, content):
    (path := tmp_path / f"a.{ending}").write_bytes(content)
    with pytest.raises(DmvfError, match=f"a.{ending}"):
        dmvf.read_views(path)
