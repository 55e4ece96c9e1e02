"""Scoring a table a chunk at a time, and writing the predicted tags."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from mlcll.data.cells import column_key
from mlcll.data.frame import Cells, Frame
from mlcll.data.readers.sheet import Sheet, open_sheet
from mlcll.errors import file_error, listed, require_integer, require_number, warn
from mlcll.files import write_csv
from mlcll.tagger.model_file import Tagger

_CHUNK_CELLS, _CHUNK_ROWS = 500_000, 5000


@dataclass(frozen=True)
class SetChoice:
    """The best `top_k` labels, or those above `threshold`; with neither, the model's own rule."""

    top_k: int | None = None
    threshold: float | None = None

    def check(self, tagger: Tagger) -> None:
        if self.top_k is not None:
            require_integer("--top-k", self.top_k, 1)
        if self.threshold is not None:
            require_number("--threshold", self.threshold, *((0, 1) if tagger.scorer.gives_probabilities else ()))

    def sets(self, tagger: Tagger, scores: np.ndarray) -> np.ndarray:
        if self.top_k is not None:
            return np.argsort(-scores, kind="stable").argsort() < self.top_k
        return tagger.scorer.sets(scores) if self.threshold is None else tagger.scorer.figures(scores) > self.threshold


def open_for(tagger: Tagger, path: Path, also: Sequence[str] = ()) -> Sheet:
    return open_sheet(path, [*(step.name for step in tagger.recipe.steps), *also])


def scored_chunks(tagger: Tagger, sheet: Sheet, decimal: str | None) -> Iterator[tuple[Cells, np.ndarray]]:
    steps, rows = tagger.recipe.steps, sheet.rows()
    mark = sheet.decimal_mark([sheet.column(step.name) for step in steps if step.kind == "number"], decimal)
    size = int(np.clip(_CHUNK_CELLS // (len(sheet.names) + len(tagger.labels)), 1, _CHUNK_ROWS))
    missing: Counter[str] = Counter()
    while (cells := Cells.collect(sheet, islice(rows, size))).lines:
        frame = Frame(tuple(cells.column(step.name, step.kind, mark, step.encoder) for step in steps))
        missing.update({column.name: column.count_missing() for column in frame.columns})
        yield cells, tagger.scorer.scores(tagger.recipe.transform(frame))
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


def write_predictions(tagger: Tagger, path: Path, out: Path, choice: SetChoice, decimal: str | None) -> int:
    """Returns the number of rows. `out` appears only if every row could be read."""
    choice.check(tagger)
    sheet, id_column, n_rows = open_for(tagger, path), tagger.id_column, 0
    if id_column and column_key(id_column) not in map(column_key, sheet.names):
        warn(f"{path} has no column {id_column!r}, so the output has no id; its rows are in input order")
        id_column = None
    separator = tagger.label_separator or ";"

    def rows() -> Iterator[list[object]]:
        nonlocal n_rows
        yield [*_header(id_column, tagger.labels)]
        for cells, scores in scored_chunks(tagger, sheet, decimal):
            chosen, figures = (choice.sets(tagger, scores), tagger.scorer.figures(scores).astype(float).round(6))
            for row, own in enumerate(figures.tolist()):
                best_first = sorted(np.flatnonzero(chosen[row]), key=lambda j: -scores[row, j])
                ids = [cells[id_column][row].strip()] if id_column else []
                yield [*ids, separator.join(tagger.labels[j] for j in best_first), *own]
            n_rows += len(scores)

    write_csv(out, rows())
    return n_rows
