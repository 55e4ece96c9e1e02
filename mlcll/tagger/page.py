"""An evaluation as one self-contained HTML page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from mlcll.core.templates import Chart, templates
from mlcll.tagger.evaluating import Scored
from mlcll.tagger.explaining import Reason, numbered_chunks, reasons, row_text
from mlcll.tagger.reading import InputTable
from mlcll.validation.audit import Evaluation, shown
from mlcll.validation.thresholds import JudgedCells

_POINTS = 300  # of a curve: more cannot be seen
_BINS = 10
_MISTAKES_OF_A_KIND = 10
_CAUSES = 5
_LONGEST_TEXT = 600


class Mistake(NamedTuple):
    id: str
    text: str
    reason: Reason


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


def _mistakes(scored: Scored, source: InputTable) -> dict[bool, list[Mistake]]:
    """The surest wrong tags and, under True, the true labels that scored lowest."""
    cells, sets, model = scored.cells, scored.sets, scored.model
    wrong = cells.where((sets[cells.rows, cells.labels] != cells.is_yes) & np.isfinite(cells.confidences))
    wanted: dict[tuple[int, int], int] = {}
    for is_missed, sign in ((False, 1), (True, -1)):
        own = wrong.where(wrong.is_yes == is_missed)
        worst = np.argsort(-sign * own.confidences, kind="stable")[:_MISTAKES_OF_A_KIND]
        wanted |= {(int(own.rows[j]), int(own.labels[j])): sign for j in worst}
    found, start = {}, 0
    for ids, chunk in numbered_chunks(model, source):
        for (row, label), sign in wanted.items():
            if 0 <= (here := scored.rows[row] - start) < len(ids):
                (reason,) = reasons(model, chunk.frame[np.array([here])], [label], sets[row], _CAUSES, sign)
                found[row, label] = Mistake(ids[here], row_text(model, chunk.cells, here)[:_LONGEST_TEXT], reason)
        start += len(ids)
    return {
        is_missed: [found[cell] for cell, sign in wanted.items() if (sign < 0) == is_missed]
        for is_missed in (False, True)
    }


def _sort_value(value: Any) -> float:
    return float(np.nan_to_num(getattr(value, "value", value), nan=-1))


def evaluation_page(result: Evaluation, scored: Scored, source: InputTable) -> str:
    environment = templates(__package__)
    environment.filters |= {"shown": shown, "sort_value": _sort_value}
    charts = _charts(result, scored.cells, scored.model.scorer.gives_probabilities)
    return environment.get_template("evaluation.html").render(
        result=result, charts=charts, mistakes=_mistakes(scored, source)
    )
