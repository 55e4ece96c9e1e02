"""PML-LRS (Sun et al. 2019): candidates are low-rank labels plus sparse noise. The objective is unconfirmed."""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm

from mlcll.core.errors import require_integer, require_number
from mlcll.core.evidence import EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.baselines.least_squares import gram, ridge_inverse, soft_threshold
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.training.selection import held_out_error, hold_out

_TOLERANCE = 1e-3  # of a round's steps, as a share of what they change
# Of the eta at which W vanishes. The loss is a sum over rows, so no fixed eta suits tables of every size.
_ETA_SHARES = 0.5 ** (np.arange(1, 17) / 2)
_PATIENCE = 3  # worse shares in a row that end the search
_SEARCH_ROUNDS = 20  # each share starts from the one before, and needs only a rough fit
_LABEL_PENALTY = 0.1  # ties P to its low-rank copy; gamma is small, and a stiffer tie only slows P down


def shrink_singular_values(matrix: np.ndarray, amount: float) -> np.ndarray:
    """Through the small side's Gram matrix, which is far cheaper than an SVD of a tall one."""
    if matrix.shape[0] < matrix.shape[1]:
        return shrink_singular_values(matrix.T, amount).T
    squares, vectors = np.linalg.eigh(gram(matrix))
    kept = (1 - amount / np.sqrt(squares.clip(1e-30))).clip(0)
    return matrix @ ((vectors * kept) @ vectors.T).astype(matrix.dtype)


class _Solver:
    """Alternating directions, with a low-rank copy of P and of W. Each `solve` starts where the last one ended."""

    def __init__(self, table: EvidenceTable, gamma: float, beta: float) -> None:
        self.gamma, self.beta = gamma, beta
        self.x, self.candidates = table.features, (~table.mask).astype(np.float32)
        # In float32, rounding in X'P would be amplified where X'X is nearly singular.
        self.x_transposed = self.x.T.astype(np.float64)
        self.centre = self.x_transposed.mean(1)
        scatter = gram(self.x) - len(self.candidates) * np.outer(self.centre, self.centre)
        self.weight_penalty = max(np.trace(scatter) / len(scatter), 1e-6)
        self.inverse = ridge_inverse(scatter, self.weight_penalty)
        # The minimum at W = 0 and gamma = 0: each label's minority value is pulled to within beta of the intercept.
        majority = self.candidates.mean(0) > 0.5
        slope = np.minimum(1, beta / (self.candidates == majority).mean(0))
        self.labels = (majority + slope * (self.candidates - majority)).astype(np.float32)
        self.low_rank_labels, self.label_dual = self.labels, np.zeros_like(self.labels)
        covariance = self._covariance()
        self.low_rank_weights, self.weight_dual = np.zeros_like(covariance), covariance / self.weight_penalty
        self.largest_eta = float(norm(covariance, 2))

    def _covariance(self) -> np.ndarray:
        return self.x_transposed @ (self.labels - self.labels.mean(0, dtype=np.float64))

    def _layer(self, weights: np.ndarray) -> np.ndarray:
        return np.vstack([weights, self.labels.mean(0) - self.centre @ weights])

    def solve(self, eta: float, rounds: int) -> Scorer:
        rho, mu = self.weight_penalty, _LABEL_PENALTY
        for _ in range(rounds):
            weights = self.inverse @ (self._covariance() + rho * (self.low_rank_weights - self.weight_dual))
            layer, before = self._layer(weights).astype(np.float32), self.low_rank_weights
            target = (self.x @ layer[:-1] + layer[-1] + mu * (self.low_rank_labels - self.label_dual)) / (1 + mu)
            labels = self.candidates - soft_threshold(self.candidates - target, self.beta / (1 + mu))
            label_step, self.labels = norm(labels - self.labels), labels
            self.low_rank_labels = shrink_singular_values(labels + self.label_dual, self.gamma / mu)
            self.low_rank_weights = shrink_singular_values(weights + self.weight_dual, eta / rho)
            self.label_dual += labels - self.low_rank_labels
            self.weight_dual += weights - self.low_rank_weights
            weight_step = norm(weights - self.low_rank_weights) + norm(before - self.low_rank_weights)
            if weight_step <= _TOLERANCE * norm(weights) and label_step <= _TOLERANCE * norm(labels - layer[-1]):
                break
        return NetworkScorer((self._layer(self.low_rank_weights),), "raw", 0.5)


@dataclass(frozen=True)
class PMLLRS(Method):
    """Minimises |P - XW - b|^2 / 2 + gamma |P|_* + beta |B - P|_1 + eta |W|_*, where B (n, K) holds the candidates.

    Without `eta`, it is chosen on held-out marks.
    """

    gamma: float = 0.01
    beta: float = 0.1
    eta: float | None = None
    rounds: int = 500

    def __post_init__(self) -> None:
        for name in ("gamma", "beta", *["eta"] * (self.eta is not None)):
            require_number(f"method.{name}", getattr(self, name), 0)
        require_integer("method.rounds", self.rounds, 1)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        solver = _Solver(table, self.gamma, self.beta)
        eta = self.eta
        if eta is None:
            eta = solver.largest_eta and solver.largest_eta * self._best_share(table, seed)
        return solver.solve(eta, self.rounds)

    def _best_share(self, table: EvidenceTable, seed: int) -> float:
        inner, held_rows = hold_out(TrainingRows(np.arange(len(table.mask)), seed), first_copies(table.features))
        solver, held = _Solver(table.take(inner.rows), self.gamma, self.beta), table.take(held_rows)
        errors = []
        for share in _ETA_SHARES:
            scorer = solver.solve(share * solver.largest_eta, min(self.rounds, _SEARCH_ROUNDS))
            errors.append(held_out_error(scorer.scores(held.features), held.evidence))
            if min(errors[-_PATIENCE:]) > min(errors):
                break
        return float(_ETA_SHARES[np.argmin(errors)])
