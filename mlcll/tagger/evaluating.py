"""Scoring a model against true labels, beside the floor."""

from typing import Any

import numpy as np

from mlcll.core.errors import file_error, warn
from mlcll.metrics import formulas
from mlcll.tabular.label_column import LabelColumn
from mlcll.tagger.model_file import Model
from mlcll.tagger.predicting import SetChoice, open_for, scored_chunks
from mlcll.validation.audit import Audit, figures


def audit(
    model: Model, table: Any, column: str, choice: SetChoice, separator: str | None, decimal: str | None
) -> Audit:
    choice.check(model)
    sheet, lines, cells, parts = open_for(model, table, [column]), [], [], []
    for chunk, chunk_scores in scored_chunks(model, sheet, decimal):
        lines += chunk.lines
        cells += chunk[column]
        parts.append(chunk_scores)
    truth = LabelColumn(sheet.path, lines, cells, separator or model.label_separator, model.labels).matrix(model.labels)
    n_rankable = int(formulas.rankable_rows(truth).sum())
    if not n_rankable:
        raise file_error(sheet.path, f"no row has some labels but not all in the column {column!r}")
    scores = np.vstack(parts)
    floor_scores = model.floor.scores(scores)
    floor_sets = choice.sets(model, floor_scores) if choice.top_k else model.floor.sets(floor_scores)
    own, floor = figures(scores, choice.sets(model, scores), truth), figures(floor_scores, floor_sets, truth)
    if own.overall["average_precision"] <= floor.overall["average_precision"]:
        warn("on these rows the model ranks no better than the floor; the marks may be too few, or near misses")
    return Audit(model.method, model.labels, len(truth), n_rankable, truth.sum(0), own, floor)
