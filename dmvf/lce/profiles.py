"""Users' profiles: the sum of each user's items' content, N(Xuᵀ·Xs), cut to a bounded size."""

import bisect
from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse

from dmvf.algorithms.ranking import join_sparse, unit_rows
from dmvf.algorithms.shuffle import BUFFER_BYTES, Inbox, Message, Shuffle, by_group, pack, unpack
from dmvf.engine.engine import Engine
from dmvf.engine.views import Views
from dmvf.kernels.blocks import Csr, cast, offsets_of, slices, stack, take
from dmvf.kernels.hashing import uniform_rows
from dmvf.kernels.products import transpose
from dmvf.kernels.ranking import mark_largest
from dmvf.storage.matrices import from_scipy, to_scipy

MAX_VALUES = 1 << 22
# Content values that are summed in all, and by one task. Past the first, the most active users' items are sampled.
_MAX_WORK, _GROUP_WORK = 1 << 27, 1 << 20


def profile_bytes(n_values: int, n_users: int, n_features: int, max_values: int = MAX_VALUES) -> tuple[int, int]:
    """Return the memory that `learn_profiles` takes on the driver, and in a thread. `n_values` bounds its work."""
    return 20 * min(n_values, n_users * n_features, max_values), min(48 * n_values, 32 * _GROUP_WORK + BUFFER_BYTES)


def learn_profiles(engine: Engine, data: Views, user_counts: np.ndarray, row_values: float, length: int) -> Csr:
    """Return features × users in float32: each profile at unit length, then cut to its `length` largest values.

    `data` is the content, then the interactions. `user_counts` counts each user's items, and `row_values` is an
    item's mean number of non-zero features.
    """
    n_users, row_work = len(user_counts), row_values + 4
    caps = range(1, int(user_counts.max()) + 1)
    cap = max(bisect.bisect(caps, _MAX_WORK / row_work, key=lambda cap: np.minimum(user_counts, cap).sum()), 1)
    work = np.minimum(user_counts, cap) * row_work
    groups = ((np.cumsum(work) - work) // _GROUP_WORK).astype(np.int32)
    shares = cap / np.maximum(user_counts, 1)
    with Shuffle(engine, 8 * work.sum()) as items:
        items.send(partial(_send_to_users, data, shares, groups), slices(data.n_rows, engine.plan.block_rows))
        parts = engine.map(partial(_sum_profiles, sum(data.widths[:-1]), length), items.inboxes)
    nothing = Csr(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(1, np.int64), sum(data.widths[:-1]))
    users = np.concatenate([nothing.indices, *(users for users, _ in parts)])
    profiles = stack([nothing, *(part for _, part in parts)])
    del parts
    assert isinstance(profiles, Csr)
    postings = transpose(profiles)
    return Csr(postings.data, users[postings.indices], postings.indptr, n_users)


def _send_to_users(data: Views, shares: np.ndarray, groups: np.ndarray, rows: slice) -> Iterator[Message]:
    """Send each group of users its items' content, and for each interaction the item, the user and the weight."""
    *content, interactions = data.read(rows)
    items, users, weights = scipy.sparse.find(to_scipy(interactions))
    sampled = uniform_rows(0, rows, 1, np.float64)[items, 0] < shares[users]
    items, users, weights = items[sampled], users[sampled].astype(np.int32), weights[sampled]
    used, items = np.unique(items, return_inverse=True)
    vectors = cast(unit_rows(join_sparse([take(block, used) for block in content])), np.float32)
    for group, places in by_group(groups[users]):
        sent, counts = np.unique(items[places], return_counts=True)
        yield group, (weights[places], users[places], counts, *pack(take(vectors, sent)))


def _sum_profiles(n_features: int, length: int, inbox: Inbox) -> tuple[np.ndarray, Csr]:
    weights, users, counts, *arrays = inbox.read()
    users, places = np.unique(users, return_inverse=True)
    entries = (weights / weights.max()).astype(np.float32), places, offsets_of(counts)
    by_user = scipy.sparse.csc_array(entries, shape=(len(users), len(counts))).tocsr()
    sums = unit_rows(from_scipy((by_user @ to_scipy(unpack(arrays, n_features))).sorted_indices()))
    kept = mark_largest(sums.data, sums.indptr, length)
    offsets = offsets_of(np.minimum(np.diff(sums.indptr), length))
    return users, Csr(sums.data[kept], sums.indices[kept], offsets, n_features)
