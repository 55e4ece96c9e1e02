"""K linear functions of a design, in a form whose size stays bounded however many labels and words there are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlcll.core.tables import Matrix, as_matrix, join_columns

_MOST_DENSE_CELLS = 10_000_000  # features times labels: 40 MB
_SPARSE_CELLS = 2_000_000
_FEWEST_KEPT = 200


def pruned(weights: np.ndarray, mean_squares: np.ndarray, n_labels: int) -> Matrix:
    """Keep only each label's largest (features, labels) weights, if those of all `n_labels` would be too many."""
    kept = max(_SPARSE_CELLS // n_labels, _FEWEST_KEPT)
    if len(weights) * n_labels <= _MOST_DENSE_CELLS or len(weights) <= 2 * kept:
        return weights
    # A rare word with a large weight decides its few rows, so rarity counts for little.
    effects = np.abs(weights.T, order="C") * mean_squares.astype(np.float32) ** 0.25
    features = np.argpartition(effects, -kept)[:, -kept:]
    parts = np.take_along_axis(weights.T, features, 1).ravel(), features.ravel(), np.arange(len(features) + 1) * kept
    return as_matrix(sparse.csc_array(parts, shape=weights.shape))


@dataclass(frozen=True)
class Weights:
    intercept: np.ndarray  # (K,)
    smooth: np.ndarray  # (axes, K)
    features: Matrix  # (scaled features, K)

    @classmethod
    def side_by_side(cls, parts: Sequence["Weights"]) -> "Weights":
        intercept = np.hstack([part.intercept for part in parts])
        smooth = np.hstack([part.smooth for part in parts])
        return cls(intercept, smooth, join_columns([part.features for part in parts]))

    def rescaled(self, factor: np.ndarray | float, shift: np.ndarray | float = 0.0) -> "Weights":
        """Return the weights of `factor` times these functions plus `shift`. Each is a number, or one per label."""
        intercept = as_matrix(self.intercept * factor + shift)
        return Weights(
            intercept, as_matrix(self.smooth * factor), as_matrix(self.features * np.asarray(factor, np.float32))
        )

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(self.intercept + other.intercept, self.smooth + other.smooth, self.features + other.features)
