"""Users' profiles: the sum of each user's items' content, N(Xuᵀ·Xs), cut to a bounded size."""

import bisect
from collections.abc import Sequence
from functools import partial

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.passes import Needs, Pass, spec
from dmvf.engine.resources import resident_bytes
from dmvf.engine.shuffle import BUFFER_BYTES, Inbox, Outbox, Shuffle, to_arrays
from dmvf.engine.views import Views
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.algebra.products import add_transposed_product
from dmvf.kernels.algebra.sparse import transpose
from dmvf.kernels.blocks import Block, Csr, cast, offsets_of, padded_copy, stack, take
from dmvf.kernels.search.pruned_sums import largest_of_sums
from dmvf.kernels.values.grouping import by_group
from dmvf.kernels.values.hashing import uniform_rows
from dmvf.kernels.values.weighting import to_sparse
from dmvf.preprocess.joining import join_dense, join_sparse

MAX_VALUES = 1 << 22
# Content values that are summed in all, and by one task. Past the first, the most active users' items are sampled.
_MAX_WORK, _GROUP_WORK = 1 << 27, 1 << 20
_FULL_SHARE = 0.5


def profile_needs(n_values: int, n_users: int, n_features: int, max_values: int = MAX_VALUES) -> Needs:
    """Return the needs of `learn_profiles`. `n_values` bounds its work."""
    return Needs(
        driver_bytes=20 * min(n_values, n_users * n_features, max_values),
        task_bytes=min(48 * n_values, 32 * _GROUP_WORK + BUFFER_BYTES),
        weighted=True,
    )


def learn_profiles(engine: Engine, data: Views, user_counts: np.ndarray, row_values: float, length: int) -> Csr:
    """Return features × users in float32: each profile at unit length, then cut to its `length` largest values.

    `data` is the content, then the interactions. `user_counts` counts each user's items, and `row_values` is an
    item's mean number of non-zero features.
    """
    n_users, n_features, row_work = len(user_counts), sum(data.widths[:-1]), row_values + 4
    # Full rows that need no cut are one product with the interactions, which is many times faster than regrouping.
    if _FULL_SHARE * n_features < row_values and n_features <= length and user_counts.sum() >= n_users:
        sums = engine.run(Pass(_add_full_rows, sums=spec(n_users, n_features, dtype=data.dtype, padded=True)), [data])
        return to_sparse(cast(unit_rows(sums)[:, :n_features].T, np.float32))
    caps = range(1, int(user_counts.max()) + 1)
    cap = max(bisect.bisect(caps, _MAX_WORK / row_work, key=lambda cap: np.minimum(user_counts, cap).sum()), 1)
    work = np.minimum(user_counts, cap) * row_work
    groups = ((np.cumsum(work) - work) // _GROUP_WORK).astype(np.int32)
    # Each group gets its own copy of an item. In the room that the kept blocks have left, one group can take all.
    plan, n_pairs = engine.plan, np.minimum(user_counts, cap).sum()
    n_bytes = 16 * row_values * min(data.n_rows, n_pairs) + 32 * n_pairs
    is_roomy = plan.keeps_blocks and not plan.n_workers
    in_one = is_roomy and n_bytes <= min(3 * plan.input_bytes, plan.max_memory - resident_bytes())
    shares = cap / np.maximum(user_counts, 1)
    if in_one:
        parts = _sum_in_memory(engine, data, shares, length)
    else:
        parts = engine.attempt(partial(_sum_by_group, engine, data, shares, groups, 8 * work.sum(), length))
    nothing = Csr(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(1, np.int64), n_features)
    users = np.concatenate([nothing.indices, *(users for users, _ in parts)])
    profiles = stack([nothing, *(part for _, part in parts)])
    del parts
    assert isinstance(profiles, Csr)
    postings = transpose(profiles)
    return Csr(postings.data, users[postings.indices], postings.indptr, n_users)


def _sum_by_group(
    engine: Engine, data: Views, shares: np.ndarray, groups: np.ndarray, n_bytes: float, length: int
) -> list[tuple[np.ndarray, Csr]]:
    """Return users and their profiles, in parts."""
    inboxes = _regroup(engine, data, shares, groups, n_bytes)
    return engine.map(partial(_sum_profiles, sum(data.widths[:-1]), length), inboxes)


def _sum_in_memory(engine: Engine, data: Views, shares: np.ndarray, length: int) -> list[tuple[np.ndarray, Csr]]:
    """Do as `_sum_by_group` does, with all users in one group that the threads share."""
    if not (inboxes := _regroup(engine, data, shares, np.zeros(len(shares), np.int32), 0)):
        return []
    users, weights, items = _read_group(sum(data.widths[:-1]), inboxes.pop())
    runs = engine.layout_of(len(users)).spans
    return engine.map(lambda run: (users[run], largest_of_sums(weights[run], items, length)), runs)


def _regroup(engine: Engine, data: Views, shares: np.ndarray, groups: np.ndarray, n_bytes: float) -> list[Inbox]:
    sent = Shuffle(engine, int(groups[-1]) + 1, n_bytes)
    sent.send(Pass(_send_to_users), [data, range(data.n_rows)], [shares, groups])
    return sent.inboxes


def _add_full_rows(X: Sequence[Block], sums: np.ndarray) -> None:
    *content, interactions = X
    add_transposed_product(sums, interactions, padded_copy(unit_rows(join_dense(content)), sums.dtype))


def _send_to_users(X: Sequence[Block], rows: range, shares: np.ndarray, groups: np.ndarray, outbox: Outbox) -> None:
    """Send each group of users its items' content, and for each interaction the item, the user and the weight."""
    *content, interactions = X
    pairs = to_sparse(interactions)
    items = pairs.entry_rows()
    sampled = uniform_rows(0, rows, 1, np.float64)[items, 0] < shares[pairs.indices]
    items, users, weights = items[sampled], pairs.indices[sampled], pairs.data[sampled]
    used, counts = np.unique(items, return_counts=True)
    items = np.repeat(np.arange(len(used)), counts)
    if len(used) < len(pairs):
        content = [take(block, used) for block in content]
    vectors = cast(unit_rows(join_sparse(content)), np.float32)
    for group, places in by_group(groups[users]):
        sent, counts = np.unique(items[places], return_counts=True)
        theirs = vectors if len(sent) == len(used) else take(vectors, sent)
        outbox.send(group, weights[places], users[places], counts, *to_arrays(theirs))


def _read_group(n_features: int, inbox: Inbox) -> tuple[np.ndarray, Csr, Csr]:
    """Return the group's users, their weights for its items, and those items' content."""
    weights, users, counts, data, indices, lengths = inbox.read()
    first = users.min()
    by_user = transpose(Csr(weights, users - first, offsets_of(counts), int(users.max() - first) + 1))
    present = np.flatnonzero(np.diff(by_user.indptr))
    offsets = np.append(by_user.indptr[present], len(weights))
    # With a largest weight of 1, any user's sums fit float32.
    scaled = by_user.data / np.repeat(np.maximum.reduceat(by_user.data, offsets[:-1]), np.diff(offsets))
    by_user = Csr(scaled.astype(np.float32, copy=False), by_user.indices, offsets, len(counts))
    return (first + present).astype(np.int32), by_user, Csr(data, indices, offsets_of(lengths), n_features)


def _sum_profiles(n_features: int, length: int, inbox: Inbox) -> tuple[np.ndarray, Csr]:
    users, weights, items = _read_group(n_features, inbox)
    return users, largest_of_sums(weights, items, length)
