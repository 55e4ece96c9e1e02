"""The order in which questions are handed out, so that no two people get the same one."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mlcll.asking.choice import RUN
from mlcll.asking.estimate import SPOT_CHECK_SHARE
from mlcll.asking.history import Cell

_LOAN_SECONDS = 3600  # after that, a question on a page that was never closed properly may go to someone else


class Item(NamedTuple):
    row: int
    label: int
    one_in: int = 0


class Agenda:
    """Runs of chosen questions, and between them a run of spot checks whenever their share falls behind."""

    def __init__(self, is_answered: Callable[[Cell], bool]) -> None:
        self._is_answered = is_answered
        self._current: deque[Item] = deque()
        self._runs: deque[list[Item]] = deque()
        self._spot_checks: deque[Item] = deque()
        self._loans: dict[Cell, tuple[float, Item]] = {}
        self._owed = 0.0

    @property
    def promised(self) -> list[Item]:
        """The questions that are out, and the rest of the current run."""
        self._loans = {cell: loan for cell, loan in self._loans.items() if time.monotonic() < loan[0]}
        return [*(item for _, item in self._loans.values()), *self._current]

    def replace(self, runs: Iterable[list[Item]], spot_checks: Iterable[Item], replies: Iterable[int]) -> None:
        """`replies` holds the `one_in` of every reply so far. The current run is finished first."""
        self._runs, self._spot_checks = deque(runs), deque(spot_checks)
        asked = [*replies, *(item.one_in for item in self.promised)]
        # Earlier answers that came without spot checks are made up for a little at a time.
        self._owed = min(SPOT_CHECK_SHARE * len(asked) - sum(map(bool, asked)), max(self._owed, RUN / 2))

    def _is_free(self, item: Item) -> bool:
        return item[:2] not in self._loans and not self._is_answered(item[:2])

    def take(self) -> Item | None:
        while True:
            if not self._current:
                if self._spot_checks and (self._owed >= RUN - 1 or not self._runs):
                    self._current.extend(self._spot_checks.popleft() for _ in range(min(RUN, len(self._spot_checks))))
                elif self._runs:
                    self._current.extend(self._runs.popleft())
                else:
                    return None
            if self._is_free(item := self._current.popleft()):
                self._owed += SPOT_CHECK_SHARE - bool(item.one_in)
                self.lend(item)
                return item

    def lend(self, item: Item) -> None:
        self._loans[item[:2]] = time.monotonic() + _LOAN_SECONDS, item

    def settle(self, cell: Cell) -> None:
        self._loans.pop(cell, None)

    def give_back(self, cell: Cell) -> None:
        """An unanswered question comes next again."""
        if loan := self._loans.pop(cell, None):
            self._owed -= SPOT_CHECK_SHARE - bool(loan[1].one_in)
            self._current.appendleft(loan[1])
