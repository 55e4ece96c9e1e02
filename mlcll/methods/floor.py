"""The floor: ranking by how rarely a label is marked, with no features."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.methods.base import Method, Scorer


@dataclass(frozen=True)
class ConstantScorer(Scorer, tag="constant"):
    values: np.ndarray

    def scores(self, features: Matrix) -> np.ndarray:
        return np.tile(self.values, (features.shape[0], 1))


def floor_scorer(mask: np.ndarray) -> ConstantScorer:
    """Each score would be the label's frequency, if the most marked label never occurred."""
    counts = mask.sum(0)
    return ConstantScorer(1 - counts / max(counts.max(), 1))


@dataclass(frozen=True)
class Floor(Method):
    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        return floor_scorer(table.mask)
