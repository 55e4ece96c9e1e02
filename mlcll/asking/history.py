"""What has been asked and answered so far."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mlcll.asking.log import AnswerLog
from mlcll.core.errors import file_error
from mlcll.tabular.answers import AnswerFile, unguarded
from mlcll.tabular.cells import column_key, is_missing, name_key
from mlcll.tabular.formats import json_lines
from mlcll.tabular.sheet import open_sheet
from mlcll.tabular.text import file_ending

Cell = tuple[int, int]  # a row and a label
REPLIES = ("yes", "no", "skip")


class Reply(NamedTuple):
    row: int
    label: int
    word: str  # one of REPLIES
    one_in: int = 0  # of a spot check; 0 for a chosen question


def read_replies(
    source: Any, file: AnswerFile, locate: Callable[[str, str], Cell | None], requests: set[str]
) -> Iterator[Reply]:
    """The standing answers of `file`, and as skips the questions that it lists without one. Adds to `requests`."""
    standing = {answer.place: "yes" if answer.is_yes else "no" for answer in file.answers}
    if isinstance(source, str | Path) and file_ending(Path(source)) in json_lines.ENDINGS:  # another tool's export
        for answer in file.answers:
            if cell := locate(answer.id, answer.label):
                yield Reply(*cell, "yes" if answer.is_yes else "no")
        return
    sheet = open_sheet(source, ["label", "answer"], file.encoding or None)
    keys, ids = list(map(column_key, sheet.names)), {answer.place: answer.id for answer in file.answers}
    replies: list[Reply | None] = []
    skips: dict[Cell, int] = {}
    for line, cells in sheet.rows():
        own = dict(zip(keys, map(unguarded, cells), strict=True))
        requests.add(own.get("request", ""))
        if (cell := locate(ids.get(line, own.get("id", "")), own["label"])) is None:
            continue
        if cell in skips:
            replies[skips.pop(cell)] = None
        word = standing.get(line, "skip")
        if line in standing or is_missing(own["answer"]) or name_key(own["answer"]).startswith(("skip", "ignore")):
            one_in = own.get(column_key("one_in"), "").strip().removesuffix(".0").removesuffix(",0") or "0"
            if not one_in.isdecimal():
                raise file_error(sheet.path, f"one_in is {one_in!r}; leave that column as mlcll wrote it", line)
            if word == "skip":
                skips[cell] = len(replies)
            replies.append(Reply(*cell, word, int(one_in)))
    yield from filter(None, replies)


class History:
    """Replies from other files, which stay as they are, and those of the log, which can be changed.

    Attributes:
        version: Counts the changes.
        n_answers: The yeses and noes that stand.
    """

    def __init__(
        self,
        earlier: list[Reply],
        logged: list[Reply],
        requests: set[str],
        log: AnswerLog | None,
        names: tuple[Sequence[str], Sequence[str]],
    ) -> None:
        self._earlier, self._requests, self._log, self._names = earlier, requests - {""}, log, names
        self._standing: dict[Cell, list[Reply]] = {}
        for reply in logged:
            self._standing.setdefault(reply[:2], []).append(reply)
        self.version, self.n_answers = 0, sum(reply.word != "skip" for reply in earlier + logged)

    @property
    def logged(self) -> list[Reply]:
        return [reply for replies in self._standing.values() for reply in replies]

    @property
    def replies(self) -> list[Reply]:
        return self._earlier + self.logged

    def __contains__(self, cell: Cell) -> bool:
        return cell in self._standing

    def record(self, cell: Cell, word: str, one_in: int = 0, request: str = "") -> None:
        """Make `word` the log's one reply to the question, or with "undo" leave it none. A request counts once."""
        before = self._standing.get(cell, [])
        if request in self._requests:
            return
        words = ["undo"] * len(before) + [word] * (word != "undo")
        if [reply.word for reply in before] == [word] or not words:
            return
        one_in = before[0].one_in if before else one_in
        if self._log:
            question = {"id": self._names[0][cell[0]], "label": self._names[1][cell[1]], "one_in": one_in or ""}
            # Only the last line names the request: if a crash tears it off, the resent request must count.
            lines = [question | {"answer": own} for own in words]
            self._log.append([*lines[:-1], lines[-1] | {"request": request}])
        if request:
            self._requests.add(request)
        if word == "undo":
            del self._standing[cell]
        else:
            self._standing[cell] = [Reply(*cell, word, one_in)]
        self.version += 1
        self.n_answers += (word in ("yes", "no")) - sum(reply.word != "skip" for reply in before)
