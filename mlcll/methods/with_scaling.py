"""Any method on scaled features, the scaling being fitted on its training rows."""

import dataclasses
from collections.abc import Iterator, Sequence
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
class _Scaled(Method):
    inner: Method
    scaling: str

    @property
    def uses(self) -> frozenset[str]:
        return self.inner.uses

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        for index, fold in enumerate(folds):
            scaling = ColumnScaling.fit(take_rows(table.features, fold.rows), self.scaling)
            own = dataclasses.replace(table, features=scaling.transform(table.features), descriptions=None)
            (scorer,) = self.inner.fit_folds(own, [fold], SomeFolds(watcher, [index]) if watcher else None)
            yield ScaledScorer(scaling, scorer)


def scaled(method: Method, scaling: str) -> Method:
    require_choice("scaling", scaling, SCALINGS)
    return method if scaling == "none" else _Scaled(method, scaling)
