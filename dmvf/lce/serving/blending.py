"""Learn the scorer of `scoring="auto"` from the training items, once the factors are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.passes import Needs, Pass, spec
from dmvf.engine.views import Views
from dmvf.kernels.algebra.lengths import squared_lengths, unit_rows
from dmvf.kernels.algebra.products import add_transposed_product
from dmvf.kernels.blocks import Block, Csr, count_in_rows, to_dense
from dmvf.lce.passes import Problem, gram_of, tiles_of
from dmvf.lce.serving import profiles
from dmvf.lce.serving.scoring import BlendedScorer, FoldIn
from dmvf.preprocess.joining import join_sparse
from dmvf.preprocess.sampling import draw_rows
from dmvf.preprocess.survey import Summary
from dmvf.preprocess.weighting import add_nonzero_counts
from dmvf.search.scores import Candidates, Queries, score_tiles
from dmvf.storage.matrices import Matrix

# The regression's penalty, as a share of the mean of FᵀF's diagonal.
_RIDGE_SHARE = 0.3
# With so many users that each profile would be shorter than this, the factors score alone.
_SHORTEST_PROFILE = 8
# Fuller profiles multiply faster as a dense matrix.
_DENSE_SHARE = 0.25
_SAMPLE_ROWS = 256


@dataclass
class _Sums:
    """Sums over the items, with F their folded-in embeddings at unit length."""

    gram: np.ndarray  # FᵀF
    by_user: np.ndarray  # XuᵀF, padded
    by_audience: np.ndarray  # [1, a]ᵀF, where a is ln(1 + an item's users)
    user_counts: np.ndarray
    audience: float = 0.0  # Σ a
    n_content_values: int = 0


def blending_needs(problem: Problem, views: Sequence[Matrix]) -> Needs:
    """Return the needs of `learn_scorer`, beside which the driver has the components."""
    *content, interactions = views
    n_users, n_features = interactions.shape[1], sum(view.shape[1] for view in content)
    held = problem.factor(n_features + n_users), problem.factor(n_users)
    needs = Needs.of(_regressing(problem.rank, n_features, n_users, problem.dtype), driver=held, weighted=True)
    if profiles.MAX_VALUES // n_users < _SHORTEST_PROFILE:
        return needs
    n_values = interactions.n_values * (sum(view.n_values for view in content) // len(interactions) + 4)
    profiling = profiles.profile_needs(n_values, n_users, n_features)
    return needs | profiling.holding((held, problem.factor(n_features)))


def learn_scorer(engine: Engine, data: Views, fold_in: FoldIn, interactions: Summary) -> BlendedScorer:
    """`data` is the weighted content, then the weighted interactions, which `interactions` sums."""
    rank, n_items, n_users = fold_in.rank, data.n_rows, data.widths[-1]
    sums = engine.run(_regressing(rank, len(fold_in.projector), n_users, data.dtype), [data], [fold_in])
    inverse = np.linalg.inv(sums.gram + (_RIDGE_SHARE * np.trace(sums.gram) / rank or 1) * np.eye(rank))
    appeal = inverse @ (sums.by_audience[1] - sums.by_audience[0] * sums.audience / n_items)

    # In units of a typical row of interactions, scores of any data fit float32.
    unit = np.sqrt(interactions.squares / n_items) or 1.0
    users = np.empty((n_users, rank + 1), np.float32)
    for tile in tiles_of(users):
        users[tile, :rank] = sums.by_user[tile, :rank] @ inverse / unit
    users[:, rank] = sums.user_counts * (interactions.total / max(sums.user_counts.sum(), 1) / n_items / unit)
    user_counts, row_values = sums.user_counts, sums.n_content_values / n_items
    del sums

    scorer = BlendedScorer(fold_in, Candidates(users), appeal.astype(np.float32))
    if (length := profiles.MAX_VALUES // n_users) < _SHORTEST_PROFILE:
        return scorer
    postings = profiles.learn_profiles(engine, data, user_counts, row_values, length)
    sample = draw_rows(engine, data, min(n_items, _SAMPLE_ROWS), np.random.default_rng(0))
    postings.data[:] *= _balance(sample[:-1], scorer, postings)
    if len(postings.data) > _DENSE_SHARE * n_users * len(postings):
        return replace(scorer, users=Candidates(np.hstack([users, to_dense(postings).T])))
    return replace(scorer, users=Candidates(users, postings))


def _regressing(rank: int, n_features: int, n_users: int, dtype: np.dtype) -> Pass:
    factor = partial(spec, dtype=dtype, padded=True)
    sums = _Sums(spec(rank, rank), factor(n_users, rank), spec(2, rank), spec(n_users, dtype=np.int64))
    return Pass(
        _add_items,
        shares=(factor(n_features, rank), spec(n_features, dtype=dtype)),
        sums=sums,
        row_temporaries=factor(2, rank),
    )


def _add_items(X: Sequence[Block], fold_in: FoldIn, sums: _Sums) -> None:
    *content, interactions = X
    factors = fold_in.embed(content)
    factors[:] = unit_rows(factors)
    audiences = np.log1p(count_in_rows(interactions))
    sums.gram += gram_of(factors, fold_in.rank)
    add_transposed_product(sums.by_user, interactions, factors)
    sums.by_audience += np.stack([np.ones(len(factors)), audiences]) @ factors[:, : fold_in.rank]
    add_nonzero_counts(sums.user_counts, interactions)
    sums.audience += audiences.sum()
    sums.n_content_values += sum(int(count_in_rows(block).sum()) for block in content)


def _balance(sample: Sequence[Block], scorer: BlendedScorer, postings: Csr) -> float:
    """Return the weight that makes an item's profile scores as long, on average, as its factor scores."""
    by_factors = _total_length(replace(scorer, appeal=0 * scorer.appeal).items(sample), scorer.users)
    by_profiles = _total_length(*profile_vectors(sample, postings))
    return by_factors / by_profiles if by_factors and by_profiles else 1.0


def profile_vectors(content: Sequence[Block], postings: Csr) -> tuple[Queries, Candidates]:
    """Return the two sides of N(x)·S."""
    rows = unit_rows(join_sparse(content))
    items = Queries(np.zeros((len(rows), 0), np.float32), replace(rows, data=rows.data.astype(np.float32)))
    return items, Candidates(np.zeros((postings.n_columns, 0), np.float32), postings)


def _total_length(items: Queries, users: Candidates) -> float:
    squares = np.zeros(len(items.dense))
    for rows, _, scores in score_tiles(items, users):
        squares[rows] += squared_lengths(scores)
    return float(np.sqrt(squares).sum())
