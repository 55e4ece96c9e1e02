"""Why this tag? Each word and column is taken away in turn, and the row is scored again.

That serves any method and any encoder, and a stated effect is one that a user can reproduce.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError, file_error, listed
from mlcll.core.layout import aligned, excerpt
from mlcll.core.tables import dense, row_blocks, unit_rows
from mlcll.evidence.label_column import LabelIndex
from mlcll.features.cells import Cells
from mlcll.features.frame import Frame
from mlcll.features.words import without_word, words_in
from mlcll.tables.sheet import open_sheet
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import Chunk, InputTable, id_column_in
from mlcll.tagger.sets import SetChoice

_MOST_WORDS_OF_A_ROW = 500  # each costs a scoring of the whole text
_MOST_WORDS_OF_A_LABEL = 5000  # the commonest
_FIRST_ROWS = 20
_NEAREST = 3
_LEAST_EFFECT = 5e-4  # less would be shown as zero


class Cause(NamedTuple):
    """A word of a text column, or a whole column if `word` is empty, and how far the score falls without it."""

    column: str
    word: str
    effect: float

    def __str__(self) -> str:
        return f"{self.word or f'[{self.column}]'} {self.effect:+.3f}"


class Reason(NamedTuple):
    label: str
    figure: float
    is_predicted: bool
    words: list[Cause]
    columns: list[Cause]


class Neighbour(NamedTuple):
    id: str
    similarity: float
    text: str


@dataclass
class ExplainedRow:
    id: str
    text: str
    reasons: list[Reason]  # none if the model knows nothing in the row
    nearest: list[Neighbour] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield f"{self.id}: {excerpt(self.text)}"
        if not self.reasons:
            yield "  no tag: the row holds nothing that the model knows"
        for reason in self.reasons:
            verdict = "" if reason.is_predicted else " (not predicted)"
            causes = ", ".join(map(str, reason.words + reason.columns))
            yield f"  {reason.label} {reason.figure:.3f}{verdict}: {causes}"
        yield from (f"  near {row.id} ({row.similarity:.2f}): {excerpt(row.text)}" for row in self.nearest)


@dataclass(frozen=True)
class Explanation:
    """What `Tagger.explain` found. Print it to read it.

    Attributes:
        rows: For each row its `id`, `text`, `nearest` training rows and `reasons`. A reason has a `label`, its
            probability or score as `figure`, and `words` and `columns`: tuples of `column`, `word` and `effect`, the
            strongest first.
        labels: By label, its strongest words, as the same tuples.
    """

    rows: list[ExplainedRow] = field(default_factory=list)
    labels: dict[str, list[Cause]] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.rows:
            note = "Each number is how far the label's figure falls without that word or [column]."
            return "\n\n".join([*("\n".join(row.lines()) for row in self.rows), note])
        table = aligned([(label, ", ".join(map(str, words)) or "(no word)") for label, words in self.labels.items()])
        return f"{table}\n\nEach number is how far that word alone raises the label's figure."


def row_text(model: Model, cells: Cells, row: int) -> str:
    texts = [step.name for step in model.recipe.steps if step.kind == "text"]
    return " | ".join(cells[name][row] for name in texts or model.recipe.names)


def _confidences(model: Model, frame: Frame) -> np.ndarray:
    return model.scorer.confidences(model.scores(frame)).astype(float)


def _confidences_with_texts(model: Model, row: Frame, column: str, texts: Sequence[str]) -> np.ndarray:
    """Return (texts, K): the confidences of one row, with each of the texts in turn in a column."""
    copies = row[np.zeros(len(texts), dtype=int)]
    return _confidences(model, copies.with_texts(column, texts))


def _strongest(causes: Sequence[tuple[str, str]], effects: np.ndarray, top: int, sign: int = 1) -> list[Cause]:
    return [
        Cause(causes[j][0], causes[j][1], float(effects[j]))
        for j in np.argsort(-sign * effects, kind="stable")[:top]
        if sign * effects[j] > _LEAST_EFFECT
    ]


def _without_each_column(row: Frame, names: Sequence[str]) -> Frame:
    """Return a copy of the row for each of the columns, with that column left blank."""
    many = row[np.zeros(len(names), dtype=int)]
    for column in many.columns:
        for values in (column.values, column.own_words):
            if values is not None:
                values[names.index(column.name)] = column.blank(1).values[0]
    return many


def reasons(
    model: Model, row: Frame, labels: Sequence[int], predicted: np.ndarray, top: int, sign: int = 1
) -> list[Reason]:
    """Return what raises each label's score in a Frame of one row, or with `sign=-1`, what lowers it."""
    row = row.without_quotes(model.recipe.unquoted)
    confidences = _confidences(model, row)[0]
    names = model.recipe.names
    words: list[tuple[str, str]] = []
    without = [np.zeros((0, len(confidences)))]
    for column in row.columns:
        if column.kind != "text":
            continue
        text = column.values[0]
        if distinct_words := list(dict.fromkeys(words_in(text)))[:_MOST_WORDS_OF_A_ROW]:
            words += [(column.name, word) for word in distinct_words]
            texts = [without_word(text, word) for word in distinct_words]
            without.append(_confidences_with_texts(model, row, column.name, texts))
    by_word = confidences - np.vstack(without)
    by_column = confidences - _confidences(model, _without_each_column(row, names))
    columns = [(name, "") for name in names] if len(names) > 1 or not words else []
    return [
        Reason(
            model.labels[j],
            float(confidences[j]),
            bool(predicted[j]),
            _strongest(words, by_word[:, j], top, sign),
            _strongest(columns, by_column[: len(columns), j], top, sign),
        )
        for j in labels
    ]


def label_numbers(model: Model, names: Sequence[str]) -> list[int]:
    index = LabelIndex(model.labels)
    if unknown := [name for name in names if index.find(name) is None]:
        raise MlcllError(index.unknown(unknown[0]))
    return [index.find(name) or 0 for name in names]


def _blank_row(model: Model) -> Frame:
    import pandas

    sheet = open_sheet(pandas.DataFrame(columns=model.recipe.names), [])
    return model.recipe.frame(Cells.collect(sheet, [(1, [""] * len(sheet.names))]), ".")


def explain_labels(model: Model, labels: Sequence[int], top: int) -> Explanation:
    """Find the words that raise each label most, by scoring each word alone in a blank row."""
    steps = [step for step in model.recipe.steps if step.kind == "text"]
    if not steps:
        raise MlcllError("the model has no text column, so its labels have no words; give a table to explain its rows")
    blank = _blank_row(model)
    empty = _confidences(model, blank)
    causes = []
    raised = [np.zeros((0, len(model.labels)))]
    for step in steps:
        words = step.words[:_MOST_WORDS_OF_A_LABEL]  # type: ignore[union-attr]
        causes += [(step.name, word) for word in words]
        if words:
            raised.append(_confidences_with_texts(model, blank, step.name, words) - empty)
    effects = np.vstack(raised)
    return Explanation(
        labels={model.labels[j]: _strongest(causes, effects[:, j], top) for j in labels or range(len(model.labels))}
    )


def numbered_chunks(model: Model, source: InputTable) -> Iterator[tuple[list[str], Chunk]]:
    """Yield each chunk with its rows' ids. Where the table has no id column, rows count from 1."""
    sheet = source.open(model)
    start = 1
    id_column = id_column_in(model, sheet)
    for chunk in source.chunks(model, sheet):
        ids = chunk.cells[id_column] if id_column else map(str, range(start, start + len(chunk.scores)))
        yield [text.strip() for text in ids], chunk
        start += len(chunk.scores)


def _add_nearest(model: Model, rows: Sequence[ExplainedRow], frames: Sequence[Frame], training: InputTable) -> None:
    """Give each row its nearest rows in a training table, by the cosine between their features."""
    queries = np.vstack([dense(unit_rows(model.recipe.transform(frame).copy())) for frame in frames])
    for ids, chunk in numbered_chunks(model, training):
        features = unit_rows(model.recipe.transform(chunk.frame).copy())
        for block in row_blocks(len(rows), len(ids)):
            for row, cosines in zip(rows[block], (features @ queries[block].T).T, strict=True):
                best = (j for j in np.argsort(-cosines, kind="stable")[:_NEAREST] if cosines[j] > 0)
                neighbours = [Neighbour(ids[j], float(cosines[j]), row_text(model, chunk.cells, j)) for j in best]
                row.nearest = sorted(row.nearest + neighbours, key=lambda near: -near.similarity)[:_NEAREST]


def explain_rows(
    model: Model, source: InputTable, wanted: Sequence[str], labels: Sequence[int], top: int, training: Sequence[object]
) -> Explanation:
    """Explain the rows with the `wanted` ids, or the first rows if none is given."""
    rows: list[ExplainedRow] = []
    frames = []
    remaining = set(wanted)
    for ids, (cells, frame, scores, is_known) in numbered_chunks(model, source):
        sets = SetChoice().apply(model, scores, is_known)
        for row, row_id in enumerate(ids):
            is_wanted = row_id in remaining if wanted else len(rows) < _FIRST_ROWS
            if not is_wanted:
                continue
            remaining.discard(row_id)
            best_first = np.argsort(-scores[row], kind="stable").tolist()
            shown = labels or [j for j in best_first if sets[row, j]] or best_first[:1]
            frames.append(frame[np.array([row])])
            why = reasons(model, frames[-1], shown, sets[row], top) if is_known[row] else []
            rows.append(ExplainedRow(row_id, row_text(model, cells, row), why))
        is_complete = not remaining if wanted else len(rows) == _FIRST_ROWS
        if is_complete:
            break
    if remaining:
        raise file_error(cells.sheet.path, f"has no row {listed(map(repr, sorted(remaining)))}")
    for table in training:
        _add_nearest(model, rows, frames, dataclasses.replace(source, table=table))
    return Explanation(rows)
