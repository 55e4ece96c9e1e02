"""A fitted `auto`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlcll.core.tables import Matrix, row_blocks
from mlcll.methods.auto.basis import Basis
from mlcll.methods.auto.findings import Finding
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.sets import ProbabilityScorer


@dataclass(frozen=True)
class AutoScorer(ProbabilityScorer, tag="auto"):
    """Logits that are linear in the smooth basis and in the scaled features."""

    scaler: Scaler
    basis: Basis
    smooth_weights: np.ndarray  # (axes, K)
    feature_weights: np.ndarray  # (scaled features, K)
    intercept: np.ndarray  # (K,)
    cardinality: float
    threshold: float
    set_rule: str = "hamming"
    priors: tuple[Prior, ...] = ()  # one for each kind of evidence, for a later fit to start from
    found: tuple[Finding, ...] = ()
    unlearned: tuple[int, ...] = ()  # the labels without any evidence

    def scores(self, features: Matrix) -> np.ndarray:
        """(n, K) logits."""
        logits = np.empty((features.shape[0], len(self.intercept)), dtype=np.float32)
        for rows in row_blocks(len(logits), max(len(self.basis.rotation), len(self.intercept))):
            scaled = self.scaler.transform(features[rows])
            logits[rows] = self.basis.transform(scaled) @ self.smooth_weights + scaled @ self.feature_weights
        return logits + self.intercept

    def findings(self, labels: Sequence[object]) -> list[str]:
        """Sentences on what the fit found out about its evidence, or had to assume."""
        return [finding.describe(labels) for finding in self.found]
