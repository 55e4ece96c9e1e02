"""PML-LRS (Sun et al. 2019): candidates are low-rank labels plus sparse noise.

The objective has not been checked against that paper.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from mlcll.core.errors import require_integer, require_number
from mlcll.core.evidence import EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import Matrix, row_blocks, with_constant
from mlcll.core.threads import in_threads, threads_to_blocks
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.baselines.least_squares import gram, ridge_inverse
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.training.selection import held_out_error, hold_out

_TOLERANCE = 1e-3  # the solver stops once a round's steps are this small, relative to what they change
# The values of eta that are tried, as shares of the eta at which W vanishes.
# The loss is a sum over rows, so no fixed eta suits tables of every size.
_ETA_SHARES = 0.5 ** (np.arange(1, 17) / 2)
_PATIENCE = 3  # worse shares in a row that end the search
_SEARCH_ROUNDS = 20  # each share starts from the one before, and needs only a rough fit
_LABEL_PENALTY = 0.1  # ties P to its low-rank copy; gamma is small, and a stiffer tie only slows P down
_STALE_SHARE = 0.04  # the most that an outdated dual may add to a step of P, as a share of that step
_BLOCK_ROWS = 1024
_CACHE_CELLS = 1 << 15


class _Block(NamedTuple):
    rows: slice
    x: Matrix  # with a constant column
    x_transposed: Matrix


def shrink_singular_values(matrix: np.ndarray, amount: float) -> tuple[np.ndarray, float]:
    """Lower each singular value by `amount`, down to 0, and return the matrix with its sensitivity.

    The sensitivity bounds how far the part that was removed can change, for each unit of change in `matrix`.
    """
    if matrix.shape[0] < matrix.shape[1]:
        shrunk, sensitivity = shrink_singular_values(matrix.T, amount)
        return shrunk.T, sensitivity
    squares, vectors = np.linalg.eigh(gram(matrix))  # far cheaper than an SVD of a tall matrix
    lost = (amount / np.sqrt(squares.clip(1e-30))).clip(max=1)
    return matrix @ ((vectors * (1 - lost)) @ vectors.T).astype(matrix.dtype), float(lost.max())


class _Solver:
    """Alternating directions, with a low-rank copy of P and of W. Each `solve` starts where the last one ended."""

    def __init__(self, table: EvidenceTable, gamma: float, beta: float) -> None:
        self.gamma = gamma
        self.beta = beta
        x = table.features
        self.candidates = ~table.mask
        n_rows = len(self.candidates)
        self.centre = x.mean(0, dtype=np.float64)
        scatter = gram(x) - n_rows * np.outer(self.centre, self.centre)
        self.weight_penalty = max(np.trace(scatter) / len(scatter), 1e-6)
        self.inverse = ridge_inverse(scatter, self.weight_penalty)
        # Dense features may be far from 0, and rounding in X'P would be amplified where X'X is nearly singular.
        precision = np.float64 if isinstance(x, np.ndarray) else np.float32
        parts = ((rows, with_constant(x[rows])) for rows in row_blocks(n_rows, 1, max(_BLOCK_ROWS, x.shape[1])))
        self.blocks = [_Block(rows, part, part.T.astype(precision)) for rows, part in parts]
        # The minimum at W = 0 and gamma = 0: each label's minority value is pulled to within beta of the intercept.
        majority = self.candidates.mean(0) > 0.5
        slope = np.minimum(1, beta / (self.candidates == majority).mean(0)).astype(np.float32)
        self.labels = majority + slope * np.subtract(self.candidates, majority, dtype=np.float32)
        self.low_rank_labels = self.labels
        self.label_dual = np.zeros_like(self.labels)
        self.dual_sensitivity = 1.0
        self.label_drift = 0.0
        self.mean = self.labels.mean(0, dtype=np.float64)
        self.covariance = x.T.astype(np.float64) @ (self.labels - self.mean)
        self.low_rank_weights = np.zeros_like(self.covariance)
        self.weight_dual = self.covariance / self.weight_penalty
        self.largest_eta = float(norm(self.covariance, 2))

    def _layer(self, weights: np.ndarray) -> np.ndarray:
        return np.vstack([weights, self.mean - self.centre @ weights])

    def _step_labels(self, layer: np.ndarray) -> float:
        """Update P, its mean and its covariance with X, and return the size of the step."""
        mu = _LABEL_PENALTY
        layer = layer / (1 + mu)
        reach = self.beta / (1 + mu)

        def step(block: _Block) -> tuple[np.ndarray, float]:
            fitted = block.x @ layer
            change = 0.0
            labels, low_rank, dual, candidates = (
                matrix[block.rows] for matrix in (self.labels, self.low_rank_labels, self.label_dual, self.candidates)
            )
            for rows in row_blocks(len(fitted), layer.shape[1], _CACHE_CELLS):
                target = low_rank[rows] - dual[rows]
                target *= mu / (1 + mu)
                target += fitted[rows]
                target += (candidates[rows] - target).clip(-reach, reach)
                moves = np.subtract(target, labels[rows], out=fitted[rows])
                labels[rows] = target
                change = change + float(np.vdot(moves, moves))
            return block.x_transposed @ fitted, change

        moved = np.zeros(layer.shape)
        change = 0.0
        for products, squares in in_threads(step, self.blocks):
            moved += products
            change += squares
        self.mean += moved[-1] / len(self.labels)
        self.covariance += moved[:-1] - np.outer(self.centre, moved[-1])
        return math.sqrt(change)

    def _step_label_dual(self, label_step: float) -> None:
        """Update P's low-rank copy and its dual. This is costly, so it is put off while the dual can barely move."""
        self.label_drift += label_step
        if _LABEL_PENALTY * self.dual_sensitivity * self.label_drift < _STALE_SHARE * label_step:
            self.low_rank_labels = self.labels
            return
        self.label_dual += self.labels
        self.low_rank_labels, self.dual_sensitivity = shrink_singular_values(
            self.label_dual, self.gamma / _LABEL_PENALTY
        )
        self.label_dual -= self.low_rank_labels
        self.label_drift = 0.0

    def _step_weights(self, weights: np.ndarray, eta: float) -> bool:
        """Update W's low-rank copy and its dual, and return whether they have converged."""
        before = self.low_rank_weights
        self.low_rank_weights, _ = shrink_singular_values(weights + self.weight_dual, eta / self.weight_penalty)
        gap = weights - self.low_rank_weights
        self.weight_dual += gap
        return bool(norm(gap) + norm(before - self.low_rank_weights) <= _TOLERANCE * norm(weights))

    def solve(self, eta: float, rounds: int) -> Scorer:
        for _ in range(rounds):
            with threads_to_blocks() if len(self.blocks) > 1 else nullcontext() as team:
                weights = self.inverse @ (
                    self.covariance + self.weight_penalty * (self.low_rank_weights - self.weight_dual)
                )
                # The two steps are independent, so they can run at the same time.
                beside = team.pool.submit(self._step_weights, weights, eta) if team else None
                layer = self._layer(weights).astype(np.float32)
                label_step = self._step_labels(layer)
                has_settled = beside.result() if beside else self._step_weights(weights, eta)
            self._step_label_dual(label_step)
            if has_settled and label_step <= _TOLERANCE * norm(self.labels - layer[-1]):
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
        require_number("method.gamma", self.gamma, 0)
        require_number("method.beta", self.beta, 0)
        if self.eta is not None:
            require_number("method.eta", self.eta, 0)
        require_integer("method.rounds", self.rounds, 1)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        solver = _Solver(table, self.gamma, self.beta)
        eta = self.eta
        if eta is None:
            eta = solver.largest_eta * self._best_share(table, seed) if solver.largest_eta else 0.0
        return solver.solve(eta, self.rounds)

    def _best_share(self, table: EvidenceTable, seed: int) -> float:
        """Return the share of the largest eta that has the lowest error on held-out marks."""
        inner, held_rows = hold_out(TrainingRows(np.arange(len(table.mask)), seed), first_copies(table.features))
        solver = _Solver(table.take(inner.rows), self.gamma, self.beta)
        held = table.take(held_rows)
        errors = []
        for share in _ETA_SHARES:
            scorer = solver.solve(share * solver.largest_eta, min(self.rounds, _SEARCH_ROUNDS))
            errors.append(held_out_error(scorer.scores(held.features), held.evidence))
            if min(errors[-_PATIENCE:]) > min(errors):
                break
        return float(_ETA_SHARES[np.argmin(errors)])
