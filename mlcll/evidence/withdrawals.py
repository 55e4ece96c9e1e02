"""Which replies in a table of answers still stand after its undos, in whatever order its lines are."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from mlcll.tables.cells import id_key, name_key

MADE_UP_NAME = "~"  # starts the name of a line that has none in its file


class Line(NamedTuple):
    number: int
    id: str
    label: str
    word: str  # yes, no, skip or undo
    time: str
    request: str  # the line's own name
    withdraws: str  # the name of the reply that an undo takes back


def seconds(time: str) -> float | None:
    try:
        return datetime.fromisoformat(time).timestamp()
    except ValueError:
        return None


def with_names(lines: Sequence[Line]) -> list[Line]:
    """A reply without a name gets one by what it says, so that an undo can name it."""
    named = list(lines)
    copies = Counter[tuple[str, ...]]()
    nameless = (place for place, line in enumerate(lines) if not line.request and line.word != "undo")
    for place in sorted(nameless, key=lambda place: lines[place].time):
        line = lines[place]
        copies[said := (id_key(line.id), name_key(line.label), line.word)] += 1
        digest = hashlib.blake2b(ascii((*said, copies[said])).encode(), digest_size=10).hexdigest()
        named[place] = line._replace(request=MADE_UP_NAME + digest)
    return named


def _in_order(lines: list[Line]) -> list[Line]:
    """By time, if every undo has one. A correction's undo and its new reply share their time."""
    if any(line.word == "undo" and seconds(line.time) is None for line in lines):
        return lines
    ordered = list[Line]()
    waiting = list[Line]()
    for line in sorted(lines, key=lambda line: (seconds(line.time) or 0, line.word != "undo")):
        if line.word == "undo" and 2 * sum(own.word == "undo" for own in ordered) >= len(ordered):
            waiting.append(line)  # nothing stands yet, so it is about a reply of the same millisecond
        else:
            is_undone = waiting and line.word != "undo" and waiting[-1].time == line.time
            ordered += [line, waiting.pop()] if is_undone else [line]
    return ordered


def standing_lines(lines: Sequence[Line]) -> list[Line]:
    """An undo takes back the reply that it names. If it names none, it takes its question's latest answer or skip."""
    by_question = defaultdict(list)
    withdrawn = {line.withdraws for line in lines if line.word == "undo"} - {""}
    for line in lines:  # a named reply is found even if its label has been renamed since
        if (line.withdraws if line.word == "undo" else line.request) not in withdrawn:
            by_question[line.id.strip(), name_key(line.label)].append(line)
    standing = []
    for own in by_question.values():
        replies: list[Line] = []
        for line in _in_order(own) if len(own) > 1 else own:
            if line.word != "undo":
                replies.append(line)
            elif replies:
                replies.remove(max(reversed(replies), key=lambda reply: reply.word != "skip"))
        standing += replies
    return sorted(standing)
