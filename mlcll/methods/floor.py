"""The floor: ranking by how often each label seems to occur, with no features."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.evidence import KINDS, Evidence, EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.methods.base import Method, Scorer


@dataclass(frozen=True)
class ConstantScorer(Scorer, tag="constant"):
    values: np.ndarray

    def scores(self, features: Matrix) -> np.ndarray:
        return np.tile(self.values, (features.shape[0], 1))


def floor_scorer(evidence: Evidence) -> ConstantScorer:
    """Each label's frequency, from the most direct kind of evidence that there is."""
    yes, no = (counts.sum(0) for counts in evidence.answer_counts())
    if yes.any():
        # Two answers' worth of the overall rate, so that a label with no answer gets that rate.
        return ConstantScorer((yes + 2 * yes.sum() / (yes + no).sum()) / (yes + no + 2))
    chances = np.bincount(evidence.offer_of_row, evidence.informed, len(evidence.offers)) @ evidence.offers
    if evidence.named.nnz:
        return ConstantScorer(evidence.named.sum(0) / np.maximum(chances, 1))
    # What the frequencies would be if the most marked label never occurred.
    counts = evidence.marks.sum(0) * (chances.max() / np.maximum(chances, 1)) + no
    return ConstantScorer(1 - counts / max(counts.max(), 1))


@dataclass(frozen=True)
class Floor(Method):
    uses = frozenset(KINDS)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        return floor_scorer(table.evidence)
