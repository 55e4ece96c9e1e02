"""Scoring a tagger against true labels, beside the floor."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlcll.data.label_column import LabelColumn
from mlcll.errors import file_error
from mlcll.metrics import formulas
from mlcll.tagger.model_file import Tagger
from mlcll.tagger.predicting import SetChoice, open_for, scored_chunks


@dataclass(frozen=True)
class Figures:
    overall: dict[str, float]
    per_label: dict[str, np.ndarray]


@dataclass(frozen=True)
class Audit:
    n_rows: int
    n_rankable: int
    occurrences: np.ndarray
    model: Figures
    floor: Figures


def _figures(scores: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> Figures:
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


def audit(
    tagger: Tagger, path: Path, column: str, choice: SetChoice, separator: str | None, decimal: str | None
) -> Audit:
    choice.check(tagger)
    lines, cells, parts = [], [], []
    for chunk, chunk_scores in scored_chunks(tagger, open_for(tagger, path, [column]), decimal):
        lines += chunk.lines
        cells += chunk[column]
        parts.append(chunk_scores)
    truth = LabelColumn(path, lines, cells, separator or tagger.label_separator, tagger.labels).matrix(tagger.labels)
    n_rankable = int(formulas.rankable_rows(truth).sum())
    if not n_rankable:
        raise file_error(path, f"no row has some labels but not all in the column {column!r}")
    scores = np.vstack(parts)
    floor_scores = tagger.floor.scores(scores)
    floor_sets = choice.sets(tagger, floor_scores) if choice.top_k else tagger.floor.sets(floor_scores)
    model, floor = (_figures(scores, choice.sets(tagger, scores), truth), _figures(floor_scores, floor_sets, truth))
    return Audit(len(truth), n_rankable, truth.sum(0), model, floor)
