"""From left-out logits to probabilities, a cardinality and a threshold.

Marks fall on a label at the rate (1 - p) / (K - cardinality), so the rate at which they level off among the
unlikeliest labels reveals the cardinality.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from mlcll.methods.auto.search import highest_cardinality

_BINS = 100
_SLOPES = np.geomspace(0.4, 2.5, 21)
_LOG_SLOPE_SPREAD = 0.2
_CARDINALITIES = 40
# Marks cannot show a probability that all labels share, so most of what the fit puts there is dropped.
_UNSEEN_DROPPED = 0.7
_HAMMING_GAIN_KEPT = 0.67
_THRESHOLDS = np.linspace(0.5, 0.39, 23)


@dataclass(frozen=True)
class Calibration:
    slope: float
    shift: float
    cardinality: float


class _Bins:
    """The cells, grouped by logit."""

    def __init__(self, logits: np.ndarray, mask: np.ndarray) -> None:
        index = np.searchsorted(np.quantile(logits, np.linspace(0, 1, _BINS + 1)[1:-1]), logits.ravel())
        cells = np.bincount(index)
        used = cells > 0
        self.cells, self.marks = cells[used], np.bincount(index, mask.ravel())[used]
        self.logits = np.bincount(index, logits.ravel())[used] / self.cells
        self.n_labels = mask.shape[1]

    def shift(self, slope: np.ndarray | float, cardinality: np.ndarray | float) -> np.ndarray:
        """What makes a row's probabilities add up to the cardinality on average; by bisection, on a whole grid."""
        scaled, shares = slope * self.logits, self.cells / self.cells.sum()
        step = 2 * (np.abs(scaled).max() + 20)
        shift = np.zeros(np.broadcast(slope, cardinality, shares[:1]).shape)
        for _ in range(24):
            step /= 2
            shift += np.where((expit(scaled + shift) @ shares)[..., None] * self.n_labels > cardinality, -step, step)
        return shift


def calibrate(logits: np.ndarray, mask: np.ndarray, cardinality: float | None, complete: bool) -> Calibration:
    bins, n_labels = _Bins(logits, mask), mask.shape[1]
    options = (
        np.geomspace(1, max(highest_cardinality(mask), 1), _CARDINALITIES) if cardinality is None else [cardinality]
    )
    grid, slopes = np.array(options)[:, None, None], _SLOPES[:, None]
    chance = 1.0 if complete else mask.sum() / len(mask) / (n_labels - grid)
    rates = (chance * expit(-slopes * bins.logits - bins.shift(slopes, grid))).clip(1e-9, 1 - 1e-6)
    log_likelihood = np.log(rates) @ bins.marks + np.log1p(-rates) @ (bins.cells - bins.marks)
    belief = softmax(log_likelihood - np.log(grid[..., 0]) - (np.log(_SLOPES) / _LOG_SLOPE_SPREAD) ** 2 / 2)
    slope = float(np.exp(belief.sum(0) @ np.log(_SLOPES)))
    if cardinality is None:
        fitted = float(np.exp(belief.sum(1) @ np.log(options)))
        unlikeliest = bins.logits[: max(1, len(bins.logits) // 10)]
        unseen = _UNSEEN_DROPPED * float(expit(slope * unlikeliest + bins.shift(slope, fitted)).mean())
        cardinality = max(1.0, (fitted - n_labels * unseen) / (1 - unseen))
    return Calibration(slope, bins.shift(slope, cardinality).item(), cardinality)


def choose_threshold(probabilities: np.ndarray) -> float:
    """One half is best for Hamming loss and too high for F1. Go as low as keeps most of the expected
    Hamming gain over predicting nothing."""
    likely = probabilities[probabilities > _THRESHOLDS[-1]]
    gains = np.array([(2 * likely[likely > threshold] - 1).sum() for threshold in _THRESHOLDS])
    return float(_THRESHOLDS[gains >= _HAMMING_GAIN_KEPT * gains[0]][-1]) if gains[0] else 0.5
