"""From left-out logits to probabilities and a cardinality.

A label is marked at the rate (1 - p) / (K - cardinality). Among the unlikeliest labels p is near 0, so the rate of
marks there reveals the cardinality.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from mlcll.methods.auto import constants
from mlcll.methods.auto.covariates import Covariate, constant, regress
from mlcll.methods.auto.likelihood import Choices, Likelihood

_BINS = 100
_SLOPES = np.geomspace(0.4, 2.5, 21)
_CARDINALITIES = 40
_QUANTILE_CELLS = 200_000
_BISECTIONS = 24
_WIDE_SLOPES = np.geomspace(0.6, 4, 15)
_WIDE_SPREAD = 0.35
_FEW_CARDINALITIES = 20


class LogitBins:
    """The cells of (n, K) logits, grouped by their quantiles."""

    def __init__(self, logits: np.ndarray) -> None:
        edges = np.quantile(logits.ravel()[:: 1 + logits.size // _QUANTILE_CELLS], np.linspace(0, 1, _BINS + 1)[1:-1])
        self._index = np.searchsorted(edges, logits.ravel())
        self._shape = logits.shape
        cells = np.bincount(self._index)
        self._used = cells > 0
        self.cells = cells[self._used]
        self.logits = self.sums(logits) / self.cells

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._index, np.broadcast_to(values, self._shape).ravel())[self._used]

    def shift(self, slope: np.ndarray | float, density: np.ndarray | float) -> np.ndarray:
        """Return the shift that makes the mean probability `density`, for a whole grid at once, by bisection."""
        scaled = slope * self.logits
        shares = self.cells / self.cells.sum()
        step = 2 * (np.abs(scaled).max() + 20)
        shift = np.zeros(np.broadcast(slope, density, shares[:1]).shape)
        for _ in range(_BISECTIONS):
            step /= 2
            shift += np.where((expit(scaled + shift) @ shares)[..., None] > density, -step, step)
        return shift


def shift_to(logits: np.ndarray, cardinality: float) -> float:
    """Return what to add to (n, K) logits for a row's probabilities to add up to `cardinality` on average."""
    return LogitBins(logits).shift(1.0, cardinality / logits.shape[1]).item()


def _log_posterior(bins: LogitBins, choices: Choices, cardinalities: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return the (cardinalities, slopes) log posterior, without the slopes' prior."""
    exposure = bins.sums(choices.exposure()) / bins.cells
    chosen = bins.sums(choices.chosen.toarray())
    densities = cardinalities[:, None, None] / choices.shape[1]
    slopes = slopes[:, None]
    relevant = expit(slopes * bins.logits + bins.shift(slopes, densities))
    rates = (exposure * choices.eligibility(relevant) / choices.eligibility(densities)).clip(1e-9, 1 - 1e-6)
    return np.log(rates) @ chosen + np.log1p(-rates) @ (bins.cells - chosen) - np.log(cardinalities)[:, None]


def log_odds_of_noise(bins: LogitBins, marks: Choices, lowest: float, highest: float) -> float:
    """Return the log odds that the marks are wrong as often as people's are, rather than never.

    Without noise, a label is almost never marked where the model is sure that it applies. With noise, it is still
    marked there at a steady rate. A model that is never sure leaves the odds even.
    """
    cardinalities = np.geomspace(lowest, highest, _FEW_CARDINALITIES)

    def log_evidence(noise: float, expected_slope: float) -> float:
        log_posterior = _log_posterior(bins, replace(marks, noise=noise), cardinalities, _WIDE_SLOPES)
        return float(logsumexp(log_posterior - (np.log(_WIDE_SLOPES / expected_slope) / _WIDE_SPREAD) ** 2 / 2))

    return log_evidence(constants.PEOPLES_NOISE, constants.SLOPE_UNDER_NOISE) - log_evidence(0, 1)


def calibrate_choices(bins: LogitBins, choices: Choices, lowest: float, highest: float) -> tuple[float, float]:
    """Return a slope and a shift for left-out logits, with a cardinality between `lowest` and `highest`."""
    n_labels = choices.shape[1]
    options = np.geomspace(lowest, highest, _CARDINALITIES if highest > lowest else 1)
    posterior = softmax(
        _log_posterior(bins, choices, options, _SLOPES) - (np.log(_SLOPES) / constants.LOG_SLOPE_SCALE) ** 2 / 2
    )
    slope = float(np.exp(posterior.sum(0) @ np.log(_SLOPES)))
    cardinality = float(np.exp(posterior.sum(1) @ np.log(options)))
    if choices.are_marks:
        unlikeliest = bins.logits[: max(1, len(bins.logits) // 10)]
        shared_probability = float(expit(slope * unlikeliest + bins.shift(slope, cardinality / n_labels)).mean())
        unseen = constants.UNSEEN_DROPPED * shared_probability
        cardinality = max(lowest, (cardinality - n_labels * unseen) / (1 - unseen))
    return slope, bins.shift(slope, cardinality / n_labels).item()


def calibrate_answers(logits: np.ndarray, likelihood: Likelihood) -> tuple[float, float]:
    """Return a slope and a shift for (n, K) left-out logits."""
    covariates = Covariate(logits, 1.0, constants.LOG_SLOPE_SCALE), constant(0.0, constants.SHIFT_SCALE)
    slope, shift = regress(covariates, likelihood, logits.shape)
    return float(slope.clip(_SLOPES[0], _SLOPES[-1])), float(shift)
