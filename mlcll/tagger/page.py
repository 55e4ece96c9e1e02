"""An evaluation as one self-contained HTML page."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from mlcll.core.templates import Chart, templates
from mlcll.tagger.evaluating import Scored
from mlcll.tagger.explaining import Cause, numbered_chunks, reasons, row_text
from mlcll.tagger.reading import InputTable
from mlcll.validation.audit import Evaluation, shown
from mlcll.validation.thresholds import JudgedCells

_POINTS = 300  # of a curve: more cannot be seen
_BINS = 10
_MISTAKES_OF_A_KIND = 10
_CAUSES = 5
_LEAST_EFFECT = 0.02
_MISTAKES_OF_A_LABEL = 3
_LONGEST_TEXT = 600


class Mistake(NamedTuple):
    id: str
    text: str
    label: str
    figure: float
    is_missed: bool
    is_worst: bool  # among all labels
    causes: list[Cause]
    other_tags: list[str]  # that the row got


def _points(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    # Spaced geometrically: nearly all cells are clear noes, at the far end of the curve.
    kept = np.unique(np.geomspace(1, len(x), _POINTS).round().astype(int)) - 1 if len(x) > _POINTS else slice(None)
    return list(zip(x[kept].tolist(), y[kept].tolist(), strict=True))


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    return [(x, f"{low + x * (high - low):.2g}") for x in (0, 0.25, 0.5, 0.75, 1)]


def _charts(result: Evaluation, cells: JudgedCells, are_chances: bool) -> Iterator[Chart]:
    curve = result.curve
    if not len(curve.thresholds):
        return
    yield Chart(
        "Precision against recall", "recall", _ticks(0, 1), {"precision": _points(curve.recall, curve.precision)}
    )
    low, high = (0.0, 1.0) if are_chances else (float(curve.thresholds[-1]), float(curve.thresholds[0]))
    x = (curve.thresholds - low) / max(high - low, 1e-12)
    lines = {"precision": curve.precision, "recall": curve.recall, "F1": curve.f1}
    yield Chart("By threshold", "threshold", _ticks(low, high), {name: _points(x, y) for name, y in lines.items()})
    own = cells.where(np.isfinite(cells.confidences))
    chances = own.confidences if are_chances else expit(own.confidences)
    bins = np.minimum(chances * _BINS, _BINS - 1).astype(int)
    points = [(float(chances[bins == b].mean()), float(own.is_yes[bins == b].mean())) for b in np.unique(bins)]
    name = "probability" if are_chances else "sigmoid of the score, which is no probability"
    yield Chart("Calibration", name, _ticks(0, 1), {"share that is true": points}, has_diagonal=True)


def _mistakes(scored: Scored, source: InputTable) -> list[Mistake]:
    """The surest wrong tags and the true labels that scored lowest, of all labels and of each. The worst come first."""
    cells = scored.cells
    sets = scored.sets
    model = scored.model
    wrong = cells.where((sets[cells.rows, cells.labels] != cells.is_yes) & np.isfinite(cells.confidences))
    wanted: dict[tuple[int, int], tuple[float, bool, bool]] = {}
    for is_missed in (False, True):
        own = wrong.where(wrong.is_yes == is_missed)
        counts = Counter[int]()
        for rank, j in enumerate(np.argsort(own.confidences * (1 if is_missed else -1), kind="stable").tolist()):
            counts[label := int(own.labels[j])] += 1
            if (is_worst := rank < _MISTAKES_OF_A_KIND) or counts[label] <= _MISTAKES_OF_A_LABEL:
                wanted.setdefault((int(own.rows[j]), label), (float(own.confidences[j]), is_missed, is_worst))
    found = {}
    start = 0
    for ids, chunk in numbered_chunks(model, source):
        for (row, label), (figure, is_missed, is_worst) in wanted.items():
            if 0 <= (here := scored.rows[row] - start) < len(ids):
                text = row_text(model, chunk.cells, here)[:_LONGEST_TEXT]
                frame = chunk.frame[np.array([here])]
                (why,) = reasons(model, frame, [label], sets[row], _CAUSES, -1 if is_missed else 1)
                causes = [cause for cause in why.words + why.columns if abs(cause.effect) >= _LEAST_EFFECT]
                ranked = np.argsort(-scored.scores[row], kind="stable").tolist()
                tags = [model.labels[j] for j in ranked if sets[row, j] and j != label]
                found[row, label] = Mistake(
                    ids[here], text, model.labels[label], figure, is_missed, is_worst, causes, tags
                )
        start += len(ids)
    return [found[cell] for cell in wanted]


def _sort_value(value: Any) -> float | str:
    """Empty for a figure that is not defined, which sorts last either way."""
    return "" if np.isnan(number := getattr(value, "value", value)) else float(number)


def evaluation_page(result: Evaluation, scored: Scored, source: InputTable, model_name: str) -> str:
    environment = templates(__package__)
    environment.filters |= {"shown": shown, "sort_value": _sort_value}
    charts = _charts(result, scored.cells, scored.model.scorer.gives_probabilities)
    return environment.get_template("evaluation.html").render(
        result=result,
        charts=charts,
        mistakes=_mistakes(scored, source),
        model=model_name or f"a tagger by {result.method}",
        table="a DataFrame" if hasattr(source.table, "itertuples") else Path(source.table).name,
        date=date.today(),
    )
