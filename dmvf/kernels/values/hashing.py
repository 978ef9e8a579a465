"""Random numbers and fingerprints that depend on a row's position, never on how rows are split."""

import numpy as np
from numpy.typing import DTypeLike

from dmvf.kernels.blocks import Block, Csr
from dmvf.kernels.jit import inlined, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def uniform_rows(seed: int, rows: slice | range, n_columns: int, dtype: DTypeLike) -> np.ndarray:
    """Return those rows of an endless uniform(0, 1) matrix, the same in float32 and float64."""
    out = np.empty((rows.stop - rows.start, n_columns), dtype)
    _fill_uniform(out.reshape(-1), np.uint64(seed), rows.start * n_columns)
    return out


def fingerprint(block: Block, first_row: int) -> int:
    """Hash a block. The sum of all blocks' hashes, modulo 2⁶⁴, identifies the matrix (not against forgery)."""
    words = block.dtype.itemsize // 4
    if isinstance(block, Csr):
        data, indices, indptr = block.data, block.indices, block.indptr
    else:
        data, indptr = block.reshape(-1), np.arange(len(block) + 1) * block.shape[1]
        indices = np.arange(block.shape[1], dtype=np.int32)
    keys = indices.view(np.uint32) * np.uint32(0x9E3779B1) + np.uint32(1)
    keys = (keys ^ (keys >> 15)) * np.uint32(0x85EBCA77) | np.uint32(1)
    if words == 2:
        keys = np.stack([keys, keys * keys], axis=1).reshape(-1)
    return int(_hash_rows(data.view(np.uint32), keys, indptr * words, isinstance(block, Csr), first_row))


@inlined
def _mix(bits: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _fill_uniform(out: np.ndarray, seed: np.uint64, position: int) -> None:
    origin = _mix(seed)
    for i in range(len(out)):
        bits = _mix(origin + np.uint64(position + i) * _GOLDEN)
        out[i] = (np.int64(bits >> np.uint64(41)) + 0.5) / 2.0**23


@kernel
def _hash_rows(
    words: np.ndarray, keys: np.ndarray, indptr: np.ndarray, key_per_entry: bool, first_row: int
) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(indptr) - 1):
        row_words = words[indptr[row] : indptr[row + 1]]
        row_keys = keys[indptr[row] * key_per_entry :]
        digest = np.uint64(first_row + row) * _GOLDEN
        for i in range(len(row_words)):
            digest += np.uint64(row_words[i]) * np.uint64(row_keys[i])
        total += _mix(digest)
    return total
