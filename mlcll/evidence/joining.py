"""Joining answers to a table's rows and labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.repeats import first_copies
from mlcll.evidence.answer_file import WORDS, Answer, AnswerFile, Version, WholeSet
from mlcll.evidence.finding_rows import AMBIGUOUS, RowFinder
from mlcll.evidence.fingerprints import shared_hashes, still_fits
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind, Reply
from mlcll.evidence.label_column import LabelIndex
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.standing import Located, standing_replies

RETIRED = "retired labels"


def answered_labels(files: Sequence[AnswerFile]) -> list[str]:
    """Every label that the files name, as often as they do."""
    named = [answer.label for file in files for answer in file.answers]
    return named + [label for file in files for whole in file.sets for label in whole.labels]


def whole_set(record: Judgements, row: int, present: Set[int], unsure: Set[int], source: str) -> list[Reply]:
    """As an answer for each label on offer. The `unsure` ones are parts of a label that the row has."""
    offered = np.flatnonzero(record.offers[record.offer_of_row[row]]).tolist()
    return [Reply(row, j, WORDS[j in present or j in unsure], source=source, is_wider=j in unsure) for j in offered]


class Joiner:
    """Finds the rows and labels that answers are about.

    Args:
        rows: The table's.
        lineage: Its labels.
        table: What messages call it.
        cells: Gives a row's cells, to notice if it has changed.
        skips_unknown: Whether to leave out what cannot be joined. None for a command that has no such flag.

    Attributes:
        left_out: How many judgements were left out, by cause.
        answers: Those that `join` found, even if later ones have replaced them.
    """

    def __init__(
        self,
        rows: RowFinder,
        lineage: Lineage,
        table: object,
        cells: Callable[[int], Iterable[str]] | None = None,
        skips_unknown: bool | None = None,
    ) -> None:
        self._rows = rows
        self._lineage = lineage
        self._table = table
        self._skips_unknown = skips_unknown
        self._shared: set[str] = set()
        self._fits = cache(lambda row, earlier: not cells or still_fits(earlier, cells(row), self._shared))
        self.left_out = Counter[str]()
        self.answers = list[Located]()

    def _refuse(self, file: AnswerFile, place: str | int, cause: str, kind: str) -> None:
        if not self._skips_unknown:
            advice = f". To leave out what is about {kind}, give --skip-unknown" * (self._skips_unknown is not None)
            raise file.error(place, cause + advice)
        self.left_out[kind] += 1

    def row_of(self, file: AnswerFile, own: Answer | WholeSet) -> int:
        """-1 if it is left out."""
        row = self._rows.find(own.id)
        name = f"the id {own.id.strip()!r}"
        if row == AMBIGUOUS:
            raise file.error(own.place, f"{name} names several different rows of {self._table}")
        if row < 0:
            self._refuse(file, own.place, f"{name} is not in {self._table}", "rows that are gone")
        elif isinstance(own, Answer) and own.fingerprint and not self._fits(row, own.fingerprint):
            cause = (
                f"the row with {name} in {self._table} has changed since then; if the ids are row numbers, restore them"
            )
            self._refuse(file, own.place, cause, "rows that have changed")
            return -1
        return row

    def _version(self, file: AnswerFile, place: str | int, label: str, revision: int | None = None) -> Version | None:
        if (version := self._lineage.find(label, revision)) is None:
            cause = LabelIndex(self._lineage.labels).unknown(label)
            advice = ". If it has a new name, list the old one in the label file's column `formerly`"
            self._refuse(file, place, cause + advice * (self._skips_unknown is not None), "labels that are gone")
        elif not self._lineage.heirs(version):
            self.left_out[RETIRED] += 1
        return version

    def labels_of(self, file: AnswerFile, whole: WholeSet) -> list[tuple[int, bool]]:
        """The labels that came of a set's names, each with whether it is only a part of the one that was named."""
        versions = filter(None, (self._version(file, whole.place, name) for name in whole.labels))
        answers, unsure = self._lineage.carry([(version, True) for version in versions])
        return sorted((dict.fromkeys(unsure, True) | {label: False for _, label, _ in answers}).items())

    def _located(self, file: AnswerFile, number: int) -> list[Located]:
        self._shared |= shared_hashes({own.id: own.fingerprint for own in file.answers if own.fingerprint})
        found = [
            (own, row, version)
            for own in file.answers
            if (row := self.row_of(file, own)) >= 0
            and (version := self._version(file, own.place, own.label, own.revision))
        ]
        # A question that was skipped or left empty says nothing, so it need not be found.
        for skip in file.skips:
            row = self._rows.find(skip.id)
            version = self._lineage.find(skip.label, skip.revision)
            if row >= 0 and version:
                found.append((skip, row, version))
        if all(isinstance(own[0].place, int) for own in found):
            found.sort(key=lambda own: (own[0].time, own[0].place))
        return [Located(*own, number) for own in found]

    def _with_sets(self, record: Judgements, files: Sequence[AnswerFile]) -> Judgements:
        """A row's only whole set is an audit. Where people gave several, each counts as an answer for each label."""
        found = [(row, file, own) for file in files for own in file.sets if (row := self.row_of(file, own)) >= 0]
        people = Counter(row for row, _ in {(row, own.source) for row, _, own in found})
        audited = record.evidence.audited.copy()
        audits = list[tuple[int, int, str]]()
        replies = list[Reply]()
        for row, file, own in found:
            labels = self.labels_of(file, own)
            present, unsure = ({label for label, is_wider in labels if is_wider == flag} for flag in (False, True))
            if audited[row] or unsure or people[row] > 1:
                replies += whole_set(record, row, present, unsure, own.source)
            else:
                audits += [(row, j, own.source) for j in (WHOLE_ROW, *present)]
            audited[row] = True
        return (record.added(Kind.AUDIT, *zip(*audits, strict=True)) if audits else record).with_replies(replies)

    def join(self, record: Judgements, files: Sequence[AnswerFile]) -> Judgements:
        """`record` with the files' replies and whole sets. The first file is the log."""
        by_file = [self._located(file, number) for number, file in enumerate(files, 1)]
        self.answers = list(chain(*by_file))
        replies = standing_replies(self.answers, self._lineage)
        n_logged = len(by_file[0]) if files else 0
        record = record.with_replies((own for place, own in replies if place < n_logged), is_logged=True)
        record = record.with_replies(own for place, own in replies if place >= n_logged)
        return self._with_sets(record, files) if any(file.sets for file in files) else record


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
