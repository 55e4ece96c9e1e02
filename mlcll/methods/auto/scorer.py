"""A fitted `auto`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mlcll.core.structure import Structure
from mlcll.core.tables import Matrix, row_blocks, take_rows
from mlcll.core.threads import threads_for
from mlcll.methods.auto.basis import Basis, Mixture
from mlcll.methods.auto.findings import Finding
from mlcll.methods.auto.joint import Joint
from mlcll.methods.auto.keywords import Keywords
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.sets import ProbabilityScorer
from mlcll.methods.auto.similarity import Similarity, softened
from mlcll.methods.auto.tiles import SplitMatrix
from mlcll.methods.base import LeftOut

_LEAST_WIDTH = 200  # a block of rows is at least as wide as its topics


@dataclass(frozen=True)
class AutoScorer(ProbabilityScorer, tag="auto"):
    """Its logits are linear in the smooth basis and in the features, plus the keywords' boosts and the similarities."""

    scaler: Scaler
    basis: Basis
    smooth_weights: np.ndarray  # (axes, K)
    feature_weights: Matrix  # (scaled features, K)
    intercept: np.ndarray  # (K,)
    cardinality: float
    set_rule: str
    threshold: float
    hamming_threshold: float
    first_label_share: float = 1.0
    keywords: tuple[Keywords, ...] = ()
    similarities: tuple[tuple[Similarity, np.ndarray], ...] = ()  # each with its (K,) coefficients
    remarks: tuple[Finding, ...] = ()
    word_columns: np.ndarray | None = None  # (D,): the features that count words, if there is an embedding too
    wordless_shift: float = 0.0  # for a row that has none of them
    joint: Joint | None = None  # if labels exclude or imply each other
    left_out: LeftOut | None = field(default=None, compare=False)  # after a fit on answers or guesses

    def scores(self, features: Matrix) -> np.ndarray:
        """Return (n, K) logits, from (n, D) features."""
        logits = np.empty((features.shape[0], len(self.intercept)), dtype=np.float32)
        width = max(features.size // max(len(logits), 1), len(self.intercept), _LEAST_WIDTH)
        with threads_for(0):  # the products are done in blocks too small to share
            for rows in row_blocks(len(logits), width):
                logits[rows] = self._logits(take_rows(features, rows))
        return logits

    @property
    def label_structure(self) -> Structure | None:
        return self.joint.structure if self.joint else None

    @cached_property
    def _mixture(self) -> Mixture:
        return self.basis.mixture(self.smooth_weights)

    @cached_property
    def _smooth_columns(self) -> Mixture:
        return self.basis.mixture()

    def _logits(self, features: Matrix) -> np.ndarray:
        scaled = self.scaler.transform(features)
        parts = SplitMatrix.of(scaled, self.scaler.n_measurements, is_reused=False)
        logits = self.basis.transform(parts, self._mixture) + self.other_logits(parts)
        if self.word_columns is not None:
            logits[features @ self.word_columns == 0] += self.wordless_shift
        return self.joint.logits(logits, self.basis.transform(parts, self._smooth_columns)) if self.joint else logits

    def other_logits(self, scaled: SplitMatrix) -> np.ndarray:
        """Return the logits without the smooth basis' part."""
        logits = scaled.times(self.feature_weights) + self.intercept
        for keywords in self.keywords:
            logits += keywords.boosts(scaled.right[:])
        for similarity, coefficients in self.similarities:
            logits += coefficients * softened(similarity(scaled))
        return logits

    def findings(self, labels: Sequence[object]) -> list[str]:
        """Return sentences on what the fit found out about its evidence, or had to assume."""
        return [finding.describe(labels) for finding in self.remarks]
