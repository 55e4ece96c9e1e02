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
        raise MlcllError(f"this method squares the width, so {matrix.shape[1]:,} is beyond its {_MAX_FEATURES:,}")
    precise = matrix.astype(np.float64)
    return dense(precise.T @ precise)


def ridge_inverse(square: np.ndarray, ridge: float) -> np.ndarray:
    """(square + ridge I)^-1 for a positive semi-definite matrix, however singular."""
    values, vectors = linalg.eigh(square, driver="evd")
    return (vectors / (values.clip(0) + ridge)) @ vectors.T
