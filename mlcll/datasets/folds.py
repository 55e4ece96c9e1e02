"""Seeded k-fold splits."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import MlcllError, require_integer
from mlcll.core.seeds import child_seed, generator


@dataclass(frozen=True)
class TrainingRows:
    """All that a learner is told about a fold."""

    rows: np.ndarray
    seed: int

    def marked(self, mask: np.ndarray) -> "TrainingRows":
        rows = self.rows[np.asarray(mask.any(1))[self.rows]]
        if not len(rows):
            raise MlcllError("no training row has a complementary label")
        return TrainingRows(rows, self.seed)


@dataclass(frozen=True)
class Fold:
    train: TrainingRows
    test: np.ndarray


def make_folds(n_rows: int, n_folds: int, seed: int, shuffle: bool = True) -> list[Fold]:
    require_integer("folds", n_folds, 2)
    if n_folds > n_rows:
        raise MlcllError(f"folds={n_folds} is more than the {n_rows} rows; choose from 2 to {n_rows}")
    order = generator(seed, "folds").permutation(n_rows) if shuffle else np.arange(n_rows)
    folds = []
    for index, test in enumerate(np.array_split(order, n_folds)):
        training = np.ones(n_rows, dtype=bool)
        training[test] = False
        rows = TrainingRows(np.flatnonzero(training), child_seed(seed, "member", index))
        folds.append(Fold(rows, np.sort(test)))
    return folds
