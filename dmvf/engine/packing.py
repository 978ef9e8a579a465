"""A value as a short pickle and its arrays' raw bytes, to measure it, send it, or put its numbers on disk."""

import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from dmvf.kernels.blocks import CACHE_LINE, aligned_empty

_LARGE_BYTES = 1 << 20


@dataclass(frozen=True)
class Packed:
    """Opaque to a scheduler, which would otherwise unpickle what only a worker can use."""

    header: bytes
    buffers: list[np.ndarray]

    @property
    def nbytes(self) -> int:
        return len(self.header) + sum(buffer.nbytes for buffer in self.buffers)

    def unpack(self, alignment: int = CACHE_LINE) -> Any:
        """Bytes off the network start anywhere, so they are copied unless they have the `alignment`."""
        return pickle.loads(self.header, buffers=[_aligned(buffer, alignment) for buffer in self.buffers])


def pack(value: Any, any_code: bool = False) -> Packed:
    """Contiguous arrays are not copied. Taking `any_code`, such as lambdas, makes it several times slower."""
    buffers: list[pickle.PickleBuffer] = []
    header = (cloudpickle if any_code else pickle).dumps(value, protocol=5, buffer_callback=buffers.append)
    return Packed(header, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


def _aligned(buffer: np.ndarray, alignment: int) -> np.ndarray:
    """A small buffer is copied anyway, since it is part of a larger message. So is one that may not be written."""
    if buffer.nbytes >= _LARGE_BYTES and buffer.flags.writeable and not buffer.ctypes.data % alignment:
        return buffer
    copy = aligned_empty(buffer.nbytes)
    copy[:] = buffer
    return copy
