"""What has been asked and answered so far."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from mlcll.evidence.answer_file import WORDS, Answer, Version
from mlcll.evidence.judgements import Reply
from mlcll.evidence.log import AnswerLog
from mlcll.evidence.standing import Located, standing_replies
from mlcll.tables.cells import name_key
from mlcll.tagger.training_data import TrainingData

Cell = tuple[int, int]  # a row and a label
Line = dict[str, object]
_VALUES = {word: value for value, word in WORDS.items()}
_CHILD = "/"  # joins the name of a withdrawn answer and that of a part of it which still stands


class Change(NamedTuple):
    """A reply, or with the word "undo" none."""

    reply: Reply
    withdraws: Sequence[str] | None = None  # the names of the replies that it takes back. None for all of its source's
    asked_as: tuple[str, int] | None = None  # a label and a revision in place of `reply.label`, if labels have changed


class History:
    """Replies from other files, which stay as they are, and those of the log, which can be changed.

    It keeps the files' answers by row. After a change, it works out that row's replies as a reader of the files would.

    Attributes:
        version: Counts the changes.
        n_answers: The yeses and noes that stand.
    """

    def __init__(self, data: TrainingData, log: AnswerLog | None, question: Callable[[int, int], Line]) -> None:
        """`question` gives the log's cells for a row and a label. Without a log, new answers stay in memory."""
        self._lineage = data.lineage
        self._log = log
        self._question = question
        self._file = int(bool(log))
        self._requests = set(data.requests if log else ()) - {""}
        self._spellings = {name_key(name): name for name in data.judgements.sources}
        self._answers: dict[int, list[Located]] = defaultdict(list)
        for own in data.answers:
            self._answers[own.row].append(own)
        first = data.judgements.replies(is_logged=True)
        others = data.judgements.replies(is_logged=False)
        self._logged, self._earlier = map(Counter, (first, others) if log else ([], first + others))
        self._cells = Counter(reply[:2] for reply in self._logged.elements())
        self.version = 0
        self.n_answers = sum(reply.word != "skip" for reply in first + others)

    @property
    def logged(self) -> list[Reply]:
        return list(self._logged.elements())

    @property
    def replies(self) -> list[Reply]:
        return [*self._earlier.elements(), *self._logged.elements()]

    def __contains__(self, cell: Cell) -> bool:
        return self._cells[cell] > 0

    def has_met(self, request: str) -> bool:
        return request in self._requests

    def withdrawn(self, requests: Sequence[str]) -> list[str]:
        """Those of these replies that were recorded, and stand no more."""
        return sorted((set(requests) & self._requests) - {reply.request for reply in self._logged})

    def _replies(self, answers: Sequence[Located], is_logged: bool = True) -> list[Reply]:
        """Those that come of one row's answers. A source goes by its first spelling."""
        return [
            reply._replace(source=self._spellings.setdefault(name_key(reply.source), reply.source))
            for place, reply in standing_replies(answers, self._lineage)
            if not reply.is_wider and (answers[place].file == self._file) == is_logged
        ]

    def _without(self, answers: Sequence[Located], names: Sequence[str]) -> list[Located]:
        return [own for own in answers if own.file != self._file or own.answer.request not in names]

    def _taken_back(self, answers: Sequence[Located], change: Change, version: Version) -> list[str]:
        """The names of the answers to withdraw. Those that they replaced go too, unless this is an undo by name."""
        reply, given, _ = change
        logged = [own for own in answers if own.file == self._file]
        parents = tuple(name + _CHILD for name in given or ())
        named = [own for own in logged if own.answer.request in (given or ())]
        named += [own for own in logged if own.answer.request.startswith(parents) and own.version == version]
        names = [*(given or ()), *(own.answer.request for own in named)]
        if given is None or (named and reply.word != "undo"):
            people = {name_key(reply.source)} if given is None else {own.person for own in named}
            # Lines with no name and no time were pasted in, and may be anyone's.
            theirs = [
                own for own in logged if own.person in people and (given is None or own.person or own.answer.time)
            ]
            cell = reply.row, self._lineage.number(version)
            if not named and all(own[:2] != cell for own in self._replies(theirs)):
                return []  # a no to one part of a merged label is no reply, and stays
            older = (own for own in theirs if own.version.revision <= version.revision)
            names += [own.answer.request for own in older if self._lineage.contains(version, own.version)]
            while more := [own.request for own in self._replies(self._without(theirs, names)) if own[:2] == cell]:
                names += more
        return list(dict.fromkeys(names))

    def _siblings(self, answers: Sequence[Located], names: Sequence[str], version: Version) -> Iterator[Reply]:
        """A no to a label that was split also answers other questions, whose replies must outlast its withdrawal."""
        left = {(own.label, own.source) for own in self._replies(self._without(answers, names))}
        for own in self._replies(answers):
            if own.label not in self._lineage.heirs(version) and (own.label, own.source) not in left:
                yield own._replace(request=f"{own.request.partition(_CHILD)[0]}{_CHILD}{uuid.uuid4().hex[:8]}")

    def _as_first_asked(self, answers: Sequence[Located], change: Change, names: Sequence[str]) -> Reply:
        """A correction is as volunteered, and as much a spot check, as the reply that it corrects."""
        reply = change.reply
        person = name_key(change.reply.source)
        before = [] if change.asked_as else [own for own in self._replies(answers) if own[:2] == reply[:2]]
        replaced = (
            own for own in before if own.request in names or (name_key(own.source) == person and own.word != "skip")
        )
        is_added = next(replaced, reply).is_added
        one_in = (before or [reply])[0].one_in * (not is_added)
        request = reply.request or f"r{uuid.uuid4().hex}"
        return reply._replace(one_in=one_in, is_added=is_added, request=request)

    def _line(self, reply: Reply) -> Line:
        details = {"one_in": reply.one_in or "", "source": reply.source, "added": WORDS[reply.is_added]}
        return self._question(*reply[:2]) | details | {"answer": reply.word, "request": reply.request}

    def _located(self, reply: Reply, version: Version) -> Located:
        said = _VALUES[reply.word], reply.one_in, reply.request, reply.source, self._lineage.revision
        time = datetime.now(UTC).isoformat()
        answer = Answer(0, "", version.name, *said, time=time, is_added=reply.is_added, is_from_one_person=True)
        return Located(answer, reply.row, version, self._file)

    def _applied(self, answers: list[Located], change: Change) -> tuple[list[Located], list[Line]]:
        """A row's answers after the change, and the lines that tell the log of it."""
        lineage = self._lineage
        asked_as = change.asked_as
        version = lineage.find(*asked_as) if asked_as else lineage.today(change.reply.label)
        assert version is not None
        names = self._taken_back(answers, change, version)
        reply = self._as_first_asked(answers, change, names)
        siblings = list(self._siblings(answers, names, version))
        line = self._line(reply) | ({"label": asked_as[0], "revision": asked_as[1] or ""} if asked_as else {})
        lines = [line | {"answer": "undo", "request": "", "withdraws": name} for name in names]
        answers = self._without(answers, names) + [self._located(own, lineage.today(own.label)) for own in siblings]
        if reply.word != "undo":
            return [*answers, self._located(reply, version)], [*map(self._line, siblings), *lines, line]
        # Only the last line names the request: if a crash tears it off, the resent request must count.
        return answers, [
            *map(self._line, siblings),
            *lines[:-1],
            *(own | {"request": reply.request} for own in lines[-1:]),
        ]

    def _replace_row(self, row: int, answers: list[Located]) -> None:
        for is_logged, standing in ((True, self._logged), (False, self._earlier)):
            before, after = (Counter(self._replies(own, is_logged)) for own in (self._answers[row], answers))
            gone = [(own, -1) for own in (before - after).elements() if own in standing]
            for reply, step in gone + [(own, 1) for own in (after - before).elements()]:
                standing[reply] += step
                self._cells[reply[:2]] += step * is_logged
                self.n_answers += step * (reply.word != "skip")
                if not standing[reply]:
                    del standing[reply]
        self._answers[row] = answers

    def record(self, changes: Sequence[Change]) -> None:
        """They reach the disk together, before any of them counts."""
        rows = dict[int, list[Located]]()
        lines = list[Line]()
        count = 0
        for change in (change for change in changes if change.reply.request not in self._requests):
            row = change.reply.row
            rows[row], own = self._applied(rows.get(row, self._answers[row]), change)
            lines = lines + own
            count = count + bool(own)
        if self._log and lines:
            self._log.append(lines)
        self._requests |= {str(line.get(key, "")) for line in lines for key in ("request", "withdraws")} - {""}
        for row, answers in rows.items():
            self._replace_row(row, answers)
        self.version += count
