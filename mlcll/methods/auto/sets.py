"""From probabilities to sets of labels."""

from typing import ClassVar

import numpy as np
from scipy.special import expit

from mlcll.methods.base import Scorer

SET_RULES = ("hamming", "f1")


class ProbabilityScorer(Scorer):
    """Scores are logits, which keep their order where probabilities would round to 0 or 1."""

    threshold: float
    set_rule: str
    gives_probabilities: ClassVar[bool] = True

    def figures(self, scores: np.ndarray) -> np.ndarray:
        """(n, K) probabilities."""
        return expit(scores, dtype=np.float64)

    def sets(self, scores: np.ndarray) -> np.ndarray:
        """(n, K): the labels above the threshold, or `f1_sets` if the model was fitted with `sets="f1"`."""
        return self.f1_sets(scores) if self.set_rule == "f1" else self.figures(scores) > self.threshold

    def f1_sets(self, scores: np.ndarray) -> np.ndarray:
        """(n, K): each row's k likeliest labels, for the k that maximises 2 E[hits] / (k + E[size of the true set])."""
        probabilities = self.figures(scores)
        ordered = -np.sort(-probabilities, axis=1)
        hits = ordered.cumsum(1)
        last = (hits / (np.arange(1, scores.shape[1] + 1) + hits[:, -1:])).argmax(1)
        return probabilities >= np.take_along_axis(ordered, last[:, None], axis=1)
