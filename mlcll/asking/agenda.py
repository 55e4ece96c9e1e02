"""The order in which screens are handed out, so that two people get the same question only on purpose."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from mlcll.asking.choice import RUN, Item, Screen
from mlcll.asking.history import Cell
from mlcll.asking.spot_checks import SPOT_CHECK_SHARE
from mlcll.evidence.judgements import Reply

_LOAN_SECONDS = 3600  # after that, a question on a page that was never closed properly may go to someone else


class _Loan(NamedTuple):
    item: Item
    expires: float  # on the monotonic clock


def _spot_checks_owed_for(item: Item) -> float:
    """Every question adds to the spot checks that are owed, and a spot check pays one off."""
    return SPOT_CHECK_SHARE - 1 if item.one_in else SPOT_CHECK_SHARE


class Agenda:
    """Hands out runs of chosen screens, and between them a run of spot checks whenever their share falls behind."""

    def __init__(self, is_answered: Callable[[Cell], bool], per_row: int) -> None:
        self._is_answered = is_answered
        self._screens_per_spot_run = RUN if per_row == 1 else 1
        self._current_run: deque[Screen] = deque()
        self._runs: deque[list[Screen]] = deque()
        self._spot_checks: deque[Screen] = deque()
        self._urgent: deque[Screen] = deque()
        self._loans: dict[Cell, _Loan] = {}
        # A run of spot checks comes next once `_owed` reaches `_due`. Both count questions, not screens.
        self._owed = 0.0
        self._due = self._screens_per_spot_run * per_row - 1

    @property
    def promised(self) -> list[Item]:
        """The questions that are on loan, and the rest of the current run. Reading it drops the expired loans."""
        self._loans = {cell: loan for cell, loan in self._loans.items() if time.monotonic() < loan.expires}
        return [*(loan.item for loan in self._loans.values()), *chain(*self._current_run)]

    @property
    def n_on_loan(self) -> int:
        return len(self._loans)

    def recall(self) -> None:
        """Put every question that is on loan at the front again."""
        for row in {cell[0] for cell in self._loans}:
            self.give_back([cell for cell in self._loans if cell[0] == row])

    def replace(self, runs: Iterable[list[Screen]], spot_checks: Iterable[Screen], replies: Sequence[Reply]) -> None:
        """Take a new plan, which starts once the current run is finished. `replies` are all the replies so far."""
        self._runs = deque(runs)
        self._spot_checks = deque(spot_checks)
        asked: list[Reply | Item] = [*replies, *self.promised]
        shortfall = SPOT_CHECK_SHARE * len(asked) - sum(1 for question in asked if question.one_in)
        # Earlier answers that came without spot checks are made up for a little at a time.
        self._owed = min(shortfall, max(self._owed, self._due / 2))

    def put_first(self, screens: Iterable[Screen]) -> None:
        self._urgent.extend(screens)

    def _next_run(self) -> list[Screen] | None:
        if self._urgent:
            return [self._urgent.popleft()]
        if self._spot_checks and (self._owed >= self._due or not self._runs):
            count = min(self._screens_per_spot_run, len(self._spot_checks))
            return [self._spot_checks.popleft() for _ in range(count)]
        return self._runs.popleft() if self._runs else None

    def take(self) -> Screen:
        """Lend the next screen, without any question that is on loan or answered. It is empty if none is planned."""
        while True:
            if not self._current_run:
                run = self._next_run()
                if run is None:
                    return []
                self._current_run.extend(run)
            planned = self._current_run.popleft()
            screen = [item for item in planned if item.cell not in self._loans and not self._is_answered(item.cell)]
            for item in screen:
                self._owed += _spot_checks_owed_for(item)
                self.lend(item)
            if screen:
                return screen

    def lend(self, item: Item) -> None:
        self._loans[item.cell] = _Loan(item, time.monotonic() + _LOAN_SECONDS)

    def settle(self, cell: Cell) -> None:
        """End the loan of a question that has been answered."""
        self._loans.pop(cell, None)

    def give_back(self, cells: Iterable[Cell]) -> None:
        """Put one screen's unanswered questions at the front again."""
        screen = [self._loans.pop(cell).item for cell in cells if cell in self._loans]
        if screen:
            self._owed -= sum(map(_spot_checks_owed_for, screen))
            self._current_run.appendleft(screen)
