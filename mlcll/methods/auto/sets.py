"""From probabilities to sets of labels."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from mlcll.methods.auto import constants
from mlcll.methods.base import Scorer

SET_RULES = ("micro_f1", "hamming", "f1")
_HAMMING_THRESHOLDS = np.linspace(0.5, constants.LOWEST_HAMMING_THRESHOLD, 23)


def hamming_threshold(probabilities: np.ndarray) -> float:
    """One half is best for Hamming loss. Go as low as keeps most of the expected gain over predicting nothing."""
    likely = probabilities[probabilities > _HAMMING_THRESHOLDS[-1]]
    gains = np.array([(2 * likely[likely > threshold] - 1).sum() for threshold in _HAMMING_THRESHOLDS])
    return float(_HAMMING_THRESHOLDS[gains >= constants.HAMMING_GAIN_KEPT * gains[0]][-1]) if gains[0] else 0.5


def _expected_f1(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The probabilities from the highest down, the expected micro-F1 of tagging down to each, and their sum."""
    ordered = np.sort(probabilities, axis=None)[::-1].astype(float)
    hits = ordered.cumsum()
    return ordered, 2 * hits / (np.arange(1, len(hits) + 1) + hits[-1]), float(hits[-1])


def micro_f1_threshold(probabilities: np.ndarray, is_level_known: bool = True) -> float:
    """Half the highest expected micro-F1 is the threshold that gives it (Lipton, Elkan and Naryanaswamy 2014).

    Wrong marks look like right ones about fewer labels, and sets that are too small cost more than large ones. So
    where marks alone set the probabilities' level and show little, the threshold is lowered to give larger sets.
    """
    ordered, curve, _ = _expected_f1(probabilities)
    (n_rows, n_labels) = probabilities.shape
    f1 = float(curve.max())
    size = np.count_nonzero(ordered > f1 / 2)
    shortfall = n_rows * min(constants.HEDGED_SET_SIZE, constants.HEDGED_SET_SHARE * n_labels) - size
    added = 0 if is_level_known else int(shortfall * (1 - constants.CLARITY_BY_F1(f1)))
    return float(ordered[size + added]) if added > 0 else f1 / 2


def firmer_threshold(probabilities: np.ndarray) -> float | None:
    """For probabilities that rest on descriptions, in place of a threshold that would tag far too much.

    Rows that match no description all get about one probability. With few labels it may lie just above the threshold,
    and tagging them all then adds next to nothing to the expected F1, and costs much if they are in fact noes.
    """
    ordered, f1, total = _expected_f1(probabilities)
    expected = min(int(total), len(ordered) - 1)
    is_flat = f1.argmax() > constants.TOO_MANY_TAGS * total and f1[expected] > constants.NEARLY_THE_BEST_F1 * f1.max()
    return float(ordered[expected]) if is_flat else None


def set_fields(
    probabilities: np.ndarray, rule: str | None, threshold: float | None, is_level_known: bool, noise: float
) -> Any:
    """A ProbabilityScorer's fields, from a sample's (n, K) probabilities and what the user chose."""
    # The marks' `noise` is uncertain, and sets that must make few mistakes do not count on it.
    hamming = hamming_threshold((1 - noise) * probabilities) / (1 - noise)
    if threshold is None:
        threshold = hamming if rule == "hamming" else micro_f1_threshold(probabilities, is_level_known)
    return {"set_rule": rule or SET_RULES[0], "threshold": threshold, "hamming_threshold": hamming}


def first_label_share(cardinality: float) -> float:
    """The share of the threshold that a row's likeliest label must pass.

    Labels are fitted one by one, so they do not know that a row which fits no other label probably has this one. That
    holds only where most rows have a label.
    """
    return 1 - constants.FIRST_LABEL_EASING * constants.EASING_BY_CARDINALITY(cardinality)


class ProbabilityScorer(Scorer):
    """Scores are logits, which keep their order where probabilities would round to 0 or 1."""

    threshold: float
    set_rule: str
    hamming_threshold: float | None  # None in files before version 3, whose `threshold` is that one
    first_share: float
    gives_probabilities: ClassVar[bool] = True

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """(n, K) probabilities."""
        return expit(scores, dtype=np.float64)

    def sets(self, scores: np.ndarray) -> np.ndarray:
        """(n, K): the labels above the threshold, or those for "f1" if the model was fitted with `sets="f1"`."""
        if self.set_rule == "f1":
            return self.sets_for("f1", scores)
        probabilities = self.confidences(scores)
        chosen = probabilities > self.threshold
        first = (np.arange(len(scores)), scores.argmax(1))
        chosen[first] = probabilities[first] > self.first_share * self.threshold
        return chosen

    def sets_for(self, aim: str, scores: np.ndarray) -> np.ndarray:
        """(n, K). For "f1", each row's k likeliest, for the k that maximises 2 E[hits] / (k + E[true size])."""
        probabilities = self.confidences(scores)
        if aim == "hamming":
            return probabilities > (self.hamming_threshold or self.threshold)
        ordered = -np.sort(-probabilities, axis=1)
        hits = ordered.cumsum(1)
        last = (hits / (np.arange(1, scores.shape[1] + 1) + hits[:, -1:])).argmax(1)
        return probabilities >= np.take_along_axis(ordered, last[:, None], axis=1)
