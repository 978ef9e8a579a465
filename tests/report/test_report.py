import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import dmvf
from dmvf import report
from dmvf.errors import InputError, OutputExistsError

NAMES = ["<script>alert(1)</script>", r"$\frac$ & \"x'", "{{ 7 * 7 }}", "产劲\x00"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def texts_in_images(self):
        images = [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in self.sources]
        return [text for image in images for text in image.itertext()]


@pytest.fixture(scope="module")
def clustered():
    arrays, _ = dmvf.datasets.make_clusters(120, (4, 3), 4, random_state=0)
    views = {NAMES[0]: pd.DataFrame(arrays[0], columns=NAMES), NAMES[1]: arrays[1]}
    return dmvf.DeepMVC(4, init="kmeans", random_state=0).fit(views), views


def test_the_page_stands_alone_and_names_stay_text(tmp_path, clustered):
    model, views = clustered
    scores = {"scores": {NAMES[1]: {NAMES[0]: 0.875}, "baseline": {NAMES[0]: 0.25}}}
    report.write_report(model, tmp_path / "a.html", views=views, scores=scores, title=NAMES[0])
    page = Page(tmp_path / "a.html")
    assert "script" not in page.tags
    assert [source[:19] for source in page.sources] == ["data:image/svg+xml;"] * 5
    assert {NAMES[0], "0.875", *(f"{NAMES[0]}: {name}" for name in NAMES)} <= set(page.texts)
    assert set(NAMES[:2]) <= set(page.texts_in_images())


def test_components_are_named_by_their_features(tmp_path):
    content = pd.DataFrame(np.kron(np.eye(2), np.ones((5, 1))), columns=["cat", "dog"])
    model = dmvf.LCE(2, graph_weight=0, random_state=0).fit(content)
    report.write_report(model, path := tmp_path / "a.html")
    assert {"cat", "dog", "Component 0", "Component 1"} <= set(Page(path).texts)
    assert {ax.get_yticklabels()[0].get_text() for ax in report.plot_top_features(model).axes} == {"cat", "dog"}
    with pytest.raises(OutputExistsError):
        report.write_report(model, path)
    with pytest.raises(InputError, match="not scores"):
        report.write_report(model, path, scores={"a": "b"}, overwrite=True)
    with pytest.raises(InputError, match="DeepMVC"):
        report.plot_map(model)
    assert "cat" in Page(path).texts


def test_plots_show_the_models_numbers(clustered):
    model, views = clustered
    np.testing.assert_array_equal(report.plot_convergence(model).axes[0].lines[0].get_ydata(), model.objective_history_)
    assert [bar.get_height() for bar in report.plot_cluster_sizes(model).axes[0].patches] == list(
        np.bincount(model.labels_)
    )
    shares = [bar.get_width() for bar in report.plot_view_weights(model).axes[0].patches]
    np.testing.assert_allclose(shares, model.view_weights_ / model.view_weights_.sum())
    points = np.asarray(report.plot_map(model, views).axes[0].collections[0].get_offsets())
    assert KNeighborsClassifier().fit(points[::2], model.labels_[::2]).score(points[1::2], model.labels_[1::2]) > 0.9
    assert len(report.plot_map(model).axes[0].collections[0].get_offsets()) == 4


@pytest.mark.parametrize("n_clusters", [1, 2])
def test_tiny_models_and_samples_without_views(tmp_path, n_clusters):
    view = np.array([[0.0], [0.1], [5], [np.nan]])
    model = dmvf.DeepMVC(n_clusters, init="kmeans", random_state=0).fit(view)
    report.write_report(model, tmp_path / "a.html")
    assert len(report.plot_map(model, view).axes[0].collections[0].get_offsets()) == 3
