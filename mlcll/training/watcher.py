"""How an experiment follows training without being able to steer it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mlcll.training.set_rule import SetRule


class Watcher(Protocol):
    """Gets copies of the scores on rows of its choice after each epoch, and gives nothing back."""

    @property
    def rows(self) -> Sequence[np.ndarray]:
        """The rows to score, for each of the first len(rows) groups."""

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        """`loss` is (members,) and `logits` is (members, rows, K). Groups may come at once, on threads."""

    def use_rule(self, group: int, rule: SetRule) -> None:
        """The rule for sets that was chosen for this group."""


@dataclass(frozen=True)
class SomeFolds:
    """A watcher of all folds, as seen by a fit of some."""

    watcher: Watcher
    folds: Sequence[int]

    @property
    def rows(self) -> Sequence[np.ndarray]:
        return [self.watcher.rows[fold] for fold in self.folds]

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        self.watcher.observe(self.folds[group], members, epoch, loss, logits)

    def use_rule(self, group: int, rule: SetRule) -> None:
        self.watcher.use_rule(self.folds[group], rule)


@dataclass(frozen=True)
class SideBySide:
    """Watchers of the same rows, each of which follows the next `width` members."""

    watchers: Sequence[Watcher]
    width: int

    @property
    def rows(self) -> Sequence[np.ndarray]:
        return self.watchers[0].rows

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        for index, watcher in enumerate(self.watchers):
            first = index * self.width
            start, stop = max(members.start, first), min(members.stop, first + self.width)
            if start < stop:
                own = slice(start - members.start, stop - members.start)
                watcher.observe(group, slice(start - first, stop - first), epoch, loss[own], logits[own])

    def use_rule(self, group: int, rule: SetRule) -> None:
        for watcher in self.watchers:
            watcher.use_rule(group, rule)
