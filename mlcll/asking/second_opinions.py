"""Giving a small share of the questions to a second person, which shows how far each can be trusted."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mlcll.asking.choice import Item, Screen
from mlcll.asking.history import Cell
from mlcll.evidence.judgements import Reply

_SHARE = 0.05


class SecondOpinions:
    def __init__(self, rng: np.random.Generator, per_row: int) -> None:
        self._rng = rng
        self._per_row = per_row
        self._owed = 0.0
        self._candidates: list[Reply] = []
        self._people = set[str]()
        self._given = set[Cell]()

    def notice(self, replies: Sequence[Reply]) -> None:
        """All the replies so far."""
        counts = Counter(reply[:2] for reply in replies)
        self._people = {reply.source for reply in replies} - {""}
        single = (own for own in replies if counts[own[:2]] == 1 and own[:2] not in self._given)
        # To ask again about an added label, or a yes that a merge has kept, would pick the question by its reply.
        asked = (own for own in single if not (own.one_in or own.is_added or own.is_carried))
        self._candidates = [own for own in asked if own.source and own.word != "skip"]

    def take(self, source: str) -> Screen:
        """For the next screen's turn: now and then, one that someone else has answered. Else it is empty."""
        self._owed = min(self._owed + _SHARE, 1) if len(self._people | {source} - {""}) > 1 else 0
        others = (
            [own for own in self._candidates if own.source != source and own[:2] not in self._given]
            if self._owed >= 1
            else []
        )
        if not others:
            return []
        row = others[self._rng.integers(len(others))].row
        self._owed = 0
        cells = sorted(own[:2] for own in others if own.row == row)[: self._per_row]
        self._given.update(cells)
        return [Item(*cell) for cell in cells]
