"""How good a tagger would be on new rows, and what more answers would add, from the answers that it learned from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import listed
from mlcll.core.seeds import generator
from mlcll.validation.recalibration import Judged, true_counts

FEWEST_SPOT_CHECKS = 15
_WIDEST_FOR_A_NUMBER = 0.3
_WIDEST_OF_USE = 0.5
_NEAR_AN_END = 0.05  # an interval that comes this near to 0 or 1 goes all the way
# Twice the answers add about so much times F1 (1 - F1), and less past so many answers a label, by this power.
_GAIN = 0.19
_ANSWERS_A_LABEL = 20
_DIMINISHING = 0.6
_LUCK = 0.01
_SMALL_GAIN = 0.012
_BEYOND_THE_FOLDS = 0.015, 0.016  # what the tagger has over a fit without a fifth of the answers: mean and deviation
_NEEDY_LABELS = 5
_COLUMNS = [f"{name}{end}" for name in ("precision", "recall") for end in ("", "_low", "_high")]


class Interval(NamedTuple):
    """An estimate and its 95% interval. In words, a wide one is a range alone."""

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
        """Those of its figures whose range rules out at least half of all values."""
        figures = {"precision": self.precision, "recall": self.recall}
        return {name: own for name, own in figures.items() if own.high - own.low <= _WIDEST_OF_USE}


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

        rows = [(*own.precision, *own.recall, own.answers, own.need) for own in self.by_label.values()]
        return pandas.DataFrame(rows, pandas.Index(list(self.by_label), name="label"), [*_COLUMNS, "answers", "need"])

    @property
    def neediest(self) -> list[str]:
        """The labels that need answers most."""
        count = min(_NEEDY_LABELS, -(-len(self.by_label) // 3))
        return sorted(self.by_label, key=lambda label: -self.by_label[label].need)[:count]

    @property
    def trend(self) -> str:
        """ "level" if it is time to stop, "rising" if more answers would help, and else "unclear"."""
        return "unclear" if self.is_nonsense else "level" if self.gain.value <= _SMALL_GAIN else "rising"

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

    def __str__(self) -> str:
        metrics = f"Precision {self.precision} and recall {self.recall} on new rows, by {self.spot_checks} spot checks."
        return f"{metrics}\n{self.advice}"


def _share_intervals(draws: np.ndarray) -> list[Interval]:
    value, low, high = np.quantile(draws, [0.5, 0.025, 0.975], axis=0)
    ends = np.where(low < _NEAR_AN_END, 0, low), np.where(high > 1 - _NEAR_AN_END, 1, high)
    return list(map(Interval, value.tolist(), *(own.tolist() for own in ends)))


def _gain(f1: float, answers_a_label: float) -> Interval:
    f1 = max(f1, 0.5)
    gain = _GAIN * f1 * (1 - f1) * min(1, _ANSWERS_A_LABEL / answers_a_label) ** _DIMINISHING
    return Interval(gain, gain / 4 - _LUCK, 1.8 * gain + _LUCK)


def estimate(logits: np.ndarray, predicted: np.ndarray, judged: Judged, labels: Sequence[str]) -> Estimate | None:
    """From a random sample of rows' (n, K) left-out logits and their sets. None while there are too few spot checks."""
    if (spot_checks := int(judged.is_spot_check.sum())) < FEWEST_SPOT_CHECKS:
        return None
    counts = true_counts(logits, predicted, judged, rng := generator(0, "estimate"))
    hits = counts.overall[:, 1]
    true = counts.overall.sum(1) + 1e-9
    predictions = counts.predictions.sum()
    shares = np.array([hits / max(predictions, 1), hits / true])
    # Less of it near 0 and 1, where there is no room.
    shares += rng.normal(*_BEYOND_THE_FOLDS, shares.shape) * np.minimum(1, 10 * np.minimum(shares, 1 - shares))
    precision, recall = shares.clip(1e-9, 1)
    overall = _share_intervals(np.column_stack([precision, recall, 2 / (1 / precision + 1 / recall)]))
    answers = np.bincount(judged.labels, minlength=len(labels))
    missed, right = counts.by_label.transpose(2, 0, 1)
    errors = np.median(missed + counts.predictions - right, axis=0) / (answers + _ANSWERS_A_LABEL)
    by_label: Iterable[LabelEstimate] = map(
        LabelEstimate,
        _share_intervals(right / np.where(counts.predictions > 0, counts.predictions, np.nan)),
        _share_intervals(right / (right + missed + 1e-9)),
        answers.tolist(),
        (errors / (errors.sum() + 1e-9)).tolist(),
    )
    if counts.is_nonsense:  # such answers show nothing of the labels that are missed
        overall[1:] = (Interval(own.value, 0, 1) for own in overall[1:])
        by_label = [own._replace(recall=Interval(own.recall.value, 0, 1)) for own in by_label]
    return Estimate(
        len(judged.labels),
        spot_checks,
        precision=overall[0],
        recall=overall[1],
        f1=overall[2],
        gain=_gain(overall[2].value, len(judged.labels) / len(labels)),
        cardinality=Interval.of(true / len(logits)),
        is_nonsense=counts.is_nonsense,
        by_label=dict(zip(labels, by_label, strict=True)),
    )
