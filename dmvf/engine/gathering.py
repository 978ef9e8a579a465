"""Make a matrix of blocks that the driver produces."""

from collections.abc import Iterator

from dmvf.engine.engine import Engine
from dmvf.kernels.blocks import Block, stack
from dmvf.storage.matrices import Matrix, to_scipy
from dmvf.storage.opening import as_matrix
from dmvf.storage.writing import store_blocks


def gather(engine: Engine, blocks: Iterator[Block], name: str, in_memory: bool) -> Matrix:
    """A matrix that is not in memory is on scratch storage, for as long as anything refers to it."""
    if in_memory:
        return as_matrix(to_scipy(stack(list(blocks))), name)
    url = engine.scratch.new_folder()
    matrix = store_blocks(url, blocks, name)
    engine.scratch.tie(url, matrix.arrays[0])
    return matrix
