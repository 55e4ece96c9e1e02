"""A model's scores against true labels or answers, beside the floor's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlcll.core.layout import aligned
from mlcll.metrics import formulas
from mlcll.validation import answer_metrics
from mlcll.validation.advice import short_of_yeses
from mlcll.validation.answer_metrics import UNDEFINED, Measured
from mlcll.validation.confusions import GroupResult
from mlcll.validation.thresholds import JudgedCells, PrecisionCurve, Thresholds
from mlcll.validation.triage import Automation

JSON_FORMAT = "mlcll-evaluation"
JSON_VERSION = 1
_CURVE_RECALLS = (0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Metrics:
    overall: dict[str, Any]  # a number, or a Measured, by metric
    per_label: dict[str, list[Any]]  # K of them by metric


def set_metrics(scores: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> Metrics:
    """Compute the metrics against whole label sets. All three arguments are (n, K)."""
    overall = {name: float(value) for name, value in formulas.all_metrics(scores, predicted, truth).items()}
    overall["label_average_precision"] = formulas.label_average_precision(scores, truth) or math.nan
    hits, predictions, occurrences = formulas.set_totals(predicted, truth)
    with np.errstate(invalid="ignore"):
        per_label = {
            "precision": hits / predictions,
            "recall": hits / occurrences,
            "f1": 2 * hits / (predictions + occurrences),
            "average_precision": formulas.average_precision_by_label(scores, truth),
        }
        overall |= {"precision": float(hits.sum() / predictions.sum()), "recall": float(hits.sum() / occurrences.sum())}
    overall["macro_f1"] = float(np.nanmean(per_label["f1"]))  # a label with no row and no mistake has no F1
    return Metrics(overall, {name: values.tolist() for name, values in per_label.items()})


def metrics_on_answers(
    cells: JudgedCells, confidences: np.ndarray, said_yes: np.ndarray, n_labels: int, are_probabilities: bool
) -> Metrics:
    """Compute the metrics against answers. `confidences` and `said_yes` are the model's, one for each of `cells`."""

    def estimates(selected: np.ndarray | slice) -> dict[str, Measured]:
        is_yes = cells.is_yes[selected]
        rows = cells.rows[selected]
        return {
            "accuracy": answer_metrics.accuracy(said_yes[selected] == is_yes, rows),
            "auc": answer_metrics.auc(confidences[selected], is_yes, rows),
            "log_loss": answer_metrics.log_loss(confidences[selected], is_yes, rows)
            if are_probabilities
            else UNDEFINED,
        }

    overall = estimates(slice(None))
    by_label = [estimates(cells.labels == j) for j in range(n_labels)]
    return Metrics(overall, {name: [of_label[name] for of_label in by_label] for name in overall})


def shown(value: Any) -> str:
    if isinstance(value, Measured | int):
        return str(value)
    return "n/a" if math.isnan(value) else f"{value:.3f}"


def plain(value: Any) -> Any:
    """Return the value in types that JSON can hold, with None for NaN."""
    if isinstance(value, Measured):
        return None if math.isnan(value.value) else value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Evaluation:
    """What `Tagger.evaluate` found. Print it to see its tables.

    Attributes:
        overall: The model's value of each metric. On answers, each is a tuple of `value`, `low` and `high`.
        floor: The same for the floor, the baseline that uses no features.
        per_label: By label, its counts and metrics.
        thresholds: Those picked for an aim, or None: `values` (K,) and cross-validated `precision`, `recall` and `f1`.
        groups: By group of labels that exclude each other, its `accuracy` and its commonest `confusions`.
        automation: With `min_accuracy`, the `share` of rows that need no review, their `accuracy`, and the `curve`.
    """

    method: str
    heading: str
    n_rows: int
    overall: dict[str, Any]
    floor: dict[str, Any]
    per_label: dict[str, dict[str, Any]]
    curve: PrecisionCurve
    thresholds: Thresholds | None = None
    groups: dict[str, GroupResult] = field(default_factory=dict)
    promise_kept: str = ""  # how an accuracy that the model promises fares on these rows
    automation: Automation | None = None
    inputs: tuple[Any, ...] = ()  # what any thresholds were picked on, for the model's record

    def label_means(self) -> dict[str, float]:
        """Return each metric's mean over the labels for which it is defined. It is empty except on answers."""
        means = {}
        for name, overall in self.overall.items():
            if isinstance(overall, Measured):
                values = [metrics[name].value for metrics in self.per_label.values() if metrics[name] is not UNDEFINED]
                if values:
                    means[name] = float(np.mean(values))
        return means

    def overall_rows(self) -> list[tuple[str, ...]]:
        rows = [(name, shown(value), shown(self.floor[name])) for name, value in self.overall.items()]
        means = [(f"label_{name}", shown(value), "") for name, value in self.label_means().items()]
        return [("", self.method, "floor"), *rows, *means]

    def _curve_rows(self) -> Iterator[tuple[str, ...]]:
        curve = self.curve
        places = {
            *np.searchsorted(curve.recall, _CURVE_RECALLS).tolist(),
            int(curve.f1.argmax()) if len(curve.f1) else 0,
        }
        yield "threshold", "precision", "recall", "f1"
        for place in sorted(place for place in places if place < len(curve.recall)):
            yield tuple(f"{values[place]:.3f}" for values in (*curve, curve.f1))

    def notes(self) -> list[str]:
        yeses = np.array([counts.get("yes", counts.get("rows")) for counts in self.per_label.values()])
        advice = short_of_yeses(yeses, list(self.per_label)) if self.label_means() else []
        groups = [result.describe(name) for name, result in self.groups.items()]
        return groups + advice + [str(note) for note in (self.promise_kept, self.thresholds, self.automation) if note]

    def __str__(self) -> str:
        names = next(iter(self.per_label.values()))
        labels = [
            ("label", *names),
            *((label, *map(shown, metrics.values())) for label, metrics in self.per_label.items()),
        ]
        tables = [aligned(self.overall_rows()), aligned(labels), aligned(list(self._curve_rows()))]
        if self.automation:
            tables.append(self.automation.table())
        return "\n\n".join([self.heading, *tables, *self.notes()])

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, as `mlcll evaluate --json` prints them."""
        overall = self.overall | {f"label_{name}": value for name, value in self.label_means().items()}
        content = {"format": JSON_FORMAT, "version": JSON_VERSION, "method": self.method, "rows": self.n_rows}
        content |= {"overall": overall, "floor": self.floor, "per_label": self.per_label}
        if self.groups:
            content["groups"] = {name: result.to_dict() for name, result in self.groups.items()}
        if picked := self.thresholds:
            outcome = {name: getattr(picked, name) for name in ("aim", "precision", "recall", "f1")}
            content["thresholds"] = {"values": dict(zip(self.per_label, picked.values.tolist(), strict=True))} | outcome
        if self.automation:
            content["automation"] = self.automation.to_dict()
        return dict(plain(content))
