"""From scores to sets of labels."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import MlcllError, require_choice, require_integer, require_number
from mlcll.tagger.model_file import Model

SET_RULES = ("model", "f1", "hamming")


def _ranks(model: Model, scores: np.ndarray) -> np.ndarray:
    """Return each label's place in its row, from 0. A parent comes before its children, whatever its own score."""
    order = model.structure.ranked(scores) if model.structure else np.argsort(-scores, kind="stable")
    return order.argsort()


@dataclass(frozen=True)
class SetChoice:
    """With no field set, the model's own rule. `top_k` alone gives k labels; beside another field, at most k."""

    top_k: int | None = None
    threshold: float | None = None
    sets: str | None = None

    def check(self, model: Model) -> None:
        """Raise an error if this choice is invalid, or if the model cannot follow it."""
        if self.top_k is not None:
            require_integer("--top-k", self.top_k, 1)
        if self.threshold is not None:
            bounds = (0, 1) if model.scorer.gives_probabilities else ()
            require_number("--threshold", self.threshold, *bounds)
        if self.sets is not None:
            require_choice("--sets", self.sets, SET_RULES)
            if self.threshold is not None:
                raise MlcllError("--sets and --threshold are two rules for sets; give one")
        self.apply(model, np.zeros((1, len(model.labels)), dtype=np.float32))

    def _by_rule(self, model: Model, scores: np.ndarray) -> np.ndarray:
        if self.sets == "f1":
            return model.scorer.sets_for("f1", scores)
        if self.sets == "hamming":
            return model.scorer.sets_for("hamming", scores)
        threshold = model.thresholds if self.threshold is None else self.threshold
        return model.scorer.sets(scores) if threshold is None else model.scorer.confidences(scores) > threshold

    def apply(self, model: Model, scores: np.ndarray, is_known: np.ndarray | None = None) -> np.ndarray:
        """Return the (n, K) predicted sets. A row that holds nothing which the model knows gets no label."""
        is_top_alone = self.top_k is not None and self.threshold is None and self.sets is None
        chosen = np.ones(scores.shape, dtype=bool) if is_top_alone else self._by_rule(model, scores)
        if model.structure:
            chosen = model.structure.consistent_sets(chosen, scores)
        if self.top_k is not None:
            chosen = chosen & (_ranks(model, np.where(chosen, scores, -np.inf)) < self.top_k)
        return chosen if is_known is None else chosen & is_known[:, None]


def needs_review(model: Model, scores: np.ndarray, sets: np.ndarray, is_known: np.ndarray) -> np.ndarray | None:
    """Return (n,) flags, or None if the model promises no accuracy. The promise covers only the model's own sets."""
    if model.certainty is None:
        return None
    is_own_set = (sets == SetChoice().apply(model, scores, is_known)).all(1)
    is_sure = model.certainty(model.scorer.confidences(scores), sets, model.structure) >= model.review_below
    return np.asarray(~(is_own_set & is_known & is_sure))
