"""Clusters that are easy to see and easy to get wrong."""

import numpy as np


def blobs(random, shares, n_rows=1500, widths=(8, 20), spread=6.0):
    labels = random.permutation(np.repeat(np.arange(len(shares)), np.round(np.multiply(shares, n_rows)).astype(int)))
    centres = [spread * random.standard_normal((len(shares), width)) for width in widths]
    return [view[labels] + random.standard_normal((len(labels), view.shape[1])) for view in centres], labels


def uneven(random, **options):
    return blobs(random, [0.8, 0.1, 0.06, 0.03, 0.01], **options)


def on_a_line(random, n_rows=1500, widths=(8, 20), along_axis=False):
    labels = random.integers(8, size=n_rows)
    directions = [np.eye(width)[0] if along_axis else random.standard_normal(width) for width in widths]
    views = [10 * np.outer(labels, way / np.linalg.norm(way)) for way in directions]
    return [view + random.standard_normal(view.shape) for view in views], labels


def on_an_axis(random, **options):
    return on_a_line(random, along_axis=True, **options)


def sorted_by_class(random, **options):
    views, labels = blobs(random, [1 / 6] * 6, **options)
    order = np.argsort(labels)
    return [view[order] for view in views], labels[order]


def with_outliers(random, shares=(0.2,) * 5, size=100.0, **options):
    """A twentieth of the rows are far off in every view, and labelled −1."""
    views, labels = blobs(random, shares, **options)
    rows = random.choice(len(labels), len(labels) // 20, replace=False)
    for view in views:
        view[rows] = size * random.standard_normal((len(rows), view.shape[1]))
    labels[rows] = -1
    return views, labels


def uneven_with_outliers(random, **options):
    return with_outliers(random, [0.8, 0.1, 0.06, 0.03, 0.01], **options)


SHAPES = [uneven, on_a_line, on_an_axis, sorted_by_class, with_outliers, uneven_with_outliers]
