"""PML-LRS (Sun et al. 2019): candidates are low-rank labels plus sparse noise. The objective is unconfirmed."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import require_integer, require_number
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import with_constant
from mlcll.methods.base import Method, Scorer
from mlcll.methods.baselines.least_squares import gram, ridge_inverse, soft_threshold
from mlcll.methods.network_scorer import NetworkScorer

_TOLERANCE = 1e-4


def shrink_singular_values(matrix: np.ndarray, amount: float) -> np.ndarray:
    """Through the small side's Gram matrix, which is far cheaper than an SVD of a tall one."""
    if matrix.shape[0] < matrix.shape[1]:
        return shrink_singular_values(matrix.T, amount).T
    squares, vectors = np.linalg.eigh(gram(matrix))
    kept = (1 - amount / np.sqrt(squares.clip(1e-30))).clip(0)
    return matrix @ ((vectors * kept) @ vectors.T).astype(matrix.dtype)


@dataclass(frozen=True)
class PMLLRS(Method):
    gamma: float = 0.01
    beta: float = 0.1
    eta: float = 1.0
    rounds: int = 500

    def __post_init__(self) -> None:
        for name in ("gamma", "beta", "eta"):
            require_number(f"method.{name}", getattr(self, name), 0)
        require_integer("method.rounds", self.rounds, 1)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        x, candidates = with_constant(table.features), (~table.mask).astype(np.float32)
        inverse = ridge_inverse(gram(x), 1.0)
        labels, noise_dual, rank_dual = candidates, np.zeros_like(candidates), np.zeros_like(candidates)
        low_rank_weights, weight_dual = np.zeros((2, len(inverse), candidates.shape[1]))
        # In float32, rounding in X'P would be amplified where X'X is nearly singular.
        x_transposed = x.T.astype(np.float64)
        for _ in range(self.rounds):
            weights = inverse @ (x_transposed @ labels + low_rank_weights - weight_dual)
            low_rank = shrink_singular_values(labels + rank_dual, self.gamma)
            clean = candidates - soft_threshold(candidates - labels + noise_dual, self.beta)
            low_rank_weights = shrink_singular_values(weights + weight_dual, self.eta)
            labels = (x @ weights.astype(np.float32) + clean + low_rank + noise_dual - rank_dual) / 3
            steps = clean - labels, labels - low_rank, weights - low_rank_weights
            for dual, step in zip((noise_dual, rank_dual, weight_dual), steps, strict=True):
                dual += step
            if all(np.abs(step).max() < _TOLERANCE for step in reversed(steps)):
                break
        return NetworkScorer((weights,), "raw", 0.5)
