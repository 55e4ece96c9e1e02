"""Putting feature columns on one scale."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlcll.core.errors import require_choice
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, dense

SCALINGS = ("none", "standard", "range")
# A spread below this share of a column's size is the rounding of a constant in float32.
_CONSTANT_BELOW = 1e-7


@dataclass(frozen=True)
class ColumnScaling(Storable, tag="column_scaling"):
    """Maps x to (x - offset) * factor. Both are (D,)."""

    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, features: Matrix, scaling: str) -> "ColumnScaling":
        """`standard` gives z-scores and `range` gives [0, 1]. Sparse columns are not shifted, so zeros stay zeros."""
        require_choice("scaling", scaling, SCALINGS[1:])
        low, high = (dense(ends).ravel().astype(float) for ends in (features.min(axis=0), features.max(axis=0)))
        size = np.maximum(-low, high)
        if isinstance(features, np.ndarray):
            is_standard = scaling == "standard"
            offset = features.mean(0, dtype=float) if is_standard else low
            spread = features.std(0, dtype=float) if is_standard else high - low
        else:
            offset = np.zeros_like(size)
            spread = size
            if scaling == "standard":
                values = features.astype(float)
                spread = np.sqrt(np.maximum(values.power(2).mean(0) - values.mean(0) ** 2, 0))
        varies = high - low > _CONSTANT_BELOW * size
        divisor_if_constant = np.where(size > 0, size, 1)
        return cls(offset, 1 / np.where(varies, spread, divisor_if_constant))

    def transform(self, features: Matrix) -> Matrix:
        if isinstance(features, np.ndarray) or self.offset.any():
            return ((dense(features) - self.offset) * self.factor).astype(np.float32)
        values = (features.data * self.factor[features.indices]).astype(np.float32)
        return sparse.csr_array((values, features.indices, features.indptr), shape=features.shape)
