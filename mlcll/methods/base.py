"""The fit-and-score interface."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from mlcll.data.folds import TrainingRows
from mlcll.data.storable import Storable
from mlcll.data.tables import ComplementaryTable, Matrix
from mlcll.training.watcher import Watcher


class Scorer(Storable):
    """A fitted model: plain arrays that score rows without torch."""

    gives_probabilities: ClassVar[bool] = False

    def scores(self, features: Matrix) -> np.ndarray:
        """(n, K), higher for a likelier label."""
        raise NotImplementedError

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return scores > 0.5

    def figures(self, scores: np.ndarray) -> np.ndarray:
        """What to show a user: probabilities where the method has them, else the scores."""
        return scores


class Method:
    """Implement `learn`, or `fit_folds` to fit several folds at once."""

    selection = "none"

    def learn(self, table: ComplementaryTable, seed: int) -> Scorer:
        """Fit on rows that all have marks."""
        raise NotImplementedError

    def fit_folds(
        self, table: ComplementaryTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        for fold in folds:
            yield self.learn(table.take(fold.marked(table.mask).rows), fold.seed)

    def fit(self, table: ComplementaryTable, seed: int) -> Scorer:
        (scorer,) = self.fit_folds(table, [TrainingRows(np.arange(len(table.mask)), seed)])
        return scorer
