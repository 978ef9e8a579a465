"""Put the blocks of several views side by side."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from dmvf.kernels.blocks import Block, Csr, to_dense
from dmvf.storage.matrices import from_scipy, to_scipy


def join_dense(blocks: Sequence[Block]) -> np.ndarray:
    return to_dense(blocks[0]) if len(blocks) == 1 else np.hstack([to_dense(block) for block in blocks])


def join_sparse(blocks: Sequence[Block]) -> Csr:
    if len(blocks) == 1 and isinstance(blocks[0], Csr):
        return blocks[0]
    return from_scipy(scipy.sparse.hstack([scipy.sparse.csr_array(to_scipy(block)) for block in blocks], "csr"))
