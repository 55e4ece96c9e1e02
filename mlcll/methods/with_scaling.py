"""Any method on scaled features, the scaling being fitted on its training rows."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import require_choice
from mlcll.core.evidence import EvidenceTable
from mlcll.core.scaling import SCALINGS, ColumnScaling
from mlcll.core.tables import Matrix, take_rows
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer, WrappingScorer
from mlcll.training.watcher import SomeFolds, Watcher


@dataclass(frozen=True)
class ScaledScorer(WrappingScorer, tag="scaled"):
    scaling: ColumnScaling
    inner: Scorer

    def scores(self, features: Matrix) -> np.ndarray:
        return self.inner.scores(self.scaling.transform(features))


@dataclass(frozen=True)
class ScaledByFold(Method):
    inner: Method
    scaling_of: Callable[[TrainingRows], str]

    @property
    def uses(self) -> frozenset[str]:
        return self.inner.uses

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        for index, fold in enumerate(folds):
            fold_watcher = SomeFolds(watcher, [index]) if watcher else None
            if self.scaling_of(fold) == "none":
                yield from self.inner.fit_folds(table, [fold], fold_watcher)
                continue
            scaling = ColumnScaling.fit(take_rows(table.features, fold.rows), self.scaling_of(fold))
            scaled_table = dataclasses.replace(table, features=scaling.transform(table.features), descriptions=None)
            (scorer,) = self.inner.fit_folds(scaled_table, [fold], fold_watcher)
            yield ScaledScorer(scaling, scorer)


def scaled(method: Method, scaling: str) -> Method:
    require_choice("scaling", scaling, SCALINGS)
    return method if scaling == "none" else ScaledByFold(method, lambda fold: scaling)
