"""Which questions would teach most.

A question is worth the posterior variance that its answer would remove from the label's other rows, each weighted by
how near it lies to the boundary between yes and no. Picking one lowers the worth of rows like it.
"""

import math

import numpy as np
from scipy.special import ndtri

from mlcll.methods.auto.expectation_propagation import shrinkage
from mlcll.methods.auto.prepared import PreparedAuto

RUN = 6  # questions in a row about one label
# For each label: rows that may be asked about, rows that stand for the table, and answers that shape the covariance.
_CANDIDATES, _TARGETS, _MOST_ANSWERED = 60, 200, 200
_FUNCTION_VARIANCE, _LEVEL_VARIANCE = 3.0, 0.5  # of a label's probits
_STEEPNESS_VARIANCE = 0.5  # of a factor on the label's probits: they may all be too bold or too timid
# 0 would serve each label by its number of doubtful rows, and 1 would serve all labels alike.
_RARE_LABEL_BOOST = 0.5
_SUREST = 1e-6


def _information(probits: np.ndarray, p: np.ndarray) -> np.ndarray:
    """The Fisher information that an answer holds about its probit."""
    return np.exp(-(probits**2)) / (2 * math.pi * p * (1 - p))


def draw_distinct(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` indices, drawn one after another in proportion to the weights of those left."""
    possible = np.flatnonzero(weights)
    keys = rng.standard_exponential(len(possible)) / weights[possible]
    first = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
    return possible[first[np.argsort(keys[first])]]


class _Candidates:
    """The rows that might be asked about one label, and the `worth` of the best; -1 when none is left."""

    def __init__(
        self,
        auto: PreparedAuto,
        p: np.ndarray,
        is_open: np.ndarray,
        answered: np.ndarray,
        most: int,
        rng: np.random.Generator,
    ) -> None:
        p = p.astype(np.float64).clip(_SUREST, 1 - _SUREST)
        probits = ndtri(p)
        nearness = np.exp(-(probits**2) / 2)
        self._rows = draw_distinct(nearness**2 * is_open, most, rng)
        chances = np.minimum(1, nearness * _TARGETS / nearness.sum())
        targets = np.flatnonzero(rng.random(len(p)) < chances)
        answered = answered[np.argsort(-nearness[answered], kind="stable")[:_MOST_ANSWERED]]
        left, m = np.concatenate([answered, self._rows]), len(answered)
        right, lean = np.concatenate([left, targets]), probits - probits.mean()
        prior = _FUNCTION_VARIANCE * auto.correlation(left, right) + _LEVEL_VARIANCE
        prior = prior + _STEEPNESS_VARIANCE * np.outer(lean[left], lean[right])
        known = shrinkage(prior[:m, :m], _information(probits[answered], p[answered]))
        self._covariance = prior[m:, m:] - prior[m:, :m] @ known @ prior[:m, m:]  # (candidates, candidates + targets)
        stakes = (nearness / chances)[targets] / nearness.sum() ** _RARE_LABEL_BOOST
        self._stakes = np.concatenate([np.zeros(len(self._rows)), stakes])
        self._information = _information(probits[self._rows], p[self._rows])
        self._appraise()

    def _appraise(self) -> None:
        worth = self._information / (1 + self._covariance.diagonal()) * (self._covariance**2 @ self._stakes)
        worth = np.append(np.where(self._information > 0, worth, -2), -1)
        self._best = int(worth.argmax())
        self.worth = float(worth[self._best])

    def pick(self, count: int) -> list[int]:
        rows: list[int] = []
        while len(rows) < count and self.worth >= 0:
            best, column = self._best, self._covariance[:, self._best]
            rows.append(int(self._rows[best]))
            self._covariance -= np.outer(column / (1 + column[best]), self._covariance[best])
            self._information[best] = 0
            self._appraise()
        return rows


def choose_runs(
    auto: PreparedAuto,
    probabilities: np.ndarray,
    is_open: np.ndarray,
    answered: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> list[tuple[int, list[int]]]:
    """Runs of (label, rows), the best first, that hold `count` questions if so many are open.

    Args:
        auto: Prepared on the n rows.
        probabilities: (n, K), under the evidence so far.
        is_open: (n, K): the questions that may be asked.
        answered: (n, K): the questions whose answers the probabilities rest on.
        count: How many questions are wanted.
        rng: Draws the candidates.
    """
    n_labels, open_counts = probabilities.shape[1], is_open.sum(0)
    most = max(_CANDIDATES, min(3 * count // n_labels, _TARGETS))
    is_open, answered, runs = is_open.copy(), answered.copy(), []

    def candidates(j: int) -> _Candidates:
        return _Candidates(auto, probabilities[:, j], is_open[:, j], np.flatnonzero(answered[:, j]), most, rng)

    labels, left = list(map(candidates, range(n_labels))), min(count, int(open_counts.sum()))
    while left > 0:
        j = max(range(n_labels), key=lambda j: labels[j].worth)
        runs.append((j, rows := labels[j].pick(RUN)))
        is_open[rows, j], answered[rows, j], left = False, True, left - len(rows)
        if labels[j].worth < 0:
            labels[j] = candidates(j)
    return runs
