"""Finding rows that are exactly equal."""

from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.tables import row_blocks
from mlcll.core.threads import for_each

_CACHE_VALUES = 1 << 16
# The constants of the SplitMix64 generator (Steele, Lea and Flood 2014).
_GOLDEN, _MIX_1, _MIX_2 = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def mixed(keys: np.ndarray) -> np.ndarray:
    """Return a hash of each 64-bit key."""
    keys = keys + _GOLDEN
    keys = (keys ^ keys >> 30) * _MIX_1
    keys = (keys ^ keys >> 27) * _MIX_2
    return keys ^ keys >> 31


def _matrix_hashes(matrix: Any) -> np.ndarray:
    hashes = np.zeros(matrix.shape[0], dtype=np.uint64)

    def fill(rows: slice) -> None:
        block = sparse.csr_array(matrix[rows])
        bits = block.data.astype(np.float64).view(np.uint64)
        totals = np.append(np.uint64(0), mixed(mixed(bits) + block.indices.astype(np.uint64)).cumsum())
        hashes[rows] = np.diff(totals[block.indptr])

    for_each(fill, row_blocks(len(hashes), matrix.size // max(len(hashes), 1), _CACHE_VALUES))
    return hashes


def row_hashes(*parts: Any) -> np.ndarray:
    """Return a 64-bit hash of each row, over all the parts. A part is a matrix, a vector or a Frame."""
    hashes = np.zeros(parts[0].shape[0], dtype=np.uint64)
    for part in parts:
        if hasattr(part, "columns"):
            part_hashes = row_hashes(*(column.values for column in part.columns))
        elif part.dtype == object:
            codes: dict[object, int] = {}
            part_hashes = np.fromiter((codes.setdefault(value, len(codes)) for value in part), np.uint64, len(part))
        else:
            part_hashes = _matrix_hashes(part if part.ndim == 2 else part[:, None])
        hashes = mixed(mixed(hashes) + part_hashes)
    return hashes


def first_copies(*parts: Any) -> np.ndarray:
    """Return, for each row, the index of the first row that equals it in every part."""
    _, firsts, groups = np.unique(row_hashes(*parts), return_index=True, return_inverse=True)
    return firsts[groups]
