"""The base of arrays whose values stay in their file until rows are asked for."""

import math
from abc import ABC, abstractmethod

import numpy as np


class SlicedArray(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def __getitem__(self, rows: slice) -> np.ndarray: ...

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize
