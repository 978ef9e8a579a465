"""Both methods in plain NumPy, straight from the equations, with nothing streamed or rearranged."""

import functools
import itertools

import numpy as np

EPS = np.finfo(float).eps


def unit_rows(rows):
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def lce_weighted(counts, with_idf):
    """N((1 + ln tf)·idf). Values below 1 are not damped."""
    damped = np.where(counts > 1, 1 + np.log(np.maximum(counts, 1)), counts)
    n_with_feature = np.maximum(np.count_nonzero(counts, axis=0), 1)
    idf = np.maximum(np.log(len(counts) / n_with_feature), 0.25)
    return unit_rows(damped * idf if with_idf else damped)


def cosine_graph(rows, n_neighbors):
    """Each row's edges to its nearest others with a positive cosine, in both directions, weighted by the cosine."""
    cosines = unit_rows(rows) @ unit_rows(rows).T
    np.fill_diagonal(cosines, 0)
    np.put_along_axis(cosines, np.argsort(-cosines, axis=1)[:, n_neighbors:], 0, axis=1)
    return np.maximum(cosines, cosines.T).clip(0)


def lce_objective(xs, xu, graph, w, hs, hu, alpha, beta, ridge):
    laplacian = np.diag(graph.sum(axis=1)) - graph
    error = alpha * np.sum((xs - w @ hs) ** 2) + (1 - alpha) * np.sum((xu - w @ hu) ** 2)
    return error + beta * np.trace(w.T @ laplacian @ w) + ridge * sum(np.sum(f**2) for f in (w, hs, hu))


def lce_multiplicative(xs, xu, graph, w, hs, hu, alpha, beta, ridge, n_iter):
    gamma, degrees = 1 - alpha, graph.sum(axis=1, keepdims=True)
    for _ in range(n_iter):
        hs = hs * (alpha * w.T @ xs) / np.maximum(alpha * w.T @ w @ hs + ridge * hs, 1e-10)
        hu = hu * (gamma * w.T @ xu) / np.maximum(gamma * w.T @ w @ hu + ridge * hu, 1e-10)
        gain = alpha * xs @ hs.T + gamma * xu @ hu.T + beta * graph @ w
        w = w * gain / np.maximum(w @ (alpha * hs @ hs.T + gamma * hu @ hu.T) + beta * degrees * w + ridge * w, 1e-10)
    return w, hs, hu


def deepmvc(views, labels, n_clusters, hidden_sizes, n_iter):
    """Every layer update on the full data, with residuals at the current labels."""
    random = np.random.default_rng(0)
    sizes = [[view.shape[1], *hidden_sizes, n_clusters] for view in views]
    layers = [[random.standard_normal(shape) for shape in itertools.pairwise(widths)] for widths in sizes]
    weights, history = [np.full(len(labels), 1 / len(views))] * len(views), []
    inverse = functools.partial(np.linalg.pinv, rtol=1e-11)
    for _ in range(n_iter):
        for x, us, d in zip(views, layers, weights, strict=True):
            for j in range(len(us)):
                p = functools.reduce(np.matmul, us[:j], np.eye(x.shape[1]))
                e = np.eye(n_clusters)[labels] @ functools.reduce(np.matmul, [*us[j + 1 :], np.eye(n_clusters)]).T
                us[j] = inverse(p.T @ p) @ p.T @ (x.T * d) @ e @ inverse((e.T * d) @ e)
        centres = [functools.reduce(np.matmul, us).T for us in layers]
        squares = [((x[:, None] - mu) ** 2).sum(axis=2) for x, mu in zip(views, centres, strict=True)]
        labels = sum(d[:, None] * s for d, s in zip(weights, squares, strict=True)).argmin(axis=1)
        residuals = [s[np.arange(len(labels)), labels] for s in squares]
        view_weights = [0.5 / np.sqrt(np.sqrt(r).sum()) for r in residuals]
        weights = [a * 0.5 / np.sqrt(r + EPS) for a, r in zip(view_weights, residuals, strict=True)]
        history.append(sum(a * np.sqrt(r + EPS).sum() for a, r in zip(view_weights, residuals, strict=True)))
    return labels, centres, view_weights, history


def deepmvc_weighted_counts(counts, present):
    """N(ln(1 + x)·idf), with the idf of the rows that are present."""
    idf = np.log((1 + present.sum()) / (1 + np.count_nonzero(counts[present], axis=0))) + 1
    return unit_rows(np.log1p(counts) * idf)


def deepmvc_standardized(view, present):
    """Equal variances that sum to 1. A constant column counts for nothing."""
    deviations = view[present].std(axis=0)
    varies = deviations > 0
    return view * varies / np.where(varies, deviations, 1) / np.sqrt(varies.sum())


def deepmvc_in_proportion(view, present):
    """One factor, for a total variance of 1."""
    return view / np.sqrt(view[present].var(axis=0).sum())


def deepmvc_objective(views, present, centres, labels, trust, eps=0.05**2, toll=0.25):
    """Return Σ_v a_v·L_v, and the view weights a_v. `present` is samples × views."""
    losses = np.empty(len(views))
    for v, (x, mu, has) in enumerate(zip(views, centres, present.T, strict=True)):
        squares = ((x[has] - mu[labels[has]]) ** 2).sum(axis=1)
        losses[v] = (np.sqrt(squares + eps) + toll).sum()
    view_weights = trust * 0.5 / np.sqrt(losses * len(labels) / present.sum(axis=0))
    return view_weights @ losses, view_weights
