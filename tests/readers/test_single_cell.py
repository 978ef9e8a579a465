import gzip
import io

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse

import dmvf
from dmvf.errors import InputError

COUNTS = np.random.default_rng(0).integers(0, 4, (6, 4))
CELLS, IDS = [f"AC{n}-1" for n in range(6)], ["ENSG1", "CD3", "ENSG2", "ENSG3"]
SYMBOLS = ["TBCE", "CD3", "TBCE", "MS4A1"]
TYPES = ["Gene Expression", "Antibody Capture", "Gene Expression", "Gene Expression"]


def write_folder(folder, version, prefix="", cells=CELLS):
    scipy.io.mmwrite(matrix := io.BytesIO(), sparse.coo_array(COUNTS.T))
    features = "\n".join("\t".join(row[:version]) for row in zip(IDS, SYMBOLS, TYPES, strict=True))
    contents = {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": "".join(f"{cell}\r\n" for cell in cells).encode(),
        "genes.tsv" if version == 2 else "features.tsv": features.encode(),
    }
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        path = folder / (prefix + name + ".gz" * (version == 3))
        path.write_bytes(gzip.compress(content) if version == 3 else content)
    return folder


def write_h5(path, version):
    stored = sparse.csc_array(COUNTS.T)
    names = {"genes": IDS, "gene_names": SYMBOLS}
    if version == 3:
        names = {"features/id": IDS, "features/name": SYMBOLS, "features/feature_type": TYPES}
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        group = file.create_group("GRCh38" if version == 2 else "matrix")
        group.update(data=stored.data, indices=stored.indices, indptr=stored.indptr, shape=stored.shape)
        group.update({key: np.array(values, "S") for key, values in {**names, "barcodes": CELLS}.items()})
    return path.with_suffix(".h5")


def assert_holds(path, columns_of_views, **options):
    with dmvf.open_files(path, **options) as (views,):
        for view, columns in zip(views, columns_of_views, strict=True):
            np.testing.assert_array_equal(view, COUNTS[:, columns])
            assert (view.row_ids[:].tolist(), view.column_ids[:].tolist()) == (CELLS, [IDS[n] for n in columns])


@pytest.mark.parametrize("write", [write_folder, write_h5])
def test_each_type_of_feature_is_a_view_of_the_cells(tmp_path, write):
    assert_holds(write(tmp_path / "old", 2), [[0, 1, 2, 3]])
    assert_holds(path := write(tmp_path / "new", 3), [[0, 2, 3], [1]])
    assert_holds(path, [[1]], views="Antibody Capture", samples="columns")
    with pytest.raises(InputError, match="Did you mean 'Gene Expression'"):
        dmvf.read_views(path, views="gene_expression")


def test_samples_that_share_a_folder(tmp_path):
    assert_holds(write_folder(tmp_path, 2, "GSM1_"), [[0, 1, 2, 3]])
    with pytest.raises(InputError, match=r"several matrices: 'GSM1_matrix\.mtx', 'GSM2_matrix\.mtx\.gz'"):
        dmvf.read_views(write_folder(tmp_path, 3, "GSM2_"))
    assert_holds(tmp_path / "GSM2_matrix.mtx.gz", [[0, 2, 3], [1]])


def test_names_that_do_not_fit_the_matrix(tmp_path):
    with pytest.raises(InputError, match=r"barcodes\.tsv 7.*no header"):
        dmvf.read_views(write_folder(tmp_path, 2, cells=["barcode", *CELLS]))
    (tmp_path / "barcodes.tsv").unlink()
    with pytest.raises(InputError, match=r"no barcodes\.tsv"):
        dmvf.read_views(tmp_path)


def test_loom(tmp_path):
    with h5py.File(path := tmp_path / "a.loom", "w") as file:
        file.update({"matrix": COUNTS.T, "layers/spliced": COUNTS.T * 2, "col_attrs/tsne": COUNTS[:, :2]})
        file.update({"col_attrs/CellID": CELLS, "col_attrs/kind": [*"TBTBTB"], "row_attrs/Gene": IDS})
    assert_holds(path, [[0, 1, 2, 3]])
    (view,), labels = dmvf.read_views(path, views="layers/spliced", labels="kind")
    assert (view.tolist(), labels.tolist()) == ((2 * COUNTS).tolist(), [*"TBTBTB"])
