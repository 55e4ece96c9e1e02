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

    def publish(self) -> None:
        """Called now and then between epochs, and after the last: the time to read and to write."""

    def use_rule(self, group: int, rule: SetRule) -> None:
        """Take note of the rule for sets that was selected for this group."""


@dataclass(frozen=True)
class SomeFolds:
    """Adapts a watcher of all folds to a training run that has only some of them."""

    watcher: Watcher
    folds: Sequence[int]

    @property
    def rows(self) -> Sequence[np.ndarray]:
        return [self.watcher.rows[fold] for fold in self.folds]

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        self.watcher.observe(self.folds[group], members, epoch, loss, logits)

    def publish(self) -> None:
        self.watcher.publish()

    def use_rule(self, group: int, rule: SetRule) -> None:
        self.watcher.use_rule(self.folds[group], rule)
