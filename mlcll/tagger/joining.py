"""Joining answers to a table's rows and labels."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.evidence import Evidence
from mlcll.core.repeats import first_copies
from mlcll.tabular.answer_file import AnswerFile
from mlcll.tabular.label_column import LabelIndex
from mlcll.tagger.finding_rows import UNKNOWN, RowFinder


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
            cause = "is not in" if row == UNKNOWN else "names several different rows of"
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
        for place, text, names, _ in file.sets:
            row, present = row_of(file, place, text), {column_of(file, place, name) for name in names}
            for j in np.flatnonzero(evidence.offered(np.array([row]))[0]).tolist() if audited[row] else present:
                note(replies[j in present] if audited[row] else audit, row, j)
            audited[row] = True

    def counts(cells: tuple[list[int], list[int]]) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(cells[0]), np.int32), cells), shape=evidence.shape)

    added = Evidence.of(yes=counts(replies[True]), no=counts(replies[False]), audit=counts(audit))
    more = {name: getattr(evidence, name) + getattr(added, name) for name in ("yes", "no", "audit")}
    return dataclasses.replace(evidence, audited=audited, **more)


def check_audits(ids: Sequence[str], audit: Any, audited: np.ndarray, error: Callable[[int, str], MlcllError]) -> None:
    """Notice ids that are audited twice with different sets. `audit` is (n, K)."""
    rows = np.flatnonzero(audited)
    if len({ids[row] for row in rows.tolist()}) == len(rows):
        return
    sets: dict[str, dict[int, int]] = defaultdict(dict)
    for row, kind in zip(rows.tolist(), first_copies(audit)[rows].tolist(), strict=True):
        sets[ids[row].strip()].setdefault(kind, row)
    torn = {name: list(own.values()) for name, own in sets.items() if name and len(own) > 1}
    sizes = audit.sum(1)
    if emptied := {name: row for name, own in torn.items() for row in own if not sizes[row]}:
        raise error(
            next(iter(emptied.values())),
            f"{len(emptied)} ids have both an empty and a filled set of true labels: {listed(emptied, 5)}. An empty "
            "list says that a row has no label; where it means that nobody labelled the row, as in doccano's files, "
            "delete those lines or leave their cells empty",
        )
    if torn:
        warn(f"{len(torn)} ids have sets of true labels that differ, and each set counts: {listed(torn, 5)}")
