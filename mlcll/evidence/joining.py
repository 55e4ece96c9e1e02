"""Joining answers to a table's rows and labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.repeats import first_copies
from mlcll.core.structure import Structure
from mlcll.evidence.answer_file import WORDS, Answer, AnswerFile, Version, WholeSet
from mlcll.evidence.finding_rows import AMBIGUOUS, RowFinder
from mlcll.evidence.fingerprints import shared_hashes, still_fits
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind, Reply
from mlcll.evidence.label_column import LabelIndex
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.standing import Located, standing_replies
from mlcll.tables.cells import name_key

RETIRED = "retired labels"


def answered_labels(files: Sequence[AnswerFile]) -> list[str]:
    """Return every label that the files name, as often as they name it."""
    named = [answer.label for file in files for answer in file.answers]
    return named + [label for file in files for whole in file.sets for label in whole.labels]


def whole_set(record: Judgements, row: int, present: Set[int], unsure: Set[int], source: str) -> list[Reply]:
    """Return a row's label set as a reply for each label on offer.

    The `unsure` labels are the parts of a split label that the row has.
    """
    offered = np.flatnonzero(record.offers[record.offer_of_row[row]]).tolist()
    return [Reply(row, j, WORDS[j in present or j in unsure], source=source, is_wider=j in unsure) for j in offered]


class Joiner:
    """Finds the rows and labels that answers are about.

    Args:
        rows: Finds the table's rows by their ids.
        lineage: The table's labels, and their earlier versions.
        table: What messages call the table.
        cells: Gives a row's cells, to notice if it has changed.
        skips_unknown: Whether to leave out what cannot be joined. None for a command that has no such flag.
        structure: Among the lineage's labels. A whole set gains its parents, and a contradiction is warned of.

    Attributes:
        left_out: How many judgements were left out, by cause.
        answers: All the answers that `join` found, even if later ones have replaced them.
    """

    def __init__(
        self,
        rows: RowFinder,
        lineage: Lineage,
        table: object,
        cells: Callable[[int], Iterable[str]] | None = None,
        skips_unknown: bool | None = None,
        structure: Structure | None = None,
    ) -> None:
        self._rows = rows
        self._lineage = lineage
        self._table = table
        self._skips_unknown = skips_unknown
        self._structure = structure
        self._contradictions = list[str]()
        self._shared: set[str] = set()
        self._fits = cache(lambda row, earlier: not cells or still_fits(earlier, cells(row), self._shared))
        self.left_out = Counter[str]()
        self.answers = list[Located]()

    def _refuse(self, file: AnswerFile, place: str | int, cause: str, kind: str) -> None:
        """Raise an error for a judgement that cannot be joined, or count it under `kind` if such are left out."""
        if self._skips_unknown:
            self.left_out[kind] += 1
            return
        if self._skips_unknown is not None:
            cause += f". To leave out what is about {kind}, give --skip-unknown"
        raise file.error(place, cause)

    def row_of(self, file: AnswerFile, judgement: Answer | WholeSet) -> int:
        """Return the row that a judgement is about, or -1 if it is left out."""
        row = self._rows.find(judgement.id)
        name = f"the id {judgement.id.strip()!r}"
        if row == AMBIGUOUS:
            raise file.error(judgement.place, f"{name} names several different rows of {self._table}")
        if row < 0:
            self._refuse(file, judgement.place, f"{name} is not in {self._table}", "rows that are gone")
        elif isinstance(judgement, Answer) and judgement.fingerprint and not self._fits(row, judgement.fingerprint):
            cause = (
                f"the row with {name} in {self._table} has changed since then; if the ids are row numbers, restore them"
            )
            self._refuse(file, judgement.place, cause, "rows that have changed")
            return -1
        return row

    def _version(self, file: AnswerFile, place: str | int, label: str, revision: int | None = None) -> Version | None:
        if (version := self._lineage.find(label, revision)) is None:
            cause = LabelIndex(self._lineage.labels).unknown(label)
            if self._skips_unknown is not None:
                cause += ". If it has a new name, list the old one in the label file's column `formerly`"
            self._refuse(file, place, cause, "labels that are gone")
        elif not self._lineage.heirs(version):
            self.left_out[RETIRED] += 1
        return version

    def labels_of(self, file: AnswerFile, whole: WholeSet) -> list[tuple[int, bool]]:
        """Return today's labels for a set's names, each with whether it is only a part of the one that was named."""
        versions = filter(None, (self._version(file, whole.place, name) for name in whole.labels))
        answers, unsure = self._lineage.carry([(version, True) for version in versions])
        present = [label for _, label, _ in answers]
        if self._structure:
            flags = np.isin(np.arange(len(self._lineage.labels)), present)[None]
            if cause := self._structure.contradiction(flags, np.zeros_like(flags), self._lineage.labels)[1]:
                self._contradictions.append(str(file.error(whole.place, f"the row {cause}")))
            present = np.flatnonzero(self._structure.with_ancestors(flags)).tolist()
        return sorted((dict.fromkeys(unsure, True) | dict.fromkeys(present, False)).items())

    def _located(self, file: AnswerFile, number: int) -> list[Located]:
        """Return a file's answers and skips, each with its row and the version of its label."""
        self._shared |= shared_hashes({answer.id: answer.fingerprint for answer in file.answers if answer.fingerprint})
        located = []
        for answer in file.answers:
            row = self.row_of(file, answer)
            if row >= 0 and (version := self._version(file, answer.place, answer.label, answer.revision)):
                located.append(Located(answer, row, version, number))
        # A question that was skipped or left empty says nothing, so it need not be found.
        for skip in file.skips:
            row = self._rows.find(skip.id)
            version = self._lineage.find(skip.label, skip.revision)
            if row >= 0 and version:
                located.append(Located(skip, row, version, number))
        if all(isinstance(entry.answer.place, int) for entry in located):
            located.sort(key=lambda entry: (entry.answer.time, entry.answer.place))
        return located

    def _with_sets(self, record: Judgements, files: Sequence[AnswerFile]) -> Judgements:
        """Return the record with the files' whole label sets.

        A row's only set is an audit. Where people gave several, each counts as an answer for each label.
        """
        located_sets = [
            (row, file, whole) for file in files for whole in file.sets if (row := self.row_of(file, whole)) >= 0
        ]
        people = Counter(row for row, _ in {(row, whole.source) for row, _, whole in located_sets})
        audited = record.evidence.audited.copy()
        audits = list[tuple[int, int, str]]()
        replies = list[Reply]()
        for row, file, whole in located_sets:
            labels = self.labels_of(file, whole)
            present = {label for label, is_wider in labels if not is_wider}
            unsure = {label for label, is_wider in labels if is_wider}
            if audited[row] or unsure or people[row] > 1:
                replies += whole_set(record, row, present, unsure, whole.source)
            else:
                audits += [(row, j, whole.source) for j in (WHOLE_ROW, *present)]
            audited[row] = True
        if audits:
            audit_rows, audit_labels, sources = zip(*audits, strict=True)
            record = record.added(Kind.AUDIT, audit_rows, audit_labels, sources)
        return record.with_replies(replies)

    def join(self, record: Judgements, files: Sequence[AnswerFile]) -> Judgements:
        """Return `record` with the files' replies and whole sets added. The first file is the log."""
        by_file = [self._located(file, number) for number, file in enumerate(files, 1)]
        self.answers = list(chain(*by_file))
        replies = standing_replies(self.answers, self._lineage)
        n_logged = len(by_file[0]) if files else 0
        record = record.with_replies((reply for place, reply in replies if place < n_logged), is_logged=True)
        record = record.with_replies(reply for place, reply in replies if place >= n_logged)
        if self._structure and replies:
            self._note_contradictions(self._structure, replies, files)
        return self._with_sets(record, files) if any(file.sets for file in files) else record

    def _note_contradictions(
        self, structure: Structure, replies: Sequence[tuple[int, Reply]], files: Sequence[AnswerFile]
    ) -> None:
        """Note each row on which one person's answers cannot all be true. `replies` follow their answers' places."""
        readings: dict[tuple[int, str], int] = {}
        numbers = [readings.setdefault((reply.row, name_key(reply.source)), len(readings)) for _, reply in replies]
        labels = [reply.label for _, reply in replies]
        shape = len(readings), len(self._lineage.labels)
        yes, no = (
            sparse.csr_array(
                ([reply.word == word and not reply.is_wider for _, reply in replies], (numbers, labels)), shape
            )
            > 0
            for word in ("yes", "no")
        )
        faulty, cause = structure.contradiction(yes, no, self._lineage.labels)
        if len(faulty):
            places = (
                place
                for (place, reply), number in zip(replies, numbers, strict=True)
                if number == faulty[0] and reply.word == "yes"
            )
            last_yes = self.answers[max(places)]
            message = files[last_yes.file - 1].error(last_yes.answer.place, f"by these answers the row {cause}")
            self._contradictions += [str(message)] * len(faulty)

    def warn_of_contradictions(self) -> None:
        """Warn of the first contradiction in the files. People slip, so such answers are weighed like any others."""
        if self._contradictions:
            first, *others = self._contradictions
            warn(first + (f"; {len(others)} more rows contradict the labels' structure" if others else ""))


def check_audits(ids: Sequence[str], audit: Any, audited: np.ndarray, error: Callable[[int, str], MlcllError]) -> None:
    """Warn of ids that are audited twice with different sets, and raise if one set is empty. `audit` is (n, K)."""
    rows = np.flatnonzero(audited)
    if len({ids[row] for row in rows.tolist()}) == len(rows):
        return
    sets: dict[str, dict[int, int]] = defaultdict(dict)
    for row, first_copy in zip(rows.tolist(), first_copies(audit)[rows].tolist(), strict=True):
        sets[ids[row].strip()].setdefault(first_copy, row)
    conflicts = {name: list(variants.values()) for name, variants in sets.items() if name and len(variants) > 1}
    sizes = audit.sum(1)
    if emptied := {name: row for name, variants in conflicts.items() for row in variants if not sizes[row]}:
        raise error(
            next(iter(emptied.values())),
            f"{len(emptied)} ids have both an empty and a filled set of true labels: {listed(emptied, 5)}. An empty "
            "list says that a row has no label; where it means that nobody labelled the row, as in doccano's files, "
            "delete those lines or leave their cells empty",
        )
    if conflicts:
        warn(f"{len(conflicts)} ids have sets of true labels that differ, and each set counts: {listed(conflicts, 5)}")
