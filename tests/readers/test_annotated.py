"""AnnData and MuData, as files and as objects."""

import json
import shutil
import warnings

import anndata
import dask.array
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

import dmvf
from dmvf.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).integers(0, 3, (12, 5)).astype(np.float32)
CELLS, GENES, KINDS = [f"{n:02}" for n in range(12)], list("abcdé"), list("TBN" * 4)
GRAPH = X @ X.T
LAYOUTS = [np.asarray, sparse.csr_matrix, sparse.csc_matrix]
FORMS = ["object", "backed", "hdf5", "zarr 2", "zarr 3", "zip"]
each_form = pytest.mark.parametrize("form", FORMS)


def saved(data, form, folder):
    is_multimodal = isinstance(data, mudata.MuData)
    if form == "object":
        return data
    settings = {"allow_write_nullable_strings": True, "zarr_write_format": 3 if form == "zarr 3" else 2}
    with anndata.settings.override(**{name: x for name, x in settings.items() if hasattr(anndata.settings, name)}):
        if form in ("backed", "hdf5"):
            data.write(path := folder / ("a.h5mu" if is_multimodal else "a.h5ad"))
            read = mudata.read_h5mu if is_multimodal else anndata.read_h5ad
            return path if form == "hdf5" else read(path, backed="r")
        data.write_zarr(path := folder / "a.zarr")
    return shutil.make_archive(path, "zip", folder, "a.zarr") if form == "zip" else path


def cells(rows=slice(None), wrap=np.asarray, **obs):
    return anndata.AnnData(wrap(X), pd.DataFrame(obs, CELLS), pd.DataFrame(index=GENES))[rows].copy()


def names(ids):
    return None if ids is None else list(map(str, np.asarray(ids[:])))


@each_form
def test_every_slot_under_its_own_names(tmp_path, form):
    data = cells(wrap=sparse.csr_matrix)
    data.raw = data
    data = data[:, 1:4].copy()
    data.layers["counts"], data.obsp["near"] = sparse.csc_matrix(data.X * 2), sparse.csr_matrix(GRAPH)
    frame = pd.DataFrame({"size": X[:, 0], "n": pd.array([None, *range(11)], "Int64")}, CELLS)
    data.obsm = {"pca": X[:, :2], "tags": sparse.csr_matrix(X), "frame": frame}
    data.uns["log1p"] = {"base": None}
    expected = {
        "X": (X[:, 1:4], GENES[1:4]),
        "raw": (X, GENES),
        "layers/counts": (2 * X[:, 1:4], GENES[1:4]),
        "obsm/pca": (X[:, :2], None),
        "obsm/tags": (X, None),
        "obsm/frame": (frame.astype(float), ["size", "n"]),
        "obsp/near": (GRAPH, CELLS),
    }
    source = saved(data, form, tmp_path)
    with dmvf.open_files(source, views=list(expected)) as (views,):
        for view, (values, columns) in zip(views, expected.values(), strict=True):
            assert_array_equal(view, values)
            assert (names(view.row_ids), names(view.column_ids)) == (CELLS, columns)
    with dmvf.open_files(cells(slice(None, None, -1)), graph={"path": source, "views": "obsp/near"}) as (_, (graph,)):
        assert_array_equal(graph, GRAPH[::-1, ::-1])
    with dmvf.open_files(source, samples="columns") as ((genes,),):
        assert (np.asarray(genes).tolist(), names(genes.row_ids)) == (X[:, 1:4].T.tolist(), GENES[1:4])
    with pytest.raises(InputError, match="Did you mean 'obsm/pca'"):
        dmvf.read_views(source, views="pca_obsm/pca")


@pytest.mark.parametrize("form", ["object", "hdf5", "zarr 2"])
def test_a_missing_label_is_no_class(tmp_path, form):
    whole = {"Int64": [0, 1] * 6, "boolean": [False, True] * 6, "string": KINDS, "category": KINDS}
    obs = {kind: pd.array(values, kind) for kind, values in whole.items()}
    obs |= {f"{kind} gap": pd.array([*values[:7], None, *values[8:]], kind) for kind, values in whole.items()}
    source = saved(cells(**obs), form, tmp_path)
    for kind, values in whole.items():
        assert dmvf.read_views(source, labels=kind)[1].tolist() == values
        with pytest.raises(InputError, match=f"{kind} gap .* no label for 1 samples, such as row 7"):
            dmvf.read_views(source, labels=f"{kind} gap")


def test_unread_elements_are_never_opened_and_pickles_never_run(tmp_path):
    data = cells(kind=pd.Categorical(KINDS), other=range(12))
    data.uns["ranks"], data.layers["big"] = np.ones(2), X
    anndata.io.write_elem(zarr.open_group(path := tmp_path / "a.zarr", zarr_format=2), "/", data)
    for element in "uns/ranks", "layers/big", "obs/other":
        (path / element / ".zarray").write_text("a format of the future")
    (view,), labels = dmvf.read_views(path, labels="kind")
    assert (view.tolist(), labels.tolist()) == (X.tolist(), KINDS)
    codes = path / "obs/kind/codes/.zarray"
    codes.write_text(json.dumps(json.loads(codes.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(InputError, match="pickle"):
        dmvf.read_views(path, labels="kind")


def test_an_unknown_type_in_consolidated_metadata_does_no_harm(tmp_path):
    data = cells()
    data.uns["ranks"] = np.ones(2, np.uint16)
    path = saved(data, "zarr 3", tmp_path)
    for file in path.rglob("zarr.json"):
        file.write_text(file.read_text().replace('"uint16"', '"future"'))
    assert "future" in (path / "zarr.json").read_text()
    assert_array_equal(dmvf.read_views(path)[0][0], X)


@pytest.mark.parametrize("version", ["0.6", "0.7"])
def test_older_layouts_are_read_as_anndata_reads_them(tmp_path, version):
    codes, categories = np.arange(12, dtype="i1") % 3, np.array([*"TBN"], "S")
    with h5py.File(path := tmp_path / "old.h5ad", "w") as file:
        for name in "X", "raw.X" if version == "0.6" else "raw/X":
            matrix = sparse.csr_matrix(X if name == "X" else X[:, :2])
            file.update({f"{name}/{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")})
            file[name].attrs.update(h5sparse_format="csr", h5sparse_shape=matrix.shape)
        if version == "0.6":
            file["obs"] = np.array(list(zip(CELLS, codes, strict=True)), [("index", "S2"), ("kind", "i1")])
            file["obsm"] = np.array([(row,) for row in X[:, :3]], [("pca", "f4", 3)])
            file["var"], file["raw.var"] = (np.array([*"vwxyz"][:n], [("index", "S1")]) for n in (5, 2))
            file["uns/kind_categories"] = categories
        else:
            for table, index in ("obs", CELLS), ("var", [*"vwxyz"]), ("raw/var", [*"vw"]):
                file[f"{table}/_index"] = index
                file[table].attrs.update({"_index": "_index", "encoding-type": "dataframe", "column-order": []})
                file[table].attrs["encoding-version"] = "0.1.0"
            file.update({"obs/kind": codes, "obs/__categories/kind": categories, "obsm/pca": X[:, :3]})
            file["obs"].attrs["column-order"] = ["kind"]
            file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    theirs = anndata.read_h5ad(path)
    warnings.filterwarnings("error", ".*without encoding metadata")
    main, raw, pca = dmvf.convert(path, tmp_path / "out.zarr", views=["X", "raw/X", "obsm/pca"], labels="kind")
    for ours, values in (main, theirs.X.toarray()), (raw, theirs.raw.X.toarray()), (pca, theirs.obsm["pca"]):
        assert_array_equal(ours, values)
    assert (names(pca.row_ids), names(raw.column_ids)) == (CELLS, list(theirs.raw.var_names))
    assert dmvf.read_views(tmp_path / "out.zarr")[1].tolist() == list(theirs.obs["kind"]) == KINDS


@each_form
def test_each_modality_has_its_own_cells(tmp_path, form):
    order = np.random.default_rng(0).permutation(12)
    data = mudata.MuData({"rna": cells(), "adt": cells(order, sparse.csr_matrix, own=KINDS)[:, :2].copy()})
    data.obs["kind"] = KINDS
    source = saved(data, form, tmp_path)
    for column in "kind", "own", "adt:own":
        (rna, adt), labels = dmvf.read_views(source, labels=column)
        assert (rna.tolist(), adt.toarray().tolist(), labels.tolist()) == (X.tolist(), X[:, :2].tolist(), KINDS)
    (adt,), labels = dmvf.read_views(source, views="adt", labels="kind")
    assert (adt.toarray().tolist(), labels.tolist()) == (X[order, :2].tolist(), [KINDS[n] for n in order])


def test_modalities_without_names_are_matched_by_their_row_numbers():
    unnamed = anndata.AnnData(X)
    assert_array_equal(dmvf.read_views(mudata.MuData({"a": unnamed, "b": unnamed[::-1].copy()}))[0][1], X)


def test_anndata_inside_a_group_keeps_its_names(tmp_path):
    anndata.io.write_elem(zarr.open_group(tmp_path / "a.zarr").create_group("tables"), "cells", cells())
    assert names(dmvf.convert(tmp_path / "a.zarr", tmp_path / "out.zarr").row_ids) == CELLS


ALPHABET = ["a", "é", "0", "7", " ", "-", ".", ",", '"', "日"]


def random_modality(random, pool):
    def distinct(n):
        return [f"{''.join(random.choice(ALPHABET, random.integers(3)))}_{i}" for i in random.permutation(n)]

    rows = random.permutation(pool)[: len(pool) - random.integers(2)]
    values = random.integers(0, 3, (len(rows), random.integers(1, 5))).astype(random.choice([*"?bHlfd"]))
    if values.dtype.kind == "f":
        values[random.random(values.shape) < 0.1] = np.nan
    frame = pd.DataFrame(values, pd.Index(rows, name=random.choice([None, "barcode"])), distinct(values.shape[1]))
    wrap = [np.asfortranarray, *LAYOUTS][random.integers(4)]
    return frame, anndata.AnnData(wrap(values), frame[[]], pd.DataFrame(index=frame.columns))


@pytest.mark.parametrize("seed", range(24))
def test_random_data_keeps_its_values_under_its_names(tmp_path, seed):
    random = np.random.default_rng(seed)
    pool = [random.choice(["{}", "00{}", "é {}-1", "1e{}"]).format(n + 1) for n in range(random.integers(4, 9))]
    frames, modalities = zip(*(random_modality(random, pool) for _ in range(1 + seed // 6 % 3)), strict=True)
    data = modalities[0] if len(frames) == 1 else mudata.MuData(dict(zip("zam", modalities, strict=False)))
    shared = [cell for cell in frames[0].index if all(cell in frame.index for frame in frames)]
    with dmvf.open_files(saved(data, FORMS[seed % 6], tmp_path), unmatched="drop") as (views,):
        for view, frame in zip(views, frames, strict=True):
            assert (names(view.row_ids), names(view.column_ids)) == (shared, list(frame.columns))
            assert_array_equal(view, frame.loc[shared])


def fit(views):
    return dmvf.DeepMVC(2, random_state=0).fit(views)


@pytest.mark.parametrize("form", ["object", "backed"])
@pytest.mark.parametrize("wrap", LAYOUTS)
def test_estimators_take_anndata(tmp_path, form, wrap):
    data = saved(cells(wrap=wrap), form, tmp_path)
    if form == "backed" and wrap is sparse.csc_matrix:
        with pytest.raises(InputError, match=r"dmvf\.open_files"):
            fit(data)
        return
    model = fit(data)
    assert_array_equal(model.labels_, fit(wrap(X)).labels_)
    assert (names(model.row_ids_), names(model.feature_names_[0])) == (CELLS, GENES)
    assert_array_equal(model.predict(data[[1, 4, 9]]), model.predict(wrap(X[[1, 4, 9]])))
    assert names(dmvf.LCE(2, max_iter=2).fit(data, data).user_ids_) == GENES
    stored = dmvf.write_matrix(data, tmp_path / "out.zarr")
    assert (np.asarray(stored).tolist(), names(stored.row_ids)) == (X.tolist(), CELLS)
    with pytest.raises(InputError, match="'é', but was 'a'"):
        model.predict(cells()[:, ::-1])


def test_estimators_pair_modalities_or_refuse(tmp_path):
    data = mudata.MuData({"rna": cells(), "adt": cells(slice(None, None, -1))[:, :2].copy()})
    for views, plain in (data, [X, X[:, :2]]), ([data, X], [X, X[:, :2], X]), ({"both": data}, [X, X[:, :2]]):
        model = fit(views)
        assert_array_equal(model.objective_history_, fit(plain).objective_history_)
        assert_array_equal(model.predict(views), model.labels_)
        assert names(model.row_ids_) == CELLS
    unnamed = anndata.AnnData(X)
    for views in mudata.MuData({"a": cells(), "b": cells(slice(9))}), dict(data.mod), [unnamed, unnamed[::-1]]:
        with pytest.raises(InputError, match=r"same cells.*dmvf\.open_files"):
            fit(views)
    with pytest.raises(InputError, match="modalities 'rna', 'adt'"):
        dmvf.write_matrix(data, tmp_path / "out.zarr")


def test_anndata_whose_x_is_lazy_or_absent(tmp_path):
    assert_array_equal(dmvf.read_views(cells(wrap=dask.array.from_array))[0][0], X)
    data = anndata.AnnData(obs=pd.DataFrame(index=CELLS), var=pd.DataFrame(index=GENES), layers={"counts": X})
    with pytest.raises(InputError, match="has no X"):
        fit(data)
    with pytest.raises(InputError, match=r"holds no 'X'.*layers/counts"):
        dmvf.read_views(saved(data, "hdf5", tmp_path))


def test_shuffled_default_names_are_not_paired_by_position():
    unnamed = anndata.AnnData(X)
    with pytest.raises(InputError, match="count_from=0"):
        dmvf.read_views([unnamed, unnamed[::-1]])
    assert_array_equal(dmvf.read_views([unnamed, unnamed[::-1]], count_from=0)[0][1], X)
    with pytest.raises(InputError, match=r"dmvf\.open_files"):
        dmvf.LCE(2).fit(unnamed, unnamed[::-1])


def test_a_model_reads_the_layer_that_it_was_fitted_on(tmp_path):
    (data := cells()).layers["counts"] = 2 * X
    path = saved(data, "zarr 2", tmp_path)
    model = fit(dmvf.convert(path, tmp_path / "out.zarr", views="layers/counts"))
    assert_array_equal(dmvf.read_views(path, like=model)[0][0], 2 * X)
