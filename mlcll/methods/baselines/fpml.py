"""fPML (Yu et al. 2018): labels and features share one non-negative code.

The objective is written from memory of that paper, and has not been checked against it.
"""

from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import require_integer, require_number, require_positive
from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.core.tables import with_constant
from mlcll.methods.base import Method, Scorer
from mlcll.methods.baselines.least_squares import gram, ridge_inverse, soft_threshold
from mlcll.methods.network_scorer import NetworkScorer

_LASSO_STEPS = 10  # steps of the lasso's solver in each round
_TOLERANCE = 1e-4  # training stops once a round changes the objective by less than this share
_SWEEP_BLOCK = 16  # columns whose residuals are computed in one matrix product


def sweep_columns(factor: np.ndarray, target: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return the factor after one pass of non-negative coordinate descent over its columns, taken in blocks."""
    rows = np.ascontiguousarray(factor.T)
    curvature = curvature.astype(factor.dtype)
    for start in range(0, len(rows), _SWEEP_BLOCK):
        block = slice(start, start + _SWEEP_BLOCK)
        residuals = target.T[block] - curvature[block] @ rows
        changes = np.zeros_like(rows[block])
        for i, k in enumerate(range(start, start + len(changes))):
            residual = residuals[i] - curvature[k, start:k] @ changes[:i]
            changes[i] = np.maximum(-rows[k], residual / max(curvature[k, k], 1e-12))
        rows[block] += changes
    return rows.T


@dataclass(frozen=True)
class FPML(Method):
    feature_weight: float = 1.0
    fit_weight: float = 1.0
    sparsity: float = 10.0
    rounds: int = 100

    def __post_init__(self) -> None:
        require_number("method.feature_weight", self.feature_weight, 0)
        require_positive("method.fit_weight", self.fit_weight)
        require_number("method.sparsity", self.sparsity, 0)
        require_integer("method.rounds", self.rounds, 1)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        x = with_constant(table.features)
        candidates = (~table.mask).astype(np.float32)
        feature_weight = self.feature_weight
        fit_weight = self.fit_weight
        n_labels = candidates.shape[1]
        rng = generator(seed, "fpml")
        code = rng.random(candidates.shape, dtype=np.float32)
        basis = rng.random((n_labels, n_labels), dtype=np.float32)
        x_gram = gram(x)
        rho = np.trace(x_gram) / (10 * len(x_gram))
        inverse = ridge_inverse(x_gram, rho)
        weights = dual = np.zeros((len(x_gram), n_labels))
        target = (1 + fit_weight) * candidates
        previous = np.inf
        x_code = x.T @ code
        code_gram = gram(code)
        for _ in range(self.rounds):
            loadings = x_code @ ridge_inverse(code_gram, 1e-8)
            basis = sweep_columns(basis, target.T @ code, (1 + fit_weight) * code_gram)
            pull = target @ basis + x @ (feature_weight * loadings).astype(np.float32)
            code = sweep_columns(code, pull, (1 + fit_weight) * gram(basis) + feature_weight * gram(loadings))
            x_code = x.T @ code
            code_gram = gram(code)
            x_rebuilt = x_code @ basis.T
            for _ in range(_LASSO_STEPS):
                smooth = inverse @ (x_rebuilt + rho * (weights - dual))
                weights = soft_threshold(smooth + dual, self.sparsity / (2 * fit_weight * rho))
                dual = dual + smooth - weights
            rebuilt = code @ basis.T
            fitted = x @ weights.astype(np.float32)
            # |X - G F'|^2, expanded so that sparse features stay sparse.
            feature_error = np.trace(x_gram) + (loadings * (loadings @ code_gram - 2 * x_code)).sum()
            objective = (
                _squares(candidates - rebuilt)
                + feature_weight * feature_error
                + fit_weight * _squares(rebuilt - fitted)
            )
            objective += self.sparsity * np.abs(weights).sum()
            if abs(previous - objective) < _TOLERANCE * objective:
                break
            target = candidates + fit_weight * fitted
            previous = objective
        return NetworkScorer((weights,), "raw", 0.5)


def _squares(values: np.ndarray) -> float:
    return float(np.square(values).sum(dtype=np.float64))
