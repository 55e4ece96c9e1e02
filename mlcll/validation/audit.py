"""Scores against true labels, beside the floor's."""

import math
from dataclasses import dataclass

import numpy as np

from mlcll.core.layout import aligned
from mlcll.metrics import formulas


@dataclass(frozen=True)
class Figures:
    overall: dict[str, float]
    per_label: dict[str, np.ndarray]


@dataclass(frozen=True)
class Audit:
    """`model` and `floor` each have `overall`, a figure per metric, and `per_label`, arrays of shape (K,)."""

    method: str
    labels: tuple[str, ...]
    n_rows: int
    n_rankable: int
    occurrences: np.ndarray
    model: Figures
    floor: Figures

    def __str__(self) -> str:
        model, floor = self.model, self.floor
        overall = [(name, _shown(value), _shown(floor.overall[name])) for name, value in model.overall.items()]
        columns = model.per_label | {f"floor_{name}": floor.per_label[name] for name in ("f1", "average_precision")}
        rows = [
            (label, str(self.occurrences[j]), *(_shown(values[j]) for values in columns.values()))
            for j, label in enumerate(self.labels)
        ]
        head = f"{self.n_rows} rows; the ranking metrics use the {self.n_rankable} that have some labels but not all."
        return "\n\n".join(
            [head, aligned([("", self.method, "floor"), *overall]), aligned([("label", "rows", *columns), *rows])]
        )


def _shown(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.3f}"


def figures(scores: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> Figures:
    overall = {name: float(value) for name, value in formulas.all_metrics(scores, predicted, truth).items()}
    hits, predictions, occurrences = formulas.set_totals(predicted, truth)
    # A label's average precision is the same formula with rows and labels swapped.
    by_label = [formulas.ranking_totals(s[None], t[None]) for s, t in zip(scores.T, truth.T, strict=True)]
    position = formulas.RANKING_METRICS.index("average_precision")
    with np.errstate(invalid="ignore"):
        per_label = {
            "precision": hits / predictions,
            "recall": hits / occurrences,
            "f1": formulas.f1(hits, predictions, occurrences),
            "average_precision": np.array([totals[position] if count else np.nan for totals, count in by_label]),
        }
    return Figures(overall, per_label)
