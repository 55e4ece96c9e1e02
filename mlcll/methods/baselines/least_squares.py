"""Pieces that fPML and PML-LRS share. Arrays with a row per item are float32; solves are float64."""

import numpy as np
from scipy import linalg

from mlcll.core.errors import MlcllError
from mlcll.core.tables import Matrix, dense

_MAX_FEATURES = 30_000


def soft_threshold(values: np.ndarray, amount: float) -> np.ndarray:
    return values - values.clip(-amount, amount)


def gram(matrix: Matrix) -> np.ndarray:
    if matrix.shape[1] > _MAX_FEATURES:
        raise MlcllError(
            f"this method builds a square matrix of the columns, and takes at most {_MAX_FEATURES:,} of them, "
            f"not {matrix.shape[1]:,}; use fewer features or labels, or another method"
        )
    precise = matrix.astype(np.float64)
    return dense(precise.T @ precise)


def ridge_inverse(square: np.ndarray, ridge: float) -> np.ndarray:
    """Return the inverse of `square + ridge * I`, where `square` is positive semi-definite and may be singular."""
    values, vectors = linalg.eigh(square, driver="evd")
    return (vectors / (values.clip(0) + ridge)) @ vectors.T
