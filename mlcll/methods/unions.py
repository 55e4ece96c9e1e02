"""A model that learned the parts of merged labels, and scores the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit

from mlcll.core.tables import Matrix
from mlcll.methods.base import Scorer, WrappingScorer
from mlcll.methods.some_labels import SomeLabelsScorer


def by_whole(combine: np.ufunc, values: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Combine the values of each label's parts, from (..., parts) to (..., K).

    `wholes` gives each part's label in rising order, followed by -1 for the parts that belong to no label.
    """
    n_parts = np.count_nonzero(wholes >= 0)
    first_parts = np.flatnonzero(np.diff(wholes[:n_parts], prepend=-1))
    return np.asarray(combine.reduceat(values[..., :n_parts], first_parts, -1))


@dataclass(frozen=True)
class UnionScorer(WrappingScorer, tag="union"):
    inner: Scorer
    wholes: np.ndarray  # as for `by_whole`

    def scores(self, features: Matrix) -> np.ndarray:
        return self.of_parts(self.inner.scores(features))

    def of_parts(self, scores: np.ndarray) -> np.ndarray:
        """Return the labels' scores, given those of their parts.

        A row lacks a label if it lacks every part. Without probabilities, a label gets its best part's score.
        """
        if not self.gives_probabilities:
            return by_whole(np.maximum, scores, self.wholes)
        log_absent = by_whole(np.add, log_expit(-scores.astype(float)), self.wholes)
        return np.asarray(np.log(-np.expm1(log_absent.clip(max=-1e-300))) - log_absent, dtype=scores.dtype)

    @property
    def _rule(self) -> Scorer:
        """The scorer that turns scores into sets. Labels without evidence score too low to need masking here."""
        return self.inner.inner if isinstance(self.inner, SomeLabelsScorer) else self.inner

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return self._rule.sets(scores)

    def sets_for(self, aim: str, scores: np.ndarray) -> np.ndarray:
        return self._rule.sets_for(aim, scores)

    def findings(self, labels: Sequence[object]) -> list[str]:
        return self.inner.findings([labels[whole] if whole >= 0 else "(retired)" for whole in self.wholes])
