"""Which replies in a table of answers still stand after its undos, in whatever order its lines are."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from mlcll.tables.cells import name_key


class Line(NamedTuple):
    number: int
    id: str
    label: str
    word: str  # yes, no, skip or undo
    time: str
    request: str  # the line's own name
    withdraws: str  # the name of the reply that an undo takes back


def _seconds(line: Line) -> float | None:
    try:
        return datetime.fromisoformat(line.time).timestamp()
    except ValueError:
        return None


def _in_order(lines: list[Line]) -> list[Line]:
    """By time, if every undo has one. A correction's undo and its new reply share their time."""
    if any(line.word == "undo" and _seconds(line) is None for line in lines):
        return lines
    ordered, waiting = list[Line](), list[Line]()
    for line in sorted(lines, key=lambda line: (_seconds(line) or 0, line.word != "undo")):
        if line.word == "undo" and 2 * sum(own.word == "undo" for own in ordered) >= len(ordered):
            waiting.append(line)  # nothing stands yet, so it is about a reply of the same millisecond
        else:
            is_undone = waiting and line.word != "undo" and waiting[-1].time == line.time
            ordered += [line, waiting.pop()] if is_undone else [line]
    return ordered


def standing_lines(lines: Sequence[Line]) -> list[Line]:
    """An undo takes back the reply that it names. If it names none, it takes its question's latest answer or skip."""
    by_question, withdrawn = defaultdict(list), {line.withdraws for line in lines if line.word == "undo"} - {""}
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
