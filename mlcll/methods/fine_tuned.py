"""A model whose text encoder was fine-tuned."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mlcll.core.storable import Storable
from mlcll.core.structure import Structure
from mlcll.core.tables import Matrix, dense, take_columns
from mlcll.methods.auto.label_tree import consistent_logits
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import ProbabilityScorer


@dataclass(frozen=True)
class HeadInputs(Storable, tag="head_inputs"):
    """What the network's last layer reads: the texts' vectors, and then the table's other columns."""

    vector_columns: np.ndarray
    other_scaler: Scaler

    def __call__(self, features: Matrix) -> np.ndarray:
        parts = take_columns(features, self.vector_columns), self.other_scaler.transform(features)
        return np.hstack(list(map(dense, parts)), dtype=np.float32)


@dataclass(frozen=True)
class FineTunedScorer(ProbabilityScorer, tag="fine_tuned"):
    """Its logits are the network's, plus a part of those of an `auto` that reads everything but the texts' vectors.

    That `auto` cannot use the vectors from before fine-tuning, or every text would have to be encoded twice.
    """

    inputs: HeadInputs
    weights: np.ndarray  # (inputs, K)
    intercept: np.ndarray  # (K,)
    word_model: AutoScorer
    word_model_weight: float
    structure: Structure | None
    set_rule: str
    threshold: float
    hamming_threshold: float
    first_label_share: float

    @property
    def label_structure(self) -> Structure | None:
        return self.structure

    def scores(self, features: Matrix) -> np.ndarray:
        """Return (n, K) logits, from (n, D) features."""
        logits = self.inputs(features) @ self.weights + self.intercept
        logits += np.float32(self.word_model_weight) * self.word_model.scores(features)
        return consistent_logits(self.structure, expit(logits, dtype=float)) if self.structure else logits
