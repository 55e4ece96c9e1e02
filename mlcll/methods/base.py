"""The fit-and-score interface."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from mlcll.core.evidence import EvidenceTable
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.stack.watcher import Watcher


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

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        """Fit on rows that all have marks."""
        raise NotImplementedError

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        for fold in folds:
            yield self.learn(table.take(fold.marked(table.mask).rows), fold.seed)

    def fit(self, table: EvidenceTable, seed: int) -> Scorer:
        (scorer,) = self.fit_folds(table, [TrainingRows(np.arange(len(table.mask)), seed)])
        return scorer
