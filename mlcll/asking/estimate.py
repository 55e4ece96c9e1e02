"""Precision and recall from spot checks: questions drawn with known chances, and kept from the model they judge."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlcll.core.seeds import generator

FEWEST_SPOT_CHECKS = 15
_REPLICATES = 2000
# The model's probabilities count as much as spot checks that met this many cells of a kind. The interval also holds
# what the second number gives, in case they are far off.
_PRIOR_CELLS, _FEWEST_PRIOR_CELLS = 8.0, 0.5
_HIDDEN = 0.7  # errors hidden from the spot checks, per chosen answer that the model expects to be wrong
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
        metrics = f"Precision {self.precision} and recall {self.recall}, by {self.spot_checks} spot checks."
        return f"{metrics}\n{self.advice}".strip()


class CellCounts(NamedTuple):
    """What can be counted of a model without spot checks."""

    answers: int  # that it learned from
    open_predicted: int  # predicted cells that it was told nothing about
    open_wrong: float  # the sum of 1 - p over those
    open_missed: float  # the sum of p over the other cells that it was told nothing about
    yeses: float = 0.0  # among its answers
    unexpected_yeses: float = 0.0  # the sum of 1 - p over them
    unexpected_noes: float = 0.0  # the sum of p over the noes


class SpotChecks:
    """m answers, each counts for `one_in` cells (Hansen and Hurwitz 1943), with a Bayesian bootstrap over them.

    Their counts of hits, false alarms and misses are drawn toward what `probabilities` expect, so that meeting no
    error does not read as making none.
    """

    def __init__(self, is_yes: np.ndarray, one_in: np.ndarray, probabilities: np.ndarray, rows: np.ndarray) -> None:
        rng = generator(0, "spot checks")
        self._is_yes, self._weights, self._probabilities = is_yes, one_in / len(one_in), probabilities
        # The first of each array's 1 + replicates entries gives the estimate itself.
        units, unit = np.unique(rows, return_inverse=True)  # a row's answers err together
        self._resampled = np.vstack([np.ones(len(units)), rng.standard_exponential((_REPLICATES, len(units)))])[:, unit]
        self._priors = {
            size: np.vstack([[size] * 3, rng.standard_gamma(size, (_REPLICATES, 3))])
            for size in (_PRIOR_CELLS, _FEWEST_PRIOR_CELLS)
        }
        self._hidden = np.append(_HIDDEN, rng.exponential(_HIDDEN, _REPLICATES))

    def _metrics(self, model: CellCounts, predicted: np.ndarray, prior_cells: float) -> np.ndarray:
        """(3, 1 + replicates): precision, recall and F1."""
        yes, chances = self._is_yes, self._probabilities
        met = np.column_stack([predicted & yes, predicted & ~yes, ~predicted & yes])
        expected = [chances @ predicted, (1 - chances) @ predicted, chances @ ~predicted]
        totals = model.open_predicted - model.open_wrong, model.open_wrong, model.open_missed
        # The spot checks count for as many cells of a kind as they met, or should have met.
        sizes = np.maximum(met.sum(0), expected)
        sampled = (self._resampled * self._weights) @ met
        right, wrong, missed = ((sizes * sampled + self._priors[prior_cells] * totals) / (sizes + prior_cells)).T
        wrong *= model.open_predicted / np.maximum(right + wrong, 1e-12)
        # The chosen questions are the hardest cells, and a spot check cannot fall on one that has been asked. So
        # some of the errors that a model would make on their like are hidden from the spot checks.
        false, hidden_misses = wrong + self._hidden * model.unexpected_noes, self._hidden * model.unexpected_yeses
        hidden_misses = np.minimum(hidden_misses, model.yeses)
        hits, missed = model.open_predicted - wrong + model.yeses - hidden_misses, missed + hidden_misses
        return hits / np.maximum(hits + np.array([false, missed, (false + missed) / 2]), 1e-12)

    def estimate(self, model: CellCounts, predicted: np.ndarray) -> Estimate:
        """`predicted` says which of the m cells the model predicts."""
        metrics = np.array([self._metrics(model, predicted, size) for size in self._priors])
        ends = np.quantile(metrics[..., 1:], [0.025, 0.975], axis=2)
        lows, highs = ends[0].min(0).tolist(), ends[1].max(0).tolist()
        has_errors = [(predicted & ~self._is_yes).any(), (~predicted & self._is_yes).any()]
        highs = np.where([*has_errors, any(has_errors)], highs, 1).tolist()  # no error met: there may be none
        parts = zip(metrics[0, :, 0].tolist(), lows, highs, strict=True)
        precision, recall, f1 = (Interval(value, min(low, value), max(high, value)) for value, low, high in parts)
        return Estimate(model.answers, len(predicted), precision, recall, f1)

    def trend(self, earlier: tuple[CellCounts, np.ndarray], later: tuple[CellCounts, np.ndarray]) -> str:
        """Both models meet the same replicates, so the luck of the draw largely cancels."""
        gains = (self._metrics(*later, _FEWEST_PRIOR_CELLS) - self._metrics(*earlier, _FEWEST_PRIOR_CELLS))[2, 1:]
        return "rising" if (gains > 0).mean() >= _SURE else "level" if (gains < _NO_GAIN).mean() >= _SURE else "unclear"
