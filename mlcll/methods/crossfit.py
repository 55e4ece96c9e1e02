"""Fitting a method on every fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlcll.data.folds import Fold
from mlcll.data.frame import Frame
from mlcll.data.recipe import depends_on_fold, features_for_fold
from mlcll.data.tables import ComplementaryTable, Matrix
from mlcll.methods.base import Method, Scorer
from mlcll.training.watcher import Watcher


@dataclass(frozen=True)
class _OneFold:
    """A watcher of all folds, as seen by a fit of one."""

    watcher: Watcher
    fold: int

    @property
    def rows(self) -> Sequence[np.ndarray]:
        return [self.watcher.rows[self.fold]]

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        self.watcher.observe(self.fold, members, epoch, loss, logits)


def out_of_fold(
    method: Method, features: Frame | Matrix, mask: np.ndarray, folds: Sequence[Fold], watcher: Watcher | None = None
) -> Iterator[tuple[Scorer, np.ndarray]]:
    """Each fold's model, and its scores on that fold's test rows."""
    if isinstance(features, Frame) or depends_on_fold(features):
        for index, fold in enumerate(folds):
            own = features_for_fold(features, fold.train.rows)
            yield from out_of_fold(method, own, mask, [fold], _OneFold(watcher, index) if watcher else None)
        return
    scorers = method.fit_folds(ComplementaryTable(features, mask), [fold.train for fold in folds], watcher)
    for fold, scorer in zip(folds, scorers, strict=True):
        yield scorer, scorer.scores(features[fold.test])
