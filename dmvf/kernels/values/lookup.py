"""A hash table of 64-bit integers, which gives each the index of its arrival."""

import numpy as np

from dmvf.kernels.jit import inlined, kernel
from dmvf.kernels.simd.vectors import prefetch

_SCATTER = np.uint64(0x9E3779B97F4A7C15)
# The table is far larger than the cache, so each slot is asked for this many keys early.
_AHEAD = 24


class IntegerLookup:
    def __init__(self) -> None:
        # Each slot holds a key and its index from 1, or zeros.
        self._slots, self._count = np.zeros((2, 2), np.int64), 0

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes

    def keys(self) -> np.ndarray:
        """Return the distinct keys so far, in the order of their indices."""
        used = self._slots[self._slots[:, 1] > 0]
        keys = np.empty(self._count, np.int64)
        keys[used[:, 1] - 1] = used[:, 0]
        return keys

    def indices_of(self, keys: np.ndarray) -> np.ndarray:
        """Return each key's index. A new key gets the next."""
        keys = np.ascontiguousarray(keys, np.int64).view()
        keys.flags.writeable = False  # As Arrow's are, so that Numba compiles one version.
        # At least a third of the slots stay free, even if every key is new.
        if (needed := 3 * (self._count + len(keys)) // 2 + 1) > len(self._slots):
            known = self.keys()
            self._slots, self._count = np.zeros((1 << needed.bit_length(), 2), np.int64), 0
            self.indices_of(known)
        indices, shift = np.empty(len(keys), np.int32), np.uint64(65 - len(self._slots).bit_length())
        self._count = _find_or_add(keys, self._slots, shift, self._count, indices)
        return indices


@inlined
def _home(key: int, shift: np.uint64) -> np.int64:
    bits = np.uint64(key) * _SCATTER
    return np.int64((bits ^ (bits >> np.uint64(32))) * _SCATTER >> shift)


@kernel
def _find_or_add(keys: np.ndarray, slots: np.ndarray, shift: np.uint64, count: int, indices: np.ndarray) -> int:
    for place in range(len(keys)):
        prefetch(slots, _home(keys[min(place + _AHEAD, len(keys) - 1)], shift), 0, 1)
        slot = _home(keys[place], shift)
        while slots[slot, 1] and slots[slot, 0] != keys[place]:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot, 1]:
            count += 1
            slots[slot, 0], slots[slot, 1] = keys[place], count
        indices[place] = slots[slot, 1] - 1
    return count
