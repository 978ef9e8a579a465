import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import dmvf
from dmvf import DeepMVC
from dmvf.errors import InputError
from dmvf.metrics import accuracy
from dmvf.model_selection.clustering import sweep_deepmvc
from tests.deepmvc import shapes
from tests.forms import in_blocks


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_separated_clusters_are_found(shape, seed):
    views, truth = shape(np.random.default_rng(seed))
    labels = DeepMVC(truth.max() + 1, random_state=seed).fit_predict(views)
    assert accuracy(truth[truth >= 0], labels[truth >= 0]) >= 0.99


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_sweep_finds_their_number(shape):
    views, truth = shape(np.random.default_rng(2), n_rows=1000)
    assert sweep_deepmvc(DeepMVC(random_state=0), views, range(3, 10))["best"] == truth.max() + 1


def test_the_sample_comes_from_every_block():
    views, truth = shapes.sorted_by_class(np.random.default_rng(0), n_rows=30_000)
    with in_blocks(4000):
        assert accuracy(truth, DeepMVC(6, random_state=0).fit_predict(views)) == 1


def test_the_spectral_start_beats_kmeans_on_digits():
    views, truth = dmvf.datasets.load_digit_views()
    found = {init: DeepMVC(10, init=init, random_state=0).fit_predict(views) for init in ("spectral", "kmeans")}
    assert accuracy(truth, found["spectral"]) > accuracy(truth, found["kmeans"])


@pytest.mark.parametrize("init", ["auto", "spectral", "kmeans"])
def test_storage_and_blocks_do_not_change_the_result(init):
    counts, _ = dmvf.datasets.make_items(300, 500, 50, 4, words_per_item=20)
    numbers = np.maximum(dmvf.datasets.make_clusters(300, (12,), 4, noise=2)[0][0], 0)
    expected = DeepMVC(4, init=init, random_state=0).fit([counts, numbers])
    with in_blocks(64):
        found = DeepMVC(4, init=init, random_state=0).fit([counts.toarray(), scipy.sparse.csr_array(numbers)])
    assert found.view_kinds_ == expected.view_kinds_ == ["counts", "numbers"]
    assert_array_equal(found.labels_, expected.labels_)
    np.testing.assert_allclose(found.objective_history_, expected.objective_history_, rtol=1e-9)


def test_sweep_reads_the_data_as_often_for_many_numbers_as_for_one(monkeypatch):
    from dmvf.storage.matrices import DenseMatrix

    reads, read = [], DenseMatrix.read
    monkeypatch.setattr(DenseMatrix, "read", lambda self, rows: reads.append(rows) or read(self, rows))
    view = dmvf.datasets.make_clusters(200, (5,), 3)[0][0]
    for counts in [3], range(2, 7):
        reads.clear()
        sweep_deepmvc(DeepMVC(random_state=0), view, counts)
        assert len(reads) == 3


def test_limits_are_refused_before_the_work():
    with pytest.raises(InputError, match="limited to 500"):
        DeepMVC(501, init="spectral").fit(np.eye(600))
    for counts in [], [1], 5, [501]:
        with pytest.raises(InputError, match="clusters"):
            sweep_deepmvc(DeepMVC(), np.eye(600), counts)


@pytest.mark.parametrize(("name", "least"), [("BBCSport", 0.95), ("Handwritten_numerals", 0.95)])
def test_public_data(real_data, name, least):
    views, truth = dmvf.read_views(real_data / "multiview" / f"{name}.mat")
    assert accuracy(truth, DeepMVC(len(set(truth)), random_state=0).fit_predict(views)) > least
