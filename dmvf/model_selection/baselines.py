"""Recommenders to compare LCE with. They get the same weighted training items."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from dmvf.engine.passes import Needs
from dmvf.kernels.algebra.products import add_product, add_transposed_product
from dmvf.kernels.blocks import Block, Csr, cast, padded_copy, padded_zeros, slices
from dmvf.lce.serving import profiles
from dmvf.lce.serving.blending import profile_vectors
from dmvf.model_selection.holdout import STREAMING, Holdout, Ranker
from dmvf.preprocess.joining import join_dense, join_sparse
from dmvf.search.scores import all_scores
from dmvf.storage.matrices import to_scipy

RIDGE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
# Ridge solves a system for each held-out item. This bounds their number times the cost of one step of the solver.
MAX_RIDGE_WORK = 4 * 10**9
_TUNING_ITEMS, _SOLVED_TOGETHER = 256, 32


def popularity(holdout: Holdout) -> Ranker:
    """Rank users by their number of training items."""
    return Ranker(partial(_repeat, holdout.user_counts.astype(np.float32)), holdout.user_counts.nbytes, 0)


def profile(holdout: Holdout) -> Ranker:
    """Score by the cosine between an item and the sum of the user's training items."""
    n_users, n_features, n_values = _profile_sizes(holdout)
    data = holdout.ready(holdout.train, profile_needs(holdout))
    length = n_features if n_values <= 2 * profiles.MAX_VALUES else max(2 * profiles.MAX_VALUES // n_users, 1)
    postings = profiles.learn_profiles(holdout.engine, data, holdout.user_counts, holdout.row_values, length)
    return Ranker(partial(_score_profiles, postings), postings.nbytes, n_users)


def profile_needs(holdout: Holdout) -> Needs:
    n_users, n_features, n_values = _profile_sizes(holdout)
    return STREAMING | profiles.profile_needs(n_values, n_users, n_features, 2 * profiles.MAX_VALUES)


def profile_bytes(holdout: Holdout, max_values: int = 2 * profiles.MAX_VALUES) -> int:
    """Return the most that the users' profiles take once they are learned."""
    n_users, n_features, n_values = _profile_sizes(holdout)
    return 8 * (min(n_values, n_users * n_features, max_values) + n_features)


def _profile_sizes(holdout: Holdout) -> tuple[int, int, int]:
    """Return the numbers of users, of features, and of the values that are summed."""
    n_values = int(holdout.user_counts.sum() * (holdout.row_values + 4))
    return len(holdout.user_counts), sum(view.shape[1] for view in holdout.train[:-1]), n_values


def ridge(holdout: Holdout) -> tuple[Ranker, dict[str, float | str]] | None:
    """Regress interactions on content, with the settings that are best on validation items. None if too costly."""
    *content, interactions = holdout.train
    n_items, n_features = len(interactions), sum(view.shape[1] for view in content)
    step_work = sum(view.n_values for view in content) // 2 + 5 * (n_items + n_features)
    n_solves = holdout.sizes["test"] + (len(RIDGE_PENALTIES) + 1) * min(holdout.sizes["validation"], _TUNING_ITEMS)
    nbytes = 3 * sum(view.nbytes for view in holdout.train)
    temporary = 4 * _SOLVED_TOGETHER * (n_items + 8 * n_features)
    if n_solves * step_work > MAX_RIDGE_WORK or nbytes + temporary > holdout.engine.resources.driver_memory // 4:
        return None
    join = join_sparse if any(view.is_sparse for view in content) else join_dense
    rows = cast(join([cast(view.read(slice(0, n_items)), holdout.dtype) for view in content]), np.float32)
    squares = np.asarray((to_scipy(rows) ** 2).sum(axis=0))
    weighted = to_scipy(cast(interactions.read(slice(0, n_items)), np.float32))
    targets = {"weighted": weighted, "binary": (weighted > 0).astype(np.float32)}

    def ranker(penalty: float, target: str) -> Ranker:
        # The penalties are for rows of length 1.
        model = _Ridge(rows, squares, targets[target], np.float32(penalty * (squares.sum() / n_items or 1)))
        return Ranker(model.score, nbytes, 100 * step_work, temporary)

    best = 1.0, "weighted"
    if holdout.sizes["validation"]:
        items = holdout.part("validation", _TUNING_ITEMS)
        ndcg = cache(lambda settings: holdout.measure(ranker(*settings), items, 1)["ndcg"])
        # Climb from the middle: small penalties take the solver many steps, and are seldom the best.
        for _ in RIDGE_PENALTIES:
            place = RIDGE_PENALTIES.index(best[0])
            best = max(((penalty, "weighted") for penalty in RIDGE_PENALTIES[max(place - 1, 0) : place + 2]), key=ndcg)
        best = max(best, (best[0], "binary"), key=ndcg)
    return ranker(*best), {"penalty": best[0], "target": best[1]}


@dataclass(frozen=True)
class _Ridge:
    """x·(XᵀX + penalty·I)⁻¹·Xᵀ·Y, by conjugate gradients: the coefficients would take features × users."""

    rows: Block  # X
    squares: np.ndarray  # the diagonal of XᵀX
    targets: np.ndarray  # Y, dense or SciPy sparse
    penalty: np.float32

    def score(self, content: Sequence[Block]) -> np.ndarray:
        tiles = slices(len(content[0]), _SOLVED_TOGETHER)
        return np.concatenate([self._score_few(join_dense([block[tile] for block in content])) for tile in tiles])

    def _score_few(self, items: np.ndarray) -> np.ndarray:
        right = padded_copy(items.T, np.float32)
        diagonal = np.repeat(self.squares + self.penalty, right.shape[1])
        system, scaling = (
            LinearOperator((right.size, right.size), apply, dtype=np.float32)
            for apply in (self._apply_system, lambda flat: flat / diagonal)
        )
        solution = cg(system, right.ravel(), rtol=1e-3, maxiter=300, M=scaling)[0]
        return (self.targets.T @ self._project(solution)).T[: len(items)]

    def _project(self, flat: np.ndarray) -> np.ndarray:
        vectors = flat.reshape(len(self.squares), -1)
        projected = padded_zeros(len(self.rows), vectors.shape[1], np.float32)
        add_product(projected, self.rows, vectors)
        return projected

    def _apply_system(self, flat: np.ndarray) -> np.ndarray:
        result = self.penalty * flat
        add_transposed_product(result.reshape(len(self.squares), -1), self.rows, self._project(flat))
        return result


def _repeat(scores: np.ndarray, content: Sequence[Block]) -> np.ndarray:
    return np.tile(scores, (len(content[0]), 1))


def _score_profiles(postings: Csr, content: Sequence[Block]) -> np.ndarray:
    return all_scores(*profile_vectors(content, postings))
