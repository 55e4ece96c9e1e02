"""Precision and recall from spot checks: questions drawn with known chances, and kept from the model they judge."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlcll.asking.choice import draw_distinct
from mlcll.core.seeds import generator

SPOT_CHECK_SHARE = 0.15
FEWEST_SPOT_CHECKS = 15
# Misses are scattered over many unlikely cells, so they need more draws than the predicted cells do.
_ON_PREDICTED = 0.35
# A power of 1 would find most misses, but give the unlikely ones enormous weights. The floor bounds every weight.
_MISS_POWER, _MISS_FLOOR = 0.75, 0.002
_HEAVIEST_HIT = 10.0  # against a sure miss, so that a handful of predicted cells does not draw a third of the checks
_REPLICATES = 2000
_UNSEEN = 0.5  # Jeffreys' prior: half a hit, half a false alarm and half a miss that no spot check has met
_HIDDEN = 0.7  # errors hidden from the spot checks, on average, for each unit of doubt about a chosen answer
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
    each_hit = min(misses.sum() * _ON_PREDICTED / (1 - _ON_PREDICTED) / max(hits.sum(), 1), _HEAVIEST_HIT) or 1.0
    weights = (misses + hits * np.float32(each_hit)).ravel()
    cells = draw_distinct(weights, count, rng)
    one_in = np.rint(weights.sum(dtype=float) / weights[cells]).astype(int)
    return list(zip(*(part.tolist() for part in (*np.unravel_index(cells, is_open.shape), one_in)), strict=True))


class Standing(NamedTuple):
    """What can be counted of a model without spot checks."""

    answers: int  # that it learned from
    open_predicted: int  # predicted cells that it was told nothing about
    yeses: float = 0.0  # among those answers
    doubted_yeses: float = 0.0  # the sum of 1 - p over them
    doubted_noes: float = 0.0  # the sum of p over the noes


class SpotChecks:
    """m answers, each standing for `one_in` cells (Hansen and Hurwitz 1943), with a Bayesian bootstrap over them.

    `probabilities` are the latest model's. They set only how much an error that no spot check met might weigh.
    """

    def __init__(self, is_yes: np.ndarray, one_in: np.ndarray, probabilities: np.ndarray) -> None:
        rng = generator(0, "spot checks")
        self._is_yes, self._weights, self._probabilities = is_yes, one_in / len(one_in), probabilities + _MISS_FLOOR
        # The first of each array's 1 + replicates entries gives the estimate itself.
        self._resampled = np.vstack([np.ones(len(one_in)), rng.standard_exponential((_REPLICATES, len(one_in)))])
        self._unseen = np.vstack([[1e-9, 1e-9, 0], rng.standard_gamma(_UNSEEN, (_REPLICATES, 3))])
        self._hidden = np.append(_HIDDEN, rng.exponential(_HIDDEN, _REPLICATES))

    def _typical_weight(self, among: np.ndarray) -> float:
        """Of a yes, if one were to turn up among these."""
        among = among if among.any() else ~among
        return float(np.average(self._weights[among], weights=(self._weights * self._probabilities)[among]))

    def _figures(self, model: Standing, predicted: np.ndarray) -> np.ndarray:
        """(3, 1 + replicates): precision, recall and F1."""
        kinds = np.stack([predicted & self._is_yes, predicted & ~self._is_yes, ~predicted & self._is_yes], axis=1)
        typical = [self._typical_weight(among) for among in (predicted, predicted, ~predicted)]
        right, wrong, missed = ((self._resampled * self._weights) @ kinds + self._unseen * typical).T
        hits = model.open_predicted * right / (right + wrong)
        # The chosen questions are the hardest cells, and a spot check cannot fall on one that has been asked. So
        # some of the errors that a model would make on their like are hidden from the spot checks.
        false = model.open_predicted - hits + self._hidden * model.doubted_noes
        hidden_misses = np.minimum(self._hidden * model.doubted_yeses, model.yeses)
        hits, missed = hits + model.yeses - hidden_misses, missed + hidden_misses
        return hits / np.maximum(hits + np.array([false, missed, (false + missed) / 2]), 1e-12)

    def estimate(self, model: Standing, predicted: np.ndarray) -> Estimate:
        """`predicted` says which of the m cells the model predicts."""
        figures = self._figures(model, predicted)
        lows, highs = np.quantile(figures[:, 1:], [0.025, 0.975], axis=1).tolist()
        has_errors = [(predicted & ~self._is_yes).any(), (~predicted & self._is_yes).any()]
        highs = np.where([*has_errors, any(has_errors)], highs, 1).tolist()  # no error met: there may be none
        parts = zip(figures[:, 0].tolist(), lows, highs, strict=True)
        precision, recall, f1 = (Interval(value, min(low, value), max(high, value)) for value, low, high in parts)
        return Estimate(model.answers, len(predicted), precision, recall, f1)

    def trend(self, earlier: tuple[Standing, np.ndarray], later: tuple[Standing, np.ndarray]) -> str:
        """Both models meet the same replicates, so the luck of the draw largely cancels."""
        gains = (self._figures(*later) - self._figures(*earlier))[2, 1:]
        # Two models that agree on every spot check need not be equal: allow for an unseen change each way.
        one_change = self._typical_weight(later[1]) / max(self._weights @ later[1] + self._weights @ self._is_yes, 1)
        gains += one_change * (self._unseen[1:, 0] - self._unseen[1:, 1])
        return "rising" if (gains > 0).mean() >= _SURE else "level" if (gains < _NO_GAIN).mean() >= _SURE else "unclear"
