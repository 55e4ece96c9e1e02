"""A user's whole table with a model's scores, and reading what is true of its rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError, file_error, warn
from mlcll.core.evidence import Evidence
from mlcll.core.repeats import first_copies
from mlcll.evidence.answer_file import AnswerFile
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.implied import require_consistent
from mlcll.evidence.joining import Joiner, check_audits
from mlcll.evidence.judgements import Judgements
from mlcll.evidence.lineage import Lineage
from mlcll.metrics.formulas import rankable_rows
from mlcll.tables.text import encoding_note
from mlcll.tagger.earlier_names import true_sets, with_todays_names
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable, id_column_in


class ScoredRows(NamedTuple):
    """A whole table's n rows, scored, with the cells that are needed to find the truth about them."""

    path: Any
    lines: list[int]
    keys: list[str]  # the cells of the column of true labels, or of the one that answers refer to
    ids: list[str]  # empty strings if the table lacks the model's id column
    texts: list[Any]  # the cells of each text column, if they were kept
    scores: np.ndarray  # (n, K)
    is_known: np.ndarray  # (n,)
    seen: np.ndarray  # (n, K): the cells that the model learned from

    def error(self, row: int, cause: str) -> MlcllError:
        return file_error(self.path, cause, self.lines[row])


def score_rows(model: Model, source: InputTable, key_column: str | None, keeps_texts: bool) -> ScoredRows:
    sheet = source.open(model, [key_column] if key_column else [])
    id_column = id_column_in(model, sheet)
    lines = []
    keys = []
    ids = []
    texts_by_chunk = []
    scores = []
    is_known = []
    seen = []
    for chunk in source.chunks(model, sheet):
        lines += chunk.cells.lines
        keys += chunk.cells[key_column] if key_column else []
        ids += chunk.cells[id_column] if id_column else [""] * len(chunk.scores)
        texts_by_chunk.append(chunk.frame.texts if keeps_texts else [])
        scores.append(chunk.scores)
        is_known.append(chunk.is_known)
        seen.append(model.seen.among(chunk.frame) if model.seen else np.zeros(chunk.scores.shape, dtype=bool))
    texts = [np.concatenate(parts_of_column) for parts_of_column in zip(*texts_by_chunk, strict=True)]
    return ScoredRows(
        sheet.path, lines, keys, ids, texts, np.concatenate(scores), np.concatenate(is_known), np.concatenate(seen)
    )


def true_labels_of(
    model: Model, rows: ScoredRows, column: str, separator: str | None, more_labels: Sequence[str] = ()
) -> np.ndarray:
    """Return flags for the true labels that the column lists: the model's K, and then `more_labels`."""
    n_labels = len(model.labels)
    truth = true_sets(
        rows.keys, dataclasses.replace(model, labels=(*model.labels, *more_labels)), separator, rows.error
    )
    if model.structure:
        sets = truth[:, :n_labels]
        require_consistent(model.structure, sets, np.zeros_like(sets), model.labels, rows.error)
        truth[:, :n_labels] = model.structure.with_ancestors(sets)
    check_audits(rows.ids, truth, np.ones(len(rows.ids), dtype=bool), rows.error)
    can_be_scored = rankable_rows(truth).any() if len(model.labels) > 1 else truth.any()
    if not can_be_scored:
        raise file_error(rows.path, f"no row has some labels but not all in the column {column!r}")
    return truth


def joined_answers(model: Model, rows: ScoredRows, files: Sequence[AnswerFile], encoding: str | None) -> Evidence:
    """Return the files' answers as evidence about the rows. `encoding` is the one that the user gave, if any."""
    finder = RowFinder(rows.keys, first_copies(rows.scores.round(3)), rows.texts)
    files = [with_todays_names(finder.with_table_ids(file), model) for file in files]
    joiner = Joiner(finder, Lineage(model.labels), rows.path, structure=model.structure)
    evidence = joiner.join(Judgements.none(len(rows.scores), model.labels), files).evidence
    joiner.warn_of_contradictions()
    for file in files:
        if file.encoding and not encoding:
            warn(encoding_note(file.path, file.encoding))
    if not evidence.informed.any():
        raise file_error(files[0].path, "holds no yes or no")
    return evidence
