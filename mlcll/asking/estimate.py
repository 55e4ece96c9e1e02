"""Precision and recall from spot checks: questions drawn with known chances, and kept from the model they judge."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlcll.asking.choice import draw_distinct
from mlcll.core.seeds import generator

SPOT_CHECK_SHARE = 0.15
FEWEST_SPOT_CHECKS = 15
# Misses are scattered over many unlikely cells, so they need more draws than the predicted cells do.
_ON_PREDICTED = 0.4
# A power of 1 would find most misses, but give the unlikely ones enormous weights. The floor bounds every weight.
_MISS_POWER, _MISS_FLOOR = 0.75, 0.002
_REPLICATES = 2000
_UNSEEN = 0.5  # Jeffreys' prior: half a hit, half a false alarm and half a miss that no spot check has met
_SURE = 0.9
_NO_GAIN = 0.03  # in F1


class Interval(NamedTuple):
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


@dataclass(frozen=True)
class Estimate:
    """How good the predicted sets are, over all labels together.

    Attributes:
        answers: How many answers the model learned from.
        spot_checks: How many answers judged it.
        precision: The share of predicted labels that are right, as (value, low, high).
        recall: The share of true labels that are predicted.
        f1: Their harmonic mean.
        trend: Over the `recent` answers: "rising", "level" or "unclear". Empty while there are too few.
        recent: How many of the answers the trend is about: roughly the later half.
        changed: The share of predicted labels that those answers changed.
    """

    answers: int
    spot_checks: int
    precision: Interval
    recall: Interval
    f1: Interval
    trend: str = ""
    recent: int = 0
    changed: float = 0.0

    @property
    def advice(self) -> str:
        """The trend, in words."""
        effect = f"The last {self.recent} answers changed {self.changed:.0%} of the predicted labels"
        return {
            "rising": f"Still rising. {effect}, for the better.",
            "level": f"Level: a fair place to stop. {effect}, with little or no gain.",
            "unclear": f"{effect}. The spot checks cannot tell whether that was a gain.",
        }.get(self.trend, "")

    def __str__(self) -> str:
        figures = f"Precision {self.precision} and recall {self.recall}, by {self.spot_checks} spot checks."
        return f"{figures}\n{self.advice}".strip()


def draw_spot_checks(
    probabilities: np.ndarray, predicted: np.ndarray, is_open: np.ndarray, count: int, rng: np.random.Generator
) -> list[tuple[int, int, int]]:
    """Up to `count` of (row, label, one_in), the chance of that draw having been 1 / one_in. Arrays are (n, K)."""
    hits, misses = predicted & is_open, (probabilities + _MISS_FLOOR) ** _MISS_POWER * (~predicted & is_open)
    # However few cells are predicted, together they get no more than they would if each were sure to be a miss.
    each_hit = min(misses.sum() * _ON_PREDICTED / (1 - _ON_PREDICTED) / max(hits.sum(), 1), 10.0) or 1.0
    weights = (misses + hits * np.float32(each_hit)).ravel()
    cells = draw_distinct(weights, count, rng)
    one_in = np.rint(weights.sum(dtype=float) / weights[cells]).astype(int)
    return list(zip(*(part.tolist() for part in (*np.unravel_index(cells, is_open.shape), one_in)), strict=True))


class SpotChecks:
    """m answers, each standing for `one_in` cells (Hansen and Hurwitz 1943), with a Bayesian bootstrap over them.

    `probabilities` are the latest model's. They set only how much an error that no spot check met might weigh.
    """

    def __init__(self, is_yes: np.ndarray, one_in: np.ndarray, probabilities: np.ndarray) -> None:
        rng = generator(0, "spot checks")
        self._is_yes, self._weights, self._probabilities = is_yes, one_in.astype(float), probabilities + _MISS_FLOOR
        self._replicates = rng.standard_exponential((_REPLICATES, len(one_in))) * self._weights
        self._unseen = rng.standard_gamma(_UNSEEN, (_REPLICATES, 3))

    def _typical_weight(self, among: np.ndarray) -> float:
        """Of a yes, if one were to turn up among these."""
        among = among if among.any() else ~among
        return float(np.average(self._weights[among], weights=(self._weights * self._probabilities)[among]))

    def _figures(self, predicted: np.ndarray) -> np.ndarray:
        """(3, 1 + replicates): precision, recall and F1, first as counted and then in each replicate."""
        kinds = np.stack([predicted & self._is_yes, predicted & ~self._is_yes, ~predicted & self._is_yes], axis=1)
        typical = [self._typical_weight(among) for among in (predicted, predicted, ~predicted)]
        totals = np.vstack([self._weights @ kinds, self._replicates @ kinds + self._unseen * typical])
        hits, false, missed = totals.T
        return hits / np.maximum(hits + np.array([false, missed, (false + missed) / 2]), 1e-12)

    def estimate(self, answers: int, predicted: np.ndarray) -> Estimate:
        """For a model that learned from so many `answers`, and gives the m cells as `predicted`."""
        figures = self._figures(predicted)
        lows, highs = np.quantile(figures[:, 1:], [0.025, 0.975], axis=1).tolist()
        parts = zip(figures[:, 0].tolist(), lows, highs, strict=True)
        precision, recall, f1 = (Interval(value, min(low, value), max(high, value)) for value, low, high in parts)
        return Estimate(answers, len(predicted), precision, recall, f1)

    def trend(self, earlier: np.ndarray, later: np.ndarray) -> str:
        """Both models meet the same replicates, so the luck of the draw largely cancels."""
        gains = (self._figures(later) - self._figures(earlier))[2, 1:]
        # Two models that agree on every spot check need not be equal: allow for an unseen change each way.
        one_change = self._typical_weight(later) / max(self._weights @ later + self._weights @ self._is_yes, 1)
        gains += one_change * (self._unseen[:, 0] - self._unseen[:, 1])
        return "rising" if (gains > 0).mean() >= _SURE else "level" if (gains < _NO_GAIN).mean() >= _SURE else "unclear"
