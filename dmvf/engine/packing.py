"""A value as a short pickle and its arrays' raw bytes, to measure it, send it, or put its numbers on disk."""

import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from dmvf.kernels.blocks import aligned_empty


@dataclass(frozen=True)
class Packed:
    """Opaque to a scheduler, which would otherwise unpickle what only a worker can use."""

    header: bytes
    buffers: list[np.ndarray]

    @property
    def nbytes(self) -> int:
        return len(self.header) + sum(buffer.nbytes for buffer in self.buffers)

    def unpack(self) -> Any:
        """Return a copy. Bytes off the network start anywhere, and the kernels are compiled for aligned arrays."""
        copies = [aligned_empty(buffer.nbytes) for buffer in self.buffers]
        for copy, buffer in zip(copies, self.buffers, strict=True):
            copy[:] = buffer
        return pickle.loads(self.header, buffers=copies)


def pack(value: Any) -> Packed:
    """Contiguous arrays are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    header = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return Packed(header, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])
