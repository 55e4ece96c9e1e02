"""What has been asked and answered so far."""

import uuid
from collections.abc import Iterable, Sequence

from mlcll.evidence.judgements import Reply
from mlcll.evidence.log import AnswerLog

Cell = tuple[int, int]  # a row and a label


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
        requests: Iterable[str],
        log: AnswerLog | None,
        names: tuple[Sequence[str], Sequence[str]],
    ) -> None:
        """`requests` are the names that the log has met, whose requests must not count again."""
        self._earlier, self._requests, self._log, self._names = earlier, set(requests) - {""}, log, names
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

    def withdrawn(self, requests: Sequence[str]) -> list[str]:
        """Those of these replies that were recorded, and stand no more."""
        return sorted((set(requests) & self._requests) - {reply.request for reply in self.logged})

    def record(
        self, cell: Cell, word: str, one_in: int = 0, request: str = "", withdraws: Sequence[str] | None = None
    ) -> None:
        """Add a reply, or with "undo" none. It replaces those named in `withdraws`, or else all to that question."""
        before = self._standing.get(cell, [])
        if request in self._requests:
            return
        if withdraws is None:
            withdraws = [reply.request for reply in before]
        if not withdraws and word == "undo":
            return
        reply = Reply(*cell, word, before[0].one_in if before else one_in, request or f"r{uuid.uuid4().hex}")
        if self._log:
            question = {"id": self._names[0][cell[0]], "label": self._names[1][cell[1]], "one_in": reply.one_in or ""}
            lines = [question | {"answer": "undo", "withdraws": name} for name in withdraws]
            lines += [question | {"answer": word}] * (word != "undo")
            # Only the last line names the request: if a crash tears it off, the resent request must count.
            self._log.append([*lines[:-1], lines[-1] | {"request": reply.request}])
        self._requests |= {reply.request, *withdraws} - {""}
        after = [own for own in before if own.request not in withdraws] + [reply] * (word != "undo")
        if after:
            self._standing[cell] = after
        else:
            self._standing.pop(cell, None)
        self.version += 1
        self.n_answers += sum(own.word != "skip" for own in after) - sum(own.word != "skip" for own in before)
