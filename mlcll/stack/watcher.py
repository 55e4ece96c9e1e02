"""How an experiment follows training without being able to steer it."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np


class Watcher(Protocol):
    """Gets copies of the scores on rows of its choice after each epoch, and gives nothing back."""

    @property
    def rows(self) -> Sequence[np.ndarray]:
        """The rows to score, for each of the first len(rows) groups."""

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        """`loss` is (members,) and `logits` is (members, rows, K)."""
