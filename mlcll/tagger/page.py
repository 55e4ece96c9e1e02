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
from mlcll.tagger.reading import Chunk, InputTable
from mlcll.validation.audit import Evaluation, shown
from mlcll.validation.thresholds import JudgedCells

_POINTS = 300  # of a curve: more cannot be seen
_BINS = 10
_MISTAKES_OF_A_KIND = 10  # the worst wrong tags over all labels, and as many of the worst misses
_CAUSES = 5
_LEAST_EFFECT = 0.02
_MISTAKES_OF_A_LABEL = 3  # of each of those two kinds
_MOST_MISTAKES = 150  # on the page, as explaining one takes a scoring for each of its row's words
_LONGEST_TEXT = 600


class Mistake(NamedTuple):
    id: str
    text: str
    label: str
    confidence: float
    is_missed: bool
    is_worst: bool  # among all labels
    causes: list[Cause]
    other_tags: list[str]  # that the row got


class _WrongCell(NamedTuple):
    row: int
    label: int
    confidence: float
    is_missed: bool
    rank: int  # among the mistakes of its kind, from 0 for the worst
    rank_in_label: int

    @property
    def is_worst(self) -> bool:
        return self.rank < _MISTAKES_OF_A_KIND


def _points(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    # Spaced geometrically: nearly all cells are clear noes, at the far end of the curve.
    kept = np.unique(np.geomspace(1, len(x), _POINTS).round().astype(int)) - 1 if len(x) > _POINTS else slice(None)
    return list(zip(x[kept].tolist(), y[kept].tolist(), strict=True))


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    return [(x, f"{low + x * (high - low):.2g}") for x in (0, 0.25, 0.5, 0.75, 1)]


def _charts(result: Evaluation, cells: JudgedCells, are_probabilities: bool) -> Iterator[Chart]:
    curve = result.curve
    if not len(curve.thresholds):
        return
    yield Chart(
        "Precision against recall", "recall", _ticks(0, 1), {"precision": _points(curve.recall, curve.precision)}
    )
    low, high = (0.0, 1.0) if are_probabilities else (float(curve.thresholds[-1]), float(curve.thresholds[0]))
    x = (curve.thresholds - low) / max(high - low, 1e-12)
    lines = {"precision": curve.precision, "recall": curve.recall, "F1": curve.f1}
    yield Chart("By threshold", "threshold", _ticks(low, high), {name: _points(x, y) for name, y in lines.items()})
    if result.automation:
        rows = result.automation.curve
        lines = {"accuracy": rows.accuracy, "can promise": rows.sure_accuracy}
        by_share = {name: _points(rows.automated, y) for name, y in lines.items()}
        yield Chart("Whole sets that are right", "share of rows automated", _ticks(0, 1), by_share)
    tagged = cells.where(np.isfinite(cells.confidences))
    probabilities = tagged.confidences if are_probabilities else expit(tagged.confidences)
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    points = [(float(probabilities[bins == b].mean()), float(tagged.is_yes[bins == b].mean())) for b in np.unique(bins)]
    name = "probability" if are_probabilities else "sigmoid of the score, which is no probability"
    yield Chart("Calibration", name, _ticks(0, 1), {"share that is true": points}, has_diagonal=True)


def _wrong_cells(scored: Scored) -> list[_WrongCell]:
    """Return the surest wrong tags and then the lowest-scored true labels, of all labels and of each, worst first."""
    cells = scored.cells
    wrong = cells.where((scored.sets[cells.rows, cells.labels] != cells.is_yes) & np.isfinite(cells.confidences))
    chosen: dict[tuple[int, int], _WrongCell] = {}
    for is_missed in (False, True):
        of_kind = wrong.where(wrong.is_yes == is_missed)
        worst_first = np.argsort(of_kind.confidences if is_missed else -of_kind.confidences, kind="stable")
        counts = Counter[int]()
        for rank, j in enumerate(worst_first.tolist()):
            label = int(of_kind.labels[j])
            if rank < _MISTAKES_OF_A_KIND or counts[label] < _MISTAKES_OF_A_LABEL:
                cell = _WrongCell(
                    int(of_kind.rows[j]), label, float(of_kind.confidences[j]), is_missed, rank, counts[label]
                )
                chosen.setdefault((cell.row, label), cell)
            counts[label] += 1
    return list(chosen.values())


def _within_bound(cells: list[_WrongCell]) -> list[_WrongCell]:
    """Keep the worst mistakes of all, then each label's worst, then each label's second worst, and so on."""
    by_priority = sorted(cells, key=lambda cell: (not cell.is_worst, cell.rank_in_label, cell.rank))
    kept = set(by_priority[:_MOST_MISTAKES])
    return [cell for cell in cells if cell in kept]


def _explained(cell: _WrongCell, scored: Scored, chunk: Chunk, place: int, row_id: str) -> Mistake:
    """Explain a mistake whose row is at `place` in the chunk."""
    model = scored.model
    predicted = scored.sets[cell.row]
    sign = -1 if cell.is_missed else 1
    (reason,) = reasons(model, chunk.frame[np.array([place])], [cell.label], predicted, _CAUSES, sign)
    best_first = np.argsort(-scored.scores[cell.row], kind="stable").tolist()
    return Mistake(
        id=row_id,
        text=row_text(model, chunk.cells, place)[:_LONGEST_TEXT],
        label=model.labels[cell.label],
        confidence=cell.confidence,
        is_missed=cell.is_missed,
        is_worst=cell.is_worst,
        causes=[cause for cause in reason.words + reason.columns if abs(cause.effect) >= _LEAST_EFFECT],
        other_tags=[model.labels[j] for j in best_first if predicted[j] and j != cell.label],
    )


def _mistakes(cells: list[_WrongCell], scored: Scored, source: InputTable) -> list[Mistake]:
    """Read the table again, and explain each of the wrong cells."""
    mistakes = {}
    start = 0
    for ids, chunk in numbered_chunks(scored.model, source):
        for cell in cells:
            place = scored.rows[cell.row] - start
            if 0 <= place < len(ids):
                mistakes[cell] = _explained(cell, scored, chunk, place, ids[place])
        start += len(ids)
    return [mistakes[cell] for cell in cells]


def _sort_value(value: Any) -> float | str:
    """Return the number to sort a metric by. An undefined one gives an empty string, which always sorts last."""
    number = getattr(value, "value", value)
    return "" if np.isnan(number) else float(number)


def evaluation_page(result: Evaluation, scored: Scored, source: InputTable, model_name: str) -> str:
    environment = templates(__package__)
    environment.filters |= {"shown": shown, "sort_value": _sort_value}
    charts = _charts(result, scored.cells, scored.model.scorer.gives_probabilities)
    wrong_cells = _wrong_cells(scored)
    return environment.get_template("evaluation.html").render(
        result=result,
        charts=charts,
        mistakes=_mistakes(_within_bound(wrong_cells), scored, source),
        are_mistakes_cut=len(wrong_cells) > _MOST_MISTAKES,
        model=model_name or f"a tagger by {result.method}",
        table="a DataFrame" if hasattr(source.table, "itertuples") else Path(source.table).name,
        date=date.today(),
    )
