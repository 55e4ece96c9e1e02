"""Scoring a table a chunk at a time, and writing the predicted tags."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from mlcll.core.errors import file_error, listed, require_integer, require_number, warn
from mlcll.tabular.cells import column_key
from mlcll.tabular.frame import Cells, Frame
from mlcll.tabular.sheet import Sheet, open_sheet
from mlcll.tagger.model_file import Model

_CHUNK_CELLS, _CHUNK_ROWS = 500_000, 5000


@dataclass(frozen=True)
class SetChoice:
    """The best `top_k` labels, or those above `threshold`; with neither, the model's own rule."""

    top_k: int | None = None
    threshold: float | None = None

    def check(self, model: Model) -> None:
        if self.top_k is not None:
            require_integer("--top-k", self.top_k, 1)
        if self.threshold is not None:
            require_number("--threshold", self.threshold, *((0, 1) if model.scorer.gives_probabilities else ()))

    def sets(self, model: Model, scores: np.ndarray) -> np.ndarray:
        if self.top_k is not None:
            return np.argsort(-scores, kind="stable").argsort() < self.top_k
        return model.scorer.sets(scores) if self.threshold is None else model.scorer.figures(scores) > self.threshold


def open_for(model: Model, table: Any, also: Sequence[str] = ()) -> Sheet:
    return open_sheet(table, [*(step.name for step in model.recipe.steps), *also])


def scored_chunks(model: Model, sheet: Sheet, decimal: str | None) -> Iterator[tuple[Cells, np.ndarray]]:
    steps, rows = model.recipe.steps, sheet.rows()
    sign = sheet.decimal_sign([sheet.column(step.name) for step in steps if step.kind == "number"], decimal)
    size = int(np.clip(_CHUNK_CELLS // (len(sheet.names) + len(model.labels)), 1, _CHUNK_ROWS))
    missing: Counter[str] = Counter()
    while (cells := Cells.collect(sheet, islice(rows, size))).lines:
        frame = Frame(tuple(cells.column(step.name, step.kind, sign, step.encoder) for step in steps))
        missing.update({column.name: column.count_missing() for column in frame.columns})
        yield cells, model.scorer.scores(model.recipe.transform(frame))
    if not missing:
        raise file_error(sheet.path, "has a header but no rows")
    if +missing:
        warn(
            f"{sheet.path}: missing values were imputed: {listed(f'{n} in {name!r}' for name, n in (+missing).items())}"
        )


def _header(id_column: str | None, labels: Sequence[str]) -> list[str]:
    """A label may itself be called `labels`, or like the id column."""
    header = [*filter(None, [id_column])]
    taken = set(map(column_key, header))
    for name in ("labels", *labels):
        while column_key(name) in taken:
            name += " (label)"
        header.append(name)
        taken.add(column_key(name))
    return header


def prediction_rows(model: Model, table: Any, choice: SetChoice, decimal: str | None) -> Iterator[list[Any]]:
    """The header, then each row's id, labels and figures."""
    choice.check(model)
    sheet, id_column = open_for(model, table), model.id_column
    if id_column and column_key(id_column) not in map(column_key, sheet.names):
        warn(f"{sheet.path} has no column {id_column!r}, so the output has no id; its rows are in input order")
        id_column = None
    separator = model.label_separator or ";"
    yield _header(id_column, model.labels)
    for cells, scores in scored_chunks(model, sheet, decimal):
        chosen, figures = choice.sets(model, scores), model.scorer.figures(scores).astype(float).round(6)
        for row, own in enumerate(figures.tolist()):
            best_first = sorted(np.flatnonzero(chosen[row]), key=lambda j: -scores[row, j])
            ids = [cells[id_column][row].strip()] if id_column else []
            yield [*ids, separator.join(model.labels[j] for j in best_first), *own]
