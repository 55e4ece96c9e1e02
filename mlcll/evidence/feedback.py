"""An application's feedback: for each row, the labels that a tagger showed, and those that a person left."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import file_error, warn
from mlcll.evidence.answer_file import AnswerFile, WholeSet
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.joining import Joiner
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind
from mlcll.evidence.label_column import LabelColumn, LabelRules
from mlcll.tables.cells import unguarded
from mlcll.tables.sheet import open_sheet

_COLUMNS = {"shown": Kind.SHOWN, "final": Kind.FINAL}
_FEWEST_TO_DOUBT = 20  # with fewer empty cells in `final` than this, they are taken at their word


class FeedbackFile(NamedTuple):
    source: str
    file: AnswerFile  # its `sets` hold each line's shown labels, and then its final ones

    @property
    def used(self) -> Counter[str]:
        return Counter(label for whole in self.file.sets for label in whole.labels)


def _require_filled_finals(
    file: AnswerFile, shown: Sequence[WholeSet], final: Sequence[WholeSet], is_filled: Any
) -> None:
    """Refuse a file whose application seems to leave `final` empty until someone edits the row.

    Such a cell would be read as removing every label.
    """
    lines = [
        (before, after, filled) for before, after, filled in zip(shown, final, is_filled, strict=True) if before.labels
    ]
    empty = [before.place for before, _, filled in lines if not filled]
    is_never_kept = all(set(before.labels) != set(after.labels) for before, after, _ in lines)
    if is_never_kept and len(empty) >= _FEWEST_TO_DOUBT and 2 * len(empty) >= len(lines):
        raise file.error(
            empty[0],
            f"`final` is empty in {len(empty)} lines and never equals `shown`, so an empty cell could mean that "
            "nothing was changed. If so, copy `shown` there; if every label was removed, write `none`",
        )


def read_feedback(source: Any, number: int, id_column: str, rules: LabelRules, encoding: str | None) -> FeedbackFile:
    """Read one file of feedback. `source` is a path or a DataFrame, and `number` its position among them."""
    sheet = open_sheet(source, list(_COLUMNS), encoding)
    id_position = sheet.readable_column("id" if sheet.has("id") and not sheet.has(id_column) else id_column)
    rows = list(sheet.rows())
    file = AnswerFile(sheet.path, sheet.encoding)
    for line, cells in rows:
        if not cells[id_position].strip():
            raise file_error(sheet.path, "the line has no id", line)
    if not rows:
        warn(f"{sheet.path} holds no feedback")
    sets = {}
    columns = {}
    for name in _COLUMNS:
        cells = [unguarded(cells[sheet.column(name)]) for _, cells in rows]
        columns[name] = LabelColumn(cells, rules, lambda row, cause: file.error(rows[row][0], cause))
        named = zip(rows, columns[name].lists(), strict=True)
        sets[name] = [WholeSet(line, unguarded(cells[id_position]), labels, name) for (line, cells), labels in named]
    _require_filled_finals(file, sets["shown"], sets["final"], columns["final"].filled)
    file.sets = [whole for pair in zip(*sets.values(), strict=True) for whole in pair]
    return FeedbackFile(str(source) if isinstance(source, str | Path) else f"feedback {number + 1}", file)


def with_feedback(record: Judgements, files: Sequence[FeedbackFile], rows: RowFinder, joiner: Joiner) -> Judgements:
    """Return the record with the feedback added.

    A row that is logged several times counts once: as at its last change, or else as it was last shown.
    """
    latest: dict[int, tuple[str, list[tuple[int, bool]], list[tuple[int, bool]]]] = {}
    for source, file in files:
        sets = rows.with_table_ids(file).sets
        for before, after in zip(sets[::2], sets[1::2], strict=True):
            if (row := joiner.row_of(file, before)) < 0:
                continue
            shown, final = (joiner.labels_of(file, whole) for whole in (before, after))
            if shown != final or row not in latest or latest[row][1] == latest[row][2]:
                latest[row] = source, shown, final
    entries: dict[Kind, list[tuple[int, int, str, bool]]] = {kind: [] for kind in _COLUMNS.values()}
    for row, (source, shown, final) in latest.items():
        entries[Kind.SHOWN] += [(row, label, source, is_wider) for label, is_wider in shown]
        entries[Kind.FINAL] += [(row, label, source, is_wider) for label, is_wider in [(WHOLE_ROW, False), *final]]
    for kind, entries_of_kind in entries.items():
        if entries_of_kind:
            table_rows, labels, sources, are_wider = zip(*entries_of_kind, strict=True)
            record = record.added(kind, np.array(table_rows), labels, sources, is_wider=are_wider)
    return record
