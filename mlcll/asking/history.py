"""The replies that have been given so far, and the log that keeps them."""

import json
import threading
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

import numpy as np

from mlcll.evidence.answer_file import WORDS, Answer, Version
from mlcll.evidence.judgements import Reply
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.log import AnswerLog
from mlcll.evidence.standing import Located, standing_replies
from mlcll.tables.cells import name_key
from mlcll.tagger.training_data import TrainingData

Cell = tuple[int, int]  # a row and a label
Line = dict[str, object]  # a line of the log, by column
_IS_YES = {word: is_yes for is_yes, word in WORDS.items()}
# When an answer is withdrawn and a part of it still stands, that part's request is named "PARENT/RANDOM".
_CHILD_SEPARATOR = "/"


class Change(NamedTuple):
    """A reply to record. If its word is "undo", it only withdraws earlier replies.

    Attributes:
        withdraws: The request names of the replies that it takes back. None stands for all that its source has said
            about the question.
        asked_as: The label's name and revision when the question was asked, if the labels have changed since. It
            is used in place of `reply.label`.
    """

    reply: Reply
    withdraws: Sequence[str] | None = None
    asked_as: tuple[str, int] | None = None


class _Standing(NamedTuple):
    """The replies that stand on one row, by where they are kept."""

    logged: list[Reply]
    elsewhere: list[Reply]


def _cell(reply: Reply) -> Cell:
    return reply.row, reply.label


def log_label_versions(log: AnswerLog, lineage: Lineage) -> None:
    """Write down the versions of labels that the label file has gained since the log was last written."""
    lines = [
        {"label": version.name, "answer": "label", "revision": version.revision, "parts": json.dumps(parts)}
        for version, parts in lineage.new.items()
    ]
    if lines:
        log.append(lines)


class History:
    """Holds the replies of the log, which can be changed, and those of other files, which cannot.

    It keeps the files' answers by row. After a change, it works out that row's replies as a reader of the files would.
    Each answer has a *request name*, by which a resent one is recognised and a later one can withdraw it.

    Attributes:
        lock: Each method takes it as needed. A caller holds it to make several steps atomic.
        version: The number of changes that have been recorded.
        n_answers: The number of yeses and noes that stand.
    """

    def __init__(self, data: TrainingData, log: AnswerLog | None, question_cells: Callable[[int, int], Line]) -> None:
        """`question_cells` gives the log's cells for a row and a label. Without a log, new answers stay in memory."""
        self.lock = threading.RLock()
        self._lineage = data.lineage
        self._structure = data.structure
        self._log = log
        self._question_cells = question_cells
        self._log_number = 1 if log else 0  # files of answers count from 1, and the log is the first
        self._requests = set(data.requests if log else ()) - {""}
        self._spellings = {name_key(name): name for name in data.judgements.sources}
        self._answers_by_row: dict[int, list[Located]] = defaultdict(list)
        for located in data.answers:
            self._answers_by_row[located.row].append(located)
        in_first_file = data.judgements.replies(is_logged=True)
        in_other_files = data.judgements.replies(is_logged=False)
        self._logged = Counter(in_first_file if log else [])
        self._elsewhere = Counter(in_other_files if log else in_first_file + in_other_files)
        self._n_logged_by_cell = Counter(map(_cell, self._logged.elements()))
        self.version = 0
        self.n_answers = sum(reply.word != "skip" for reply in in_first_file + in_other_files)

    @property
    def logged(self) -> list[Reply]:
        """The replies that are in the log and so can be corrected, oldest first."""
        with self.lock:
            return list(self._logged.elements())

    @property
    def replies(self) -> list[Reply]:
        """Every reply that stands, including skips."""
        with self.lock:
            return [*self._elsewhere.elements(), *self._logged.elements()]

    @property
    def answers(self) -> tuple[Reply, ...]:
        """The yeses and noes that stand."""
        return tuple(reply for reply in self.replies if reply.word != "skip")

    def __contains__(self, cell: Cell) -> bool:
        """Whether the log has a reply to this question."""
        return self._n_logged_by_cell[cell] > 0

    def settles(self, cell: Cell) -> bool:
        """Return whether the log has a reply to this question, or the row's answers imply one through the structure."""
        row, label = cell
        if cell in self or not self._structure or not self._answers_by_row.get(row):
            return cell in self
        yes, no = said = np.zeros((2, 1, len(self._structure.parents)), dtype=bool)
        for reply in chain(*self._standing(self._answers_by_row[row])):
            if reply.word != "skip":
                said[int(reply.word == "no"), 0, reply.label] = True
        return bool(self._structure.settled(yes, no)[0, label])

    def has_seen(self, request: str) -> bool:
        return request in self._requests

    def withdrawn(self, requests: Sequence[str]) -> list[str]:
        """Return those of the request names whose replies were recorded and no longer stand."""
        with self.lock:
            return sorted((set(requests) & self._requests) - {reply.request for reply in self._logged})

    def record(self, changes: Sequence[Change]) -> None:
        """Write the changes to the log together, and only then let them count. A resent change is ignored."""
        with self.lock:
            changed_rows: dict[int, list[Located]] = {}
            lines: list[Line] = []
            n_changes = 0
            for change in changes:
                if change.reply.request in self._requests:
                    continue
                row = change.reply.row
                changed_rows[row], new_lines = self._apply(changed_rows.get(row, self._answers_by_row[row]), change)
                lines += new_lines
                if new_lines:
                    n_changes += 1
            if self._log and lines:
                self._log.append(lines)
            self._requests |= {str(line.get(key, "")) for line in lines for key in ("request", "withdraws")} - {""}
            for row, answers in changed_rows.items():
                self._replace_row(row, answers)
            self.version += n_changes

    def _apply(self, answers: list[Located], change: Change) -> tuple[list[Located], list[Line]]:
        """Return a row's answers after the change, and the lines that tell the log of it."""
        lineage = self._lineage
        version = lineage.find(*change.asked_as) if change.asked_as else lineage.today(change.reply.label)
        assert version is not None
        withdrawn = self._requests_to_withdraw(answers, change, version)
        reply = self._as_first_asked(answers, change, withdrawn)
        siblings = self._siblings(answers, withdrawn, version)

        reply_line = self._line(reply)
        if change.asked_as:
            label, revision = change.asked_as
            reply_line |= {"label": label, "revision": revision or ""}
        undo_lines = [reply_line | {"answer": "undo", "request": "", "withdraws": request} for request in withdrawn]
        lines = [*map(self._line, siblings), *undo_lines]
        remaining = self._without(answers, withdrawn)
        remaining += [self._located(sibling, lineage.today(sibling.label)) for sibling in siblings]
        if reply.word != "undo":
            return [*remaining, self._located(reply, version)], [*lines, reply_line]
        if undo_lines:
            # Only the last line names the request: if a crash tears it off, the resent request must count.
            lines[-1] = lines[-1] | {"request": reply.request}
        return remaining, lines

    def _standing(self, answers: Sequence[Located]) -> _Standing:
        """Work out which of one row's answers stand. Each source goes by the first spelling of its name."""
        standing = _Standing([], [])
        if not answers:
            return standing
        for place, reply in standing_replies(answers, self._lineage):
            if not reply.is_wider:
                source = self._spellings.setdefault(name_key(reply.source), reply.source)
                kept_in = standing.logged if answers[place].file == self._log_number else standing.elsewhere
                kept_in.append(reply._replace(source=source))
        return standing

    def _logged_replies_to(self, cell: Cell, answers: Sequence[Located]) -> list[Reply]:
        return [reply for reply in self._standing(answers).logged if _cell(reply) == cell]

    def _without(self, answers: Sequence[Located], requests: Sequence[str]) -> list[Located]:
        """Leave out the log's answers that have these request names."""
        return [
            located for located in answers if located.file != self._log_number or located.answer.request not in requests
        ]

    def _requests_to_withdraw(self, answers: Sequence[Located], change: Change, version: Version) -> list[str]:
        """Return the request names of the answers that the change takes back.

        An undo that names its answers takes back only those. Any other change also takes back the answers that those
        had replaced, which would otherwise stand again.
        """
        reply = change.reply
        logged = [located for located in answers if located.file == self._log_number]
        if change.withdraws is None:
            requests = []
            by_same_people = [located for located in logged if located.person == name_key(reply.source)]
        else:
            named = self._named_answers(logged, change.withdraws, version)
            requests = [*change.withdraws, *(located.answer.request for located in named)]
            if not named or reply.word == "undo":
                return list(dict.fromkeys(requests))
            people = {located.person for located in named}
            # Lines with no name and no time were pasted in, and may be anyone's.
            by_same_people = [
                located for located in logged if located.person in people and (located.person or located.answer.time)
            ]

        cell = reply.row, self._lineage.number(version)

        def requests_that_stand() -> list[str]:
            standing = self._standing(self._without(by_same_people, requests)).logged
            return [earlier.request for earlier in standing if _cell(earlier) == cell]

        if change.withdraws is None and not requests_that_stand():
            return []  # a no to one part of a merged label is no reply to this question, and stays
        requests += [
            located.answer.request
            for located in by_same_people
            if located.version.revision <= version.revision and self._lineage.contains(version, located.version)
        ]
        while uncovered := requests_that_stand():
            requests += uncovered
        return list(dict.fromkeys(requests))

    @staticmethod
    def _named_answers(logged: Sequence[Located], requests: Sequence[str], version: Version) -> list[Located]:
        """Return the answers with these request names, and the parts of such answers that are about `version`."""
        prefixes = tuple(request + _CHILD_SEPARATOR for request in requests)
        wholes = [located for located in logged if located.answer.request in requests]
        parts = [located for located in logged if located.answer.request.startswith(prefixes)]
        return wholes + [located for located in parts if located.version == version]

    def _siblings(self, answers: Sequence[Located], withdrawn: Sequence[str], version: Version) -> list[Reply]:
        """Return new replies in place of those about other labels that the withdrawal would lose.

        A no to a label that was later split answers a question about each part. Correcting one must keep the others.
        """
        if not withdrawn:
            return []
        left = {(reply.label, reply.source) for reply in self._standing(self._without(answers, withdrawn)).logged}
        siblings = []
        for reply in self._standing(answers).logged:
            if reply.label not in self._lineage.heirs(version) and (reply.label, reply.source) not in left:
                parent = reply.request.partition(_CHILD_SEPARATOR)[0]
                siblings.append(reply._replace(request=f"{parent}{_CHILD_SEPARATOR}{uuid.uuid4().hex[:8]}"))
        return siblings

    def _as_first_asked(self, answers: Sequence[Located], change: Change, withdrawn: Sequence[str]) -> Reply:
        """Return the change's reply as it will be logged.

        A correction is an added label or a spot check if the reply that it corrects was one. An added label is never
        a spot check, since nobody drew it.
        """
        reply = change.reply
        person = name_key(reply.source)
        earlier_replies = [] if change.asked_as else self._logged_replies_to(_cell(reply), answers)
        replaced = [
            earlier
            for earlier in earlier_replies
            if earlier.request in withdrawn or (name_key(earlier.source) == person and earlier.word != "skip")
        ]
        is_added = replaced[0].is_added if replaced else reply.is_added
        first_reply = earlier_replies[0] if earlier_replies else reply
        one_in = 0 if is_added else first_reply.one_in
        return reply._replace(one_in=one_in, is_added=is_added, request=reply.request or f"r{uuid.uuid4().hex}")

    def _line(self, reply: Reply) -> Line:
        return self._question_cells(reply.row, reply.label) | {
            "one_in": reply.one_in or "",
            "source": reply.source,
            "added": WORDS[reply.is_added],
            "answer": reply.word,
            "request": reply.request,
        }

    def _located(self, reply: Reply, version: Version) -> Located:
        """Return the answer that a reader of the log will make of this reply's line."""
        answer = Answer(
            place=0,
            id="",
            label=version.name,
            is_yes=_IS_YES[reply.word],
            one_in=reply.one_in,
            request=reply.request,
            source=reply.source,
            revision=self._lineage.revision,
            time=datetime.now(UTC).isoformat(),
            is_added=reply.is_added,
            is_from_one_person=True,
        )
        return Located(answer, reply.row, version, self._log_number)

    def _replace_row(self, row: int, answers: list[Located]) -> None:
        before = self._standing(self._answers_by_row[row])
        after = self._standing(answers)
        for reply, step in self._update(self._logged, before.logged, after.logged):
            self._n_logged_by_cell[_cell(reply)] += step
        self._update(self._elsewhere, before.elsewhere, after.elsewhere)
        self._answers_by_row[row] = answers

    def _update(self, counts: Counter[Reply], before: list[Reply], after: list[Reply]) -> list[tuple[Reply, int]]:
        """Change `counts` and `n_answers` for one row. Return each reply that went with -1, and each new one with 1."""
        gone = Counter(before) - Counter(after)
        new = Counter(after) - Counter(before)
        steps = [(reply, -1) for reply in gone.elements() if reply in counts]
        steps += [(reply, 1) for reply in new.elements()]
        for reply, step in steps:
            counts[reply] += step
            if not counts[reply]:
                del counts[reply]
            if reply.word != "skip":
                self.n_answers += step
        return steps
