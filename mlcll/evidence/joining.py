"""Joining answers to a table's rows and labels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.repeats import first_copies
from mlcll.evidence.answer_file import WORDS, Answer, AnswerFile
from mlcll.evidence.finding_rows import UNKNOWN, RowFinder
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind, Reply
from mlcll.evidence.label_column import LabelIndex


def answered_labels(files: Sequence[AnswerFile]) -> list[str]:
    """Every label that the files name, as often as they do."""
    named = [answer.label for file in files for answer in file.answers]
    return named + [label for file in files for whole in file.sets for label in whole.labels]


def join_answers(record: Judgements, files: Sequence[AnswerFile], rows: RowFinder, table: object) -> Judgements:
    """`record` with the files' replies and whole sets. A row's second whole set counts as an answer for each label."""
    columns, audited = LabelIndex(record.labels), record.evidence.audited.copy()

    def row_of(file: AnswerFile, place: str | int, text: str) -> int:
        if (row := rows.find(text)) < 0:
            cause = "is not in" if row == UNKNOWN else "names several different rows of"
            raise file.error(place, f"the id {text.strip()!r} {cause} {table}")
        return row

    def column_of(file: AnswerFile, place: str | int, label: str) -> int:
        if (column := columns.find(label)) is None:
            raise file.error(place, columns.unknown(label))
        return column

    def reply(file: AnswerFile, own: Answer) -> Reply:
        cell = row_of(file, own.place, own.id), column_of(file, own.place, own.label)
        return Reply(*cell, WORDS[own.is_yes], own.one_in, own.request, own.source)

    for file in files:
        replies = [(own.place, reply(file, own)) for own in file.answers]
        answered = {own[:2] for _, own in replies}
        # A question that was skipped or left empty says nothing, so it need not be found.
        for skip in (own for own in file.skips if rows.find(own.id) >= 0 and columns.find(own.label) is not None):
            if (own := reply(file, skip))[:2] not in answered or skip.request:
                replies.append((skip.place, own))
        if all(isinstance(place, int) for place, _ in replies):
            replies.sort()
        record = record.with_replies((own for _, own in replies), is_logged=file is files[0])
        audits, repeats = list[tuple[int, int, str]](), list[Reply]()
        for place, text, names, _, source in file.sets:
            row, present = row_of(file, place, text), {column_of(file, place, name) for name in names}
            if audited[row]:
                offered = np.flatnonzero(record.offers[record.offer_of_row[row]]).tolist()
                repeats += [Reply(row, j, WORDS[j in present], source=source) for j in offered]
            else:
                audits += [(row, j, source) for j in (WHOLE_ROW, *present)]
            audited[row] = True
        record = (record.added(Kind.AUDIT, *zip(*audits, strict=True)) if audits else record).with_replies(repeats)
    return record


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
