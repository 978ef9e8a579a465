"""Both methods in plain NumPy, straight from the equations, with nothing streamed or rearranged."""

import functools
import itertools

import numpy as np

EPS = np.finfo(float).eps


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
