"""From left-out logits to probabilities and a cardinality.

Marks fall on a label at the rate (1 - p) / (K - cardinality), so the rate at which they level off among the
unlikeliest labels reveals the cardinality.
"""

import numpy as np
from scipy.special import expit, softmax

from mlcll.methods.auto.covariates import Covariate, constant, regress
from mlcll.methods.auto.likelihood import Choices, Likelihood

_BINS = 100
_SLOPES = np.geomspace(0.4, 2.5, 21)
_LOG_SLOPE_SPREAD = 0.2
_SHIFT_SPREAD = 0.3
_CARDINALITIES = 40
_QUANTILE_CELLS = 200_000
_BISECTIONS = 24
# Marks cannot show a probability that all labels share, so most of what the fit puts there is dropped.
_UNSEEN_DROPPED = 0.7


class _Bins:
    """Cells grouped by logit."""

    def __init__(self, logits: np.ndarray) -> None:
        edges = np.quantile(logits.ravel()[:: 1 + logits.size // _QUANTILE_CELLS], np.linspace(0, 1, _BINS + 1)[1:-1])
        self._index, self._shape = np.searchsorted(edges, logits.ravel()), logits.shape
        cells = np.bincount(self._index)
        self._used = cells > 0
        self.cells = cells[self._used]
        self.logits = self.sums(logits) / self.cells

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._index, np.broadcast_to(values, self._shape).ravel())[self._used]

    def shift(self, slope: np.ndarray | float, density: np.ndarray | float) -> np.ndarray:
        """What makes the mean probability `density`; by bisection, on a whole grid."""
        scaled, shares = slope * self.logits, self.cells / self.cells.sum()
        step = 2 * (np.abs(scaled).max() + 20)
        shift = np.zeros(np.broadcast(slope, density, shares[:1]).shape)
        for _ in range(_BISECTIONS):
            step /= 2
            shift += np.where((expit(scaled + shift) @ shares)[..., None] > density, -step, step)
        return shift


def shift_to(logits: np.ndarray, cardinality: float) -> float:
    """What to add to (n, K) logits for a row's probabilities to add up to `cardinality` on average."""
    return _Bins(logits).shift(1.0, cardinality / logits.shape[1]).item()


def calibrate_choices(logits: np.ndarray, choices: Choices, lowest: float, highest: float) -> tuple[float, float]:
    """A slope and a shift for (n, K) left-out logits, with a cardinality between `lowest` and `highest`."""
    bins, n_labels = _Bins(logits), logits.shape[1]
    exposure, chosen = bins.sums(choices.exposure()) / bins.cells, bins.sums(choices.chosen.toarray())
    options = np.geomspace(lowest, highest, _CARDINALITIES if highest > lowest else 1)
    densities, slopes = options[:, None, None] / n_labels, _SLOPES[:, None]
    relevant = expit(slopes * bins.logits + bins.shift(slopes, densities))
    rates = exposure * choices.eligibility(relevant) / choices.eligibility(densities)
    rates = rates.clip(1e-9, 1 - 1e-6)
    log_likelihood = np.log(rates) @ chosen + np.log1p(-rates) @ (bins.cells - chosen)
    belief = softmax(log_likelihood - np.log(options)[:, None] - (np.log(_SLOPES) / _LOG_SLOPE_SPREAD) ** 2 / 2)
    slope = float(np.exp(belief.sum(0) @ np.log(_SLOPES)))
    cardinality = float(np.exp(belief.sum(1) @ np.log(options)))
    if choices.are_marks:
        unlikeliest = bins.logits[: max(1, len(bins.logits) // 10)]
        unseen = _UNSEEN_DROPPED * float(expit(slope * unlikeliest + bins.shift(slope, cardinality / n_labels)).mean())
        cardinality = max(lowest, (cardinality - n_labels * unseen) / (1 - unseen))
    return slope, bins.shift(slope, cardinality / n_labels).item()


def calibrate_answers(logits: np.ndarray, likelihood: Likelihood) -> tuple[float, float]:
    """A slope and a shift for (n, K) left-out logits."""
    covariates = Covariate(logits, 1.0, _LOG_SLOPE_SPREAD), constant(0.0, _SHIFT_SPREAD)
    slope, shift = regress(covariates, likelihood, logits.shape)
    return float(slope.clip(_SLOPES[0], _SLOPES[-1])), float(shift)
