"""What one file of answers holds, once it is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from mlcll.core.errors import MlcllError, file_error
from mlcll.tables.cells import is_missing, name_key, read_any_number

WORDS = {True: "yes", False: "no", None: "skip"}
_YES = ("yes", "y", "true", "1", "1.0", "1,0", "accept", "accepted")
_NO = ("no", "n", "false", "0", "0.0", "0,0", "reject", "rejected")
_REPLIES = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
# In a log, a version with this name lists the versions that an undone change of labels had made.
UNDONE = ""
MADE_UP_NAME = "~"  # starts the name that a reply is given if it has none in its file
_NO_REPLY = ("skip", "skipped", "ignore", "ignored")


def seconds(time: str) -> float | None:
    """Return a log's ISO time as a Unix timestamp, or None if the text is not one."""
    try:
        return datetime.fromisoformat(time).timestamp()
    except ValueError:
        return None


class Version(NamedTuple):
    """What a label meant from one revision of the label file on."""

    name: str  # as `name_key` spells it
    revision: int


class Answer(NamedTuple):
    """One reply to "does this row have this label?", as its file gives it."""

    place: str | int  # a line, or words such as "task 3"
    id: str
    label: str
    is_yes: Any  # True or False, None for a skip, or a guess's probability
    one_in: int = 0  # a spot check was drawn with probability 1 / one_in; 0 for a chosen question
    request: str = ""  # the reply's name, by which an undo refers to it
    source: str = ""  # who gave it
    revision: int | None = None  # of the label file, if mlcll asked the question
    fingerprint: str = ""  # of the row as it was when the question was asked
    time: str = ""  # in a log
    is_added: bool = False  # nobody asked: the person added the label to a screen
    is_from_one_person: bool = False  # since version 3, a log's lines without a name are one person's


class WholeSet(NamedTuple):
    """All the labels that one person gave to one row."""

    place: str | int
    id: str
    labels: list[str]
    annotation: str  # tells a second judgement of the row from a second export of this one
    source: str = ""


@dataclass
class AnswerFile:
    """The contents of one file. Its ids and labels are still text; `joining.Joiner` matches them to a table."""

    path: object
    encoding: str = ""  # empty for UTF-8
    answers: list[Answer] = field(default_factory=list)
    is_from_ask: bool = False
    skips: list[Answer] = field(default_factory=list)
    requests: set[str] = field(default_factory=set)  # every name of a reply that the file mentions
    texts: dict[str | int, str] = field(default_factory=dict)  # by place, where a task has no sure id
    sets: list[WholeSet] = field(default_factory=list)
    versions: dict[Version, tuple[Version, ...]] = field(default_factory=dict)  # that a log has kept, with their parts
    # A hash of the whole line behind each answer: who gave it and when tells a second judgement from a copy.
    lines: list[int] = field(default_factory=list)

    def error(self, place: str | int, cause: str) -> MlcllError:
        return (
            file_error(self.path, cause, place)
            if isinstance(place, int)
            else file_error(self.path, f"{place}: {cause}")
        )

    def reply(self, place: str | int, text: object) -> bool | None:
        """Return True for a yes, False for a no and None for a skip."""
        word = name_key(str(text))
        if word not in _REPLIES and word not in _NO_REPLY and not is_missing(word):
            raise self.error(
                place, f"{text!r} is no answer; write yes or no, true or false, 1 or 0, accept or reject, or skip"
            )
        return _REPLIES.get(word)

    def guess(self, place: str | int, text: str) -> float:
        """Return the probability of a yes, or NaN for a skip."""
        number = read_any_number(text)
        if number is None:
            return math.nan if (reply := self.reply(place, text)) is None else float(reply)
        if number < 0 or number > 1:
            raise self.error(place, f"{text!r} is no probability; a guess is yes, no, or a number from 0 to 1")
        return number

    def add(self, answer: Answer, line: object) -> None:
        """Add an answer or a skip. `line` is any hashable that stands for the whole line that it came from."""
        place = answer.place
        if answer.is_yes is None:
            self.skips.append(answer)
        elif not answer.id.strip() or not answer.label.strip():
            raise self.error(place, "the answer has no id or no label")
        else:
            self.answers.append(answer)
            self.lines.append(hash(line))

    def keep(self, wanted: Sequence[bool]) -> None:
        """Keep only the answers whose flag in `wanted` is true."""
        self.answers = [answer for answer, is_kept in zip(self.answers, wanted, strict=True) if is_kept]
        self.lines = [line for line, is_kept in zip(self.lines, wanted, strict=True) if is_kept]
