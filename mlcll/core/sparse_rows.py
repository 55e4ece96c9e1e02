"""Collecting rows of unknown number into a matrix, in compact buffers."""

from array import array
from collections.abc import Iterable

import numpy as np
from scipy import sparse


class SparseRows:
    """Builds a CSR matrix one row at a time."""

    def __init__(self) -> None:
        self.columns = array("i")
        self.values = array("f")
        self._ends = array("q", [0])

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, columns: Iterable[int], values: Iterable[float]) -> None:
        self.columns.extend(columns)
        self.values.extend(values)
        self._ends.append(len(self.columns))

    def matrix(self, width: int) -> sparse.csr_array:
        ends = np.asarray(self._ends, dtype=np.int32 if self._ends[-1] < 2**31 else np.int64)
        parts = np.asarray(self.values), np.asarray(self.columns), ends
        return sparse.csr_array(parts, shape=(len(self), width))
