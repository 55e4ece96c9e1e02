"""How good a tagger would be on new rows, and what more answers would add, from the answers that it learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import listed
from mlcll.core.seeds import generator
from mlcll.core.structure import Structure
from mlcll.validation.recalibration import Counts, Judged, true_counts

FEWEST_SPOT_CHECKS = 15
_WIDEST_FOR_A_NUMBER = 0.3
_WIDEST_OF_USE = 0.5
_NEAR_AN_END = 0.05  # an interval that comes this near to 0 or 1 goes all the way
_GAIN = 0.19  # doubling the answers adds about this times F1 (1 - F1) to F1
_ANSWERS_A_LABEL = 20  # beyond this many answers for each label, that gain shrinks
_DIMINISHING = 0.6  # the power by which it shrinks
_LUCK = 0.01  # added to each side of the gain's interval
_SMALL_GAIN = 0.012  # up to this gain, it is time to stop
# The mean and standard deviation of how much better the tagger is than a fit without a fifth of the answers.
_BEYOND_THE_FOLDS = 0.015, 0.016
_NEEDY_LABELS = 5
_COLUMNS = [f"{name}{end}" for name in ("precision", "recall") for end in ("", "_low", "_high")]


class Interval(NamedTuple):
    """An estimate and its 95% interval. A wide one is printed as a range alone."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, draws: np.ndarray) -> "Interval":
        return cls(*np.quantile(draws, [0.5, 0.025, 0.975]).tolist())

    @property
    def is_vague(self) -> bool:
        return self.high - self.low > _WIDEST_FOR_A_NUMBER

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "n/a"
        span = f"{self.low:.0%} to {self.high:.0%}"
        return span if self.is_vague else f"{min(self.value, 0.99):.0%} ({span})"


class LabelEstimate(NamedTuple):
    precision: Interval  # NaN if the label is never predicted
    recall: Interval
    answers: int
    need: float  # its share of the errors, for each answer that it has had

    @property
    def telling(self) -> dict[str, Interval]:
        """Its precision and recall, each only if its interval rules out at least half of all values."""
        metrics = {"precision": self.precision, "recall": self.recall}
        return {name: interval for name, interval in metrics.items() if interval.high - interval.low <= _WIDEST_OF_USE}


@dataclass(frozen=True)
class Estimate:
    """How good the predicted sets would be on new rows like the table's. Print it for words.

    Attributes:
        answers: How many answers the model learned from.
        spot_checks: How many of them were drawn at random.
        precision: The share of predicted labels that are right, over all labels, as (value, low, high).
        recall: The share of true labels that are predicted.
        f1: Their harmonic mean.
        gain: What twice as many answers would add to `f1`.
        cardinality: The mean number of true labels a row.
        is_nonsense: Whether the answers seem to have nothing to do with their rows.
    """

    answers: int
    spot_checks: int
    precision: Interval
    recall: Interval
    f1: Interval
    gain: Interval
    cardinality: Interval
    is_nonsense: bool
    by_label: dict[str, LabelEstimate] = field(repr=False)

    @property
    def labels(self) -> Any:
        """A DataFrame by label: `precision` and `recall`, each with `_low` and `_high`, `answers` and `need`."""
        import pandas

        rows = [(*label.precision, *label.recall, label.answers, label.need) for label in self.by_label.values()]
        return pandas.DataFrame(rows, pandas.Index(list(self.by_label), name="label"), [*_COLUMNS, "answers", "need"])

    @property
    def neediest(self) -> list[str]:
        """The labels that need answers most."""
        count = min(_NEEDY_LABELS, -(-len(self.by_label) // 3))
        return sorted(self.by_label, key=lambda label: -self.by_label[label].need)[:count]

    @property
    def trend(self) -> str:
        """Either "level" if it is time to stop, "rising" if more answers would help, or "unclear"."""
        if self.is_nonsense:
            return "unclear"
        return "level" if self.gain.value <= _SMALL_GAIN else "rising"

    @property
    def advice(self) -> str:
        """The forecast, in words."""
        points = f"{max(100 * self.gain.low, 0):.0f} to {100 * self.gain.high:.0f} points of F1"
        forecast = f"Twice as many answers would probably add {points}"
        return {
            "rising": f"Still rising. {forecast}. Answers are needed most for {listed(self.neediest)}.",
            "level": f"Level: a fair place to stop. {forecast}.",
            "unclear": "So far the answers cannot be told from random ones. Check the descriptions and the answers.",
        }[self.trend]

    @property
    def figures(self) -> str:
        """The precision and the recall, in words."""
        return f"Precision {self.precision} and recall {self.recall} on new rows, by {self.spot_checks} spot checks."

    def __str__(self) -> str:
        return f"{self.figures}\n{self.advice}"


def _share_intervals(draws: np.ndarray) -> list[Interval]:
    """Return an interval for each column of draws of a share."""
    value, low, high = np.quantile(draws, [0.5, 0.025, 0.975], axis=0)
    low = np.where(low < _NEAR_AN_END, 0, low)
    high = np.where(high > 1 - _NEAR_AN_END, 1, high)
    return list(map(Interval, value.tolist(), low.tolist(), high.tolist()))


def _gain(f1: float, answers_a_label: float) -> Interval:
    f1 = max(f1, 0.5)
    gain = _GAIN * f1 * (1 - f1) * min(1, _ANSWERS_A_LABEL / answers_a_label) ** _DIMINISHING
    return Interval(gain, gain / 4 - _LUCK, 1.8 * gain + _LUCK)


def _label_estimates(counts: Counts, answers: np.ndarray) -> list[LabelEstimate]:
    """Return an estimate for each label. `answers` holds the number of answers about each."""
    missed, right = counts.by_label.transpose(2, 0, 1)
    precisions = _share_intervals(right / np.where(counts.predictions > 0, counts.predictions, np.nan))
    recalls = _share_intervals(right / (right + missed + 1e-9))
    if counts.is_nonsense:  # such answers show nothing of the labels that are missed
        recalls = [Interval(recall.value, 0, 1) for recall in recalls]
    errors = np.median(missed + counts.predictions - right, axis=0) / (answers + _ANSWERS_A_LABEL)
    needs = errors / (errors.sum() + 1e-9)
    return list(map(LabelEstimate, precisions, recalls, answers.tolist(), needs.tolist()))


def estimate(
    logits: np.ndarray, predicted: np.ndarray, judged: Judged, labels: Sequence[str], structure: Structure | None = None
) -> Estimate | None:
    """Estimate the quality from the (n, K) left-out logits and predicted sets of a random sample of rows.

    Return None while there are too few spot checks.
    """
    spot_checks = int(judged.is_spot_check.sum())
    if spot_checks < FEWEST_SPOT_CHECKS:
        return None
    rng = generator(0, "estimate")
    counts = true_counts(logits, predicted, judged, structure, rng)
    hits = counts.overall[:, 1]
    true = counts.overall.sum(1) + 1e-9
    shares = np.array([hits / max(counts.predictions.sum(), 1), hits / true])
    # The tagger's lead over the folds' models shrinks near 0 and 1, where there is no room for it.
    shares += rng.normal(*_BEYOND_THE_FOLDS, shares.shape) * np.minimum(1, 10 * np.minimum(shares, 1 - shares))
    precisions, recalls = shares.clip(1e-9, 1)
    precision, recall, f1 = _share_intervals(np.column_stack([precisions, recalls, 2 / (1 / precisions + 1 / recalls)]))
    if counts.is_nonsense:
        recall = Interval(recall.value, 0, 1)
        f1 = Interval(f1.value, 0, 1)
    by_label = _label_estimates(counts, np.bincount(judged.labels, minlength=len(labels)))
    return Estimate(
        len(judged.labels),
        spot_checks,
        precision=precision,
        recall=recall,
        f1=f1,
        gain=_gain(f1.value, len(judged.labels) / len(labels)),
        cardinality=Interval.of(true / len(logits)),
        is_nonsense=counts.is_nonsense,
        by_label=dict(zip(labels, by_label, strict=True)),
    )
