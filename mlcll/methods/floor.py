"""The floor: a baseline that ranks labels by how often they seem to occur, and uses no features."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.evidence import KEYWORDS, KINDS, Evidence, EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.methods.base import Method, Scorer


@dataclass(frozen=True)
class ConstantScorer(Scorer, tag="constant"):
    values: np.ndarray

    def scores(self, features: Matrix) -> np.ndarray:
        return np.tile(self.values, (features.shape[0], 1))


def frequency_scorer(evidence: Evidence) -> ConstantScorer:
    """Score each label by its frequency. Whole label sets show it better than answers to selected questions."""
    finals, has_feedback = evidence.final_sets()
    machines = [guesses for guesses in evidence.guesses if guesses.source != KEYWORDS and guesses.vary]
    if evidence.audited.any() or not (has_feedback.any() or machines):
        return floor_scorer(evidence)
    if has_feedback.any():
        return ConstantScorer(finals.sum(0) / has_feedback.sum())
    # A label that a machine was not asked about was too unlikely to ask.
    n_labels = evidence.shape[1]
    yeses = sum(guesses.cells.sum(0) - np.bincount(guesses.cells.indices, minlength=n_labels) for guesses in machines)
    return ConstantScorer(np.asarray(yeses / sum(len(guesses.rows) for guesses in machines)))


def floor_scorer(evidence: Evidence) -> ConstantScorer:
    """Score each label by its share of yes answers, or else by the frequency that named labels or marks imply."""
    yes, no = (counts.sum(0) for counts in evidence.answer_counts())
    if yes.any():
        # Smoothed with two answers at the overall share of yeses, which a label with no answer then gets.
        return ConstantScorer((yes + 2 * yes.sum() / (yes + no).sum()) / (yes + no + 2))
    times_offered = np.bincount(evidence.offer_of_row, evidence.informed, len(evidence.offers)) @ evidence.offers
    if evidence.named.nnz:
        return ConstantScorer(evidence.named.sum(0) / np.maximum(times_offered, 1))
    # What the frequencies would be if the most marked label never occurred.
    counts = evidence.marks.sum(0) * (times_offered.max() / np.maximum(times_offered, 1)) + no
    return ConstantScorer(1 - counts / max(counts.max(), 1))


@dataclass(frozen=True)
class Floor(Method):
    uses = frozenset(KINDS)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        return frequency_scorer(table.evidence)
