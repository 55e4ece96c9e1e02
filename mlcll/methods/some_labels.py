"""A model that has evidence about only some of its labels, and never predicts the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from mlcll.core.tables import Matrix
from mlcll.methods.base import Scorer, WrappingScorer

_NEVER = -30.0  # as a logit, a probability of 0 to thirteen places


@dataclass(frozen=True)
class SomeLabelsScorer(WrappingScorer, tag="some_labels"):
    inner: Scorer
    fitted: np.ndarray  # (K,): the labels that `inner` scores
    known: np.ndarray  # (K,): those of them that have evidence

    @property
    def cardinality(self) -> float | None:
        return getattr(self.inner, "cardinality", None)

    def scores(self, features: Matrix) -> np.ndarray:
        return self.for_all_labels(self.inner.scores(features))

    def for_all_labels(self, inner_scores: np.ndarray) -> np.ndarray:
        """Widen the inner model's scores to all K labels. A label without evidence scores below all the others."""
        known_scores = inner_scores[:, self.known[self.fitted]]
        scores = np.repeat(np.minimum(known_scores.min(1, keepdims=True) - 1, _NEVER), len(self.known), axis=1)
        scores[:, self.known] = known_scores
        return scores

    def _among_known(self, rule: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> np.ndarray:
        chosen = np.zeros(scores.shape, dtype=bool)
        chosen[:, self.known] = rule(scores[:, self.known])
        return chosen

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return self._among_known(self.inner.sets, scores)

    def sets_for(self, aim: str, scores: np.ndarray) -> np.ndarray:
        return self._among_known(partial(self.inner.sets_for, aim), scores)

    def findings(self, labels: Sequence[object]) -> list[str]:
        return self.inner.findings(list(compress(labels, self.fitted)))
