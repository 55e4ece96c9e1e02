"""Accuracy, AUC and log loss on answers, with 95% intervals."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mlcll.core.evidence import Evidence

_Z = float(ndtri(0.975))
_SUREST = 1e-6  # so that one confident mistake does not make the log loss infinite


class Measured(NamedTuple):
    """A metric's value with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "n/a" if math.isnan(self.value) else f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


UNDEFINED = Measured(math.nan, math.nan, math.nan)


def single_answers(evidence: Evidence) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row and the label of every answer, and whether it is a yes. The yeses come first."""
    yes, no = (counts.tocoo() for counts in evidence.answer_counts())
    rows, labels = np.hstack([np.repeat([counts.row, counts.col], counts.data, axis=1) for counts in (yes, no)])
    return rows, labels, np.arange(len(rows)) < yes.sum()


def _variance(influences: np.ndarray, rows: np.ndarray) -> float:
    """Return a metric's variance, clustered by row, because the answers about one row tend to err together."""
    return float(np.square(np.bincount(rows, influences)).sum())


def _share(value: float, variance: float, most: int) -> Measured:
    """Return Wilson's interval, which keeps its width at 0 and 1, for the sample size that the variance implies."""
    size = min(most, value * (1 - value) / variance) if variance > 1e-15 else most
    centre = value + _Z**2 / (2 * size)
    scale = 1 + _Z**2 / size
    margin = _Z * math.sqrt(max(value * (1 - value), 0) / size + (_Z / (2 * size)) ** 2)
    low = (centre - margin) / scale
    high = (centre + margin) / scale
    return Measured(value, min(max(low, 0), value), max(min(high, 1), value))


def accuracy(is_right: np.ndarray, rows: np.ndarray) -> Measured:
    if not len(rows):
        return UNDEFINED
    value = float(is_right.mean())
    return _share(value, _variance((is_right - value) / len(rows), rows), len(rows))


def _shares_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (2 * len(others))


def auc(scores: np.ndarray, is_yes: np.ndarray, rows: np.ndarray) -> Measured:
    """Return the probability that a yes outscores a no. The variance is DeLong, DeLong and Clarke-Pearson's (1988)."""
    yes = scores[is_yes]
    no = scores[~is_yes]
    if not len(yes) or not len(no):
        return UNDEFINED
    wins = _shares_below(yes, no)
    losses = 1 - _shares_below(no, yes)
    value = float(wins.mean())
    influences = np.concatenate([(wins - value) / len(yes), (losses - value) / len(no)])
    variance = _variance(influences, np.concatenate([rows[is_yes], rows[~is_yes]]))
    return _share(value, variance, len(rows) if variance > 1e-15 else min(len(yes), len(no)))


def log_loss(probabilities: np.ndarray, is_yes: np.ndarray, rows: np.ndarray) -> Measured:
    if len(rows) < 2:
        return UNDEFINED
    losses = -np.log(np.where(is_yes, probabilities, 1 - probabilities).clip(_SUREST, 1))
    value = float(losses.mean())
    margin = _Z * math.sqrt(_variance((losses - value) / (len(rows) - 1), rows))
    return Measured(value, max(value - margin, 0), value + margin)
