"""Comparing two models on a user's table: against true labels, against answers, or only with each other."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, MlcllWarning, file_error
from mlcll.evidence.answers import read_answers
from mlcll.features.cells import Cells
from mlcll.tables.sheet import Sheet
from mlcll.tagger.label_matching import LabelMatch, knows_labels_of, notes_on_labels
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable, id_column_in
from mlcll.tagger.scored_rows import ScoredRows, joined_answers, score_rows, true_labels_of
from mlcll.tagger.sets import SetChoice
from mlcll.validation.answer_metrics import accuracy, single_answers
from mlcll.validation.comparison import ChangedRow, Comparison, f1_differences

_FEWEST_ROWS = 20  # with fewer, even a useless model would pass


class _Pair:
    """Two models' sets for one table, in the same labels. The *later* one is the one that knows the other's labels."""

    def __init__(self, old: Model, new: Model, source: InputTable, key_column: str | None, keeps_texts: bool) -> None:
        is_rollback = knows_labels_of(old, new) > knows_labels_of(new, old) and bool(old.earlier_names)
        earlier, later = (new, old) if is_rollback else (old, new)
        self.match = match = LabelMatch.of(earlier, later)
        self.later = later
        self.rows = score_rows(later, source, key_column, keeps_texts)
        with warnings.catch_warnings(action="ignore", category=MlcllWarning):  # raised by the first reading
            earlier_rows = score_rows(earlier, source, key_column, keeps_texts=False)
        sides = [
            (match.from_earlier(self._sets(earlier, earlier_rows)), match.in_earlier),
            (match.from_later(self._sets(later, self.rows)), match.in_later),
        ]
        (self.old, self.in_old), (self.new, self.in_new) = sides[::-1] if is_rollback else sides
        if not (self.in_old & self.in_new).any():
            raise MlcllError("the two models have no label in common")
        self.is_seen = earlier_rows.seen.any(1) | self.rows.seen.any(1)

    @staticmethod
    def _sets(model: Model, rows: ScoredRows) -> np.ndarray:
        return SetChoice().apply(model, rows.scores, rows.is_known)


def _changed_rows(
    pair: _Pair, sheet: Sheet, id_column: str | None, is_changed: np.ndarray, sets: Sequence[np.ndarray | None]
) -> list[ChangedRow]:
    """Read the table again for the cells of the changed rows. `sets` holds the old, the new and any true ones."""
    model = pair.later
    cells = Cells.collect(sheet, (row for row, is_kept in zip(sheet.rows(), is_changed, strict=True) if is_kept))
    texts = [step.name for step in model.recipe.steps if step.kind in ("text", "image")]
    columns = {name: cells[name] for name in (*texts, *model.recipe.names)}
    rows = np.flatnonzero(is_changed)
    ids = map(str.strip, cells[id_column]) if id_column else map(str, rows + 1)
    return [
        ChangedRow(
            row_id,
            {name: column[place] for name, column in columns.items()},
            *(None if flags is None else pair.match.names(flags[row]) for flags in sets),  # type: ignore[arg-type]
        )
        for place, (row, row_id) in enumerate(zip(rows, ids, strict=True))
    ]


def compare_models(
    old: Model,
    new: Model,
    source: InputTable,
    true_labels: str | None,
    answers: Sequence[Any],
    separator: str | None,
    row_id: str | None,
) -> Comparison:
    """Compare the models on the rows that neither has learned from."""
    if true_labels and answers:
        raise MlcllError("give either --true-labels or --answers")
    id_column = row_id or new.id_column or old.id_column
    if answers and not id_column:
        raise MlcllError("--answers needs --id, the column that its ids refer to, as the models have none")
    pair = _Pair(old, new, source, id_column if answers else true_labels, keeps_texts=bool(answers))
    match = pair.match
    is_kept = np.asarray(~pair.is_seen)
    notes = []
    if n_seen := int(pair.is_seen.sum()):
        notes.append(f"{n_seen} more rows were left out, as a model learned from them or from near copies.")
    if (n_rows := int(is_kept.sum())) < (_FEWEST_ROWS if true_labels else 1):
        cause = f"has {n_rows} rows that neither model learned from, and a comparison needs {_FEWEST_ROWS}"
        raise file_error(pair.rows.path, cause)

    is_used = pair.in_old & pair.in_new
    truth = None
    if true_labels:
        truth = true_labels_of(pair.later, pair.rows, true_labels, separator, match.labels[match.n_later :])
        is_used |= pair.in_old & truth.any(0)  # a label that was lost counts against the new model
        truth &= is_used
    notes += notes_on_labels(match, pair.in_old, pair.in_new, is_used)
    sets = pair.old & is_used, pair.new & is_used, truth
    differs = (sets[0] != sets[1]) & is_kept[:, None]
    with warnings.catch_warnings(action="ignore", category=MlcllWarning):  # raised by the first reading
        sheet = source.open(pair.later)
    shown_id = row_id or id_column_in(new, sheet) or id_column_in(old, sheet)
    result = Comparison(
        n_rows, _changed_rows(pair, sheet, shown_id, np.any(differs, axis=1), sets), notes, bool(shown_id)
    )

    if truth is not None:
        if not truth[is_kept].any():
            raise file_error(pair.rows.path, "none of the rows that can be compared has a label of both models")
        *by_label, overall = f1_differences(*(flags[is_kept][:, is_used] for flags in (pair.old, pair.new, truth)))
        per_label = dict(zip(match.names(is_used), by_label, strict=True))
        return dataclasses.replace(result, overall=overall, per_label=per_label)
    if answers and result.changed:
        files = read_answers(answers, id_column or "", source.encoding)
        rows, labels, is_yes = single_answers(joined_answers(pair.later, pair.rows, files, source.encoding))
        if not (judges := differs[rows, labels]).any():
            raise file_error(files[0].path, "answers none of the questions on which the models disagree")
        share = accuracy((pair.new[rows, labels] == is_yes)[judges], rows[judges])
        return dataclasses.replace(result, new_is_right=share)
    return result
