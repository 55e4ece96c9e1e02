"""Giving a small share of the questions to a second person, which shows how far each person can be trusted."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mlcll.asking.choice import Item, Screen
from mlcll.asking.history import Cell
from mlcll.evidence.judgements import Reply

_SHARE = 0.05  # of the screens, once several named people answer


def _may_be_asked_again(reply: Reply) -> bool:
    # To ask again about an added label, or a yes that a merge has kept, would pick the question by its reply.
    if reply.one_in or reply.is_added or reply.is_carried:
        return False
    return bool(reply.source) and reply.word != "skip"


class SecondOpinions:
    def __init__(self, rng: np.random.Generator, per_row: int) -> None:
        self._rng = rng
        self._per_row = per_row
        self._screens_owed = 0.0
        self._candidates: list[Reply] = []
        self._people: set[str] = set()
        self._handed_out: set[Cell] = set()

    def update(self, replies: Sequence[Reply]) -> None:
        """Find the questions that just one named person has answered, among all the replies so far."""
        n_replies = Counter((reply.row, reply.label) for reply in replies)
        self._people = {reply.source for reply in replies} - {""}
        self._candidates = [
            reply for reply in replies if n_replies[reply.row, reply.label] == 1 and _may_be_asked_again(reply)
        ]

    def take(self, source: str) -> Screen:
        """Call this before each screen. It returns one that someone else has answered if that is due, else []."""
        is_team = len(self._people | ({source} - {""})) > 1
        self._screens_owed = min(self._screens_owed + _SHARE, 1) if is_team else 0
        if self._screens_owed < 1:
            return []
        cells = [(reply.row, reply.label) for reply in self._candidates if reply.source != source]
        cells = [cell for cell in cells if cell not in self._handed_out]
        if not cells:
            return []
        chosen_row, _ = cells[self._rng.integers(len(cells))]
        chosen = sorted((row, label) for row, label in cells if row == chosen_row)[: self._per_row]
        self._screens_owed = 0
        self._handed_out.update(chosen)
        return [Item(*cell) for cell in chosen]
