"""The order in which screens are handed out, so that two people get the same question only on purpose."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain

from mlcll.asking.choice import RUN, Item, Screen
from mlcll.asking.history import Cell
from mlcll.asking.spot_checks import SPOT_CHECK_SHARE

_LOAN_SECONDS = 3600  # after that, a question on a page that was never closed properly may go to someone else


class Agenda:
    """Runs of chosen screens, and between them a run of spot checks whenever their share falls behind."""

    def __init__(self, is_answered: Callable[[Cell], bool], per_row: int) -> None:
        self._is_answered = is_answered
        self._spot_run = RUN if per_row == 1 else 1
        self._current: deque[Screen] = deque()
        self._runs: deque[list[Screen]] = deque()
        self._spot_checks: deque[Screen] = deque()
        self._urgent: deque[Screen] = deque()
        self._loans: dict[Cell, tuple[float, Item]] = {}
        # in questions
        self._owed = 0.0
        self._due = self._spot_run * per_row - 1

    @property
    def promised(self) -> list[Item]:
        """The questions that are out, and the rest of the current run."""
        self._loans = {cell: loan for cell, loan in self._loans.items() if time.monotonic() < loan[0]}
        return [*(item for _, item in self._loans.values()), *chain(*self._current)]

    @property
    def n_out(self) -> int:
        return len(self._loans)

    def recall(self) -> None:
        """Every question that is out comes next again."""
        for row in {cell[0] for cell in self._loans}:
            self.give_back([cell for cell in self._loans if cell[0] == row])

    def replace(self, runs: Iterable[list[Screen]], spot_checks: Iterable[Screen], replies: Iterable[int]) -> None:
        """`replies` holds the `one_in` of every reply so far. The current run is finished first."""
        self._runs = deque(runs)
        self._spot_checks = deque(spot_checks)
        asked = [*replies, *(item.one_in for item in self.promised)]
        # Earlier answers that came without spot checks are made up for a little at a time.
        self._owed = min(SPOT_CHECK_SHARE * len(asked) - sum(map(bool, asked)), max(self._owed, self._due / 2))

    def put_first(self, screens: Iterable[Screen]) -> None:
        self._urgent.extend(screens)

    def take(self) -> Screen:
        """Empty if none is planned."""
        while True:
            if not self._current:
                if self._urgent:
                    self._current.append(self._urgent.popleft())
                elif self._spot_checks and (self._owed >= self._due or not self._runs):
                    count = min(self._spot_run, len(self._spot_checks))
                    self._current.extend(self._spot_checks.popleft() for _ in range(count))
                elif self._runs:
                    self._current.extend(self._runs.popleft())
                else:
                    return []
            planned = self._current.popleft()
            if screen := [own for own in planned if own[:2] not in self._loans and not self._is_answered(own[:2])]:
                for item in screen:
                    self._owed += SPOT_CHECK_SHARE - bool(item.one_in)
                    self.lend(item)
                return screen

    def lend(self, item: Item) -> None:
        self._loans[item[:2]] = time.monotonic() + _LOAN_SECONDS, item

    def settle(self, cell: Cell) -> None:
        self._loans.pop(cell, None)

    def give_back(self, cells: Iterable[Cell]) -> None:
        """One screen's unanswered questions come next again."""
        if screen := [self._loans.pop(cell)[1] for cell in cells if cell in self._loans]:
            self._owed -= sum(SPOT_CHECK_SHARE - bool(item.one_in) for item in screen)
            self._current.appendleft(screen)
