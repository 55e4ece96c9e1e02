"""Joining answers to a table's rows and labels."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence
from mlcll.tabular.answers import AnswerFile
from mlcll.tabular.cells import id_key
from mlcll.tabular.label_column import LabelIndex

_UNKNOWN, _AMBIGUOUS = -1, -2


class RowFinder:
    """From an id to the first row that has it. `items` is equal for rows that are the same item."""

    def __init__(self, ids: Sequence[str], items: np.ndarray) -> None:
        self._ids, self._items = ids, items
        self._exact = self._index([text.strip() for text in ids])

    def _index(self, keys: Sequence[str]) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row, key in enumerate(keys):
            first = rows.setdefault(key, row)
            if first not in (row, _AMBIGUOUS) and self._items[first] != self._items[row]:
                rows[key] = _AMBIGUOUS
        return rows

    @cached_property
    def _loose(self) -> dict[str, int]:
        return self._index(list(map(id_key, self._ids)))

    def find(self, text: str) -> int:
        row = self._exact.get(text.strip())
        return self._loose.get(id_key(text), _UNKNOWN) if row is None else row


def answered_labels(files: Sequence[AnswerFile]) -> list[str]:
    """Every label that the files name, as often as they do."""
    named = [answer.label for file in files for answer in file.answers]
    return named + [label for file in files for whole in file.sets for label in whole.labels]


def join_answers(
    evidence: Evidence, files: Sequence[AnswerFile], rows: RowFinder, labels: Sequence[str], table: object
) -> Evidence:
    """`evidence` with the files' answers and whole sets. A row's second whole set counts as K answers."""
    columns = LabelIndex(labels)
    replies: dict[bool, tuple[list[int], list[int]]] = {True: ([], []), False: ([], [])}
    audit: tuple[list[int], list[int]] = ([], [])
    audited = evidence.audited.copy()

    def row_of(file: AnswerFile, place: str | int, text: str) -> int:
        if (row := rows.find(text)) < 0:
            cause = "is not in" if row == _UNKNOWN else "names several different rows of"
            raise file.error(place, f"the id {text.strip()!r} {cause} {table}")
        return row

    def column_of(file: AnswerFile, place: str | int, label: str) -> int:
        if (column := columns.find(label)) is None:
            raise file.error(place, columns.unknown(label))
        return column

    def note(cells: tuple[list[int], list[int]], row: int, column: int) -> None:
        cells[0].append(row)
        cells[1].append(column)

    for file in files:
        for place, text, label, is_yes, *_ in file.answers:
            note(replies[bool(is_yes)], row_of(file, place, text), column_of(file, place, label))
        for place, text, names in file.sets:
            row, present = row_of(file, place, text), {column_of(file, place, name) for name in names}
            for j in np.flatnonzero(evidence.offered(np.array([row]))[0]).tolist() if audited[row] else present:
                note(replies[j in present] if audited[row] else audit, row, j)
            audited[row] = True

    def counts(cells: tuple[list[int], list[int]]) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(cells[0]), np.int32), cells), shape=evidence.shape)

    added = Evidence.of(yes=counts(replies[True]), no=counts(replies[False]), audit=counts(audit))
    more = {name: getattr(evidence, name) + getattr(added, name) for name in ("yes", "no", "audit")}
    return dataclasses.replace(evidence, audited=audited, **more)
