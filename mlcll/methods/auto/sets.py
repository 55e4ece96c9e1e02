"""From probabilities to sets of labels."""

from typing import ClassVar, NamedTuple, TypedDict

import numpy as np
from scipy.special import expit

from mlcll.core.structure import Structure
from mlcll.methods.auto import constants
from mlcll.methods.base import Scorer

SET_RULES = ("micro_f1", "hamming", "f1")
_HAMMING_THRESHOLDS = np.linspace(0.5, constants.LOWEST_HAMMING_THRESHOLD, 23)


class Grounds(NamedTuple):
    """What a fit's probabilities rest on, which says in what way they may be off."""

    cardinality: float
    is_level_from_marks: bool  # marks are the only evidence of how many labels a row has
    mark_noise: float
    has_descriptions: bool
    has_answers_on_texts: bool


class Thresholds(TypedDict):
    """The fields of a `ProbabilityScorer`."""

    set_rule: str
    threshold: float
    hamming_threshold: float
    first_label_share: float


def choose_thresholds(
    probabilities: np.ndarray, grounds: Grounds, rule: str | None, threshold: float | None
) -> Thresholds:
    """Choose from a sample's (n, K) probabilities, unless the user gave a `rule` or a `threshold` that decides."""
    rule = rule or "micro_f1"
    # The marks' noise is uncertain, and sets that must make few mistakes should not count on it.
    certain = 1 - grounds.mark_noise if grounds.is_level_from_marks else 1
    for_hamming = hamming_threshold(certain * probabilities) / certain
    first_label_share = 1.0
    if threshold is None and rule == "micro_f1":
        if grounds.has_answers_on_texts:
            first_label_share = _first_label_share(grounds.cardinality)
        if grounds.has_descriptions:
            threshold = _firmer_threshold(probabilities)
    if threshold is None:
        is_level_known = not grounds.is_level_from_marks
        threshold = for_hamming if rule == "hamming" else micro_f1_threshold(probabilities, is_level_known)
    return Thresholds(
        set_rule=rule, threshold=threshold, hamming_threshold=for_hamming, first_label_share=first_label_share
    )


def hamming_threshold(probabilities: np.ndarray) -> float:
    """Return the lowest threshold that keeps most of what one half gains in Hamming loss over predicting nothing."""
    likely = probabilities[probabilities > _HAMMING_THRESHOLDS[-1]]
    gains = np.array([(2 * likely[likely > threshold] - 1).sum() for threshold in _HAMMING_THRESHOLDS])
    return float(_HAMMING_THRESHOLDS[gains >= constants.HAMMING_GAIN_KEPT * gains[0]][-1]) if gains[0] else 0.5


def _expected_f1(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the probabilities from the highest down, the expected micro-F1 of tagging down to each, and their sum."""
    ordered = np.sort(probabilities, axis=None)[::-1].astype(float)
    hits = ordered.cumsum()
    return ordered, 2 * hits / (np.arange(1, len(hits) + 1) + hits[-1]), float(hits[-1])


def micro_f1_threshold(probabilities: np.ndarray, is_level_known: bool = True) -> float:
    """Return half the highest expected micro-F1, the threshold that gives it (Lipton, Elkan and Naryanaswamy 2014).

    Wrong marks look like right ones about fewer labels, and sets that are too small cost more than large ones. So
    where marks alone set the probabilities' level and show little, the threshold is lowered to give larger sets.
    """
    ordered, curve, _ = _expected_f1(probabilities)
    best_f1 = float(curve.max())
    if not is_level_known:
        n_rows, n_labels = probabilities.shape
        n_tags = np.count_nonzero(ordered > best_f1 / 2)
        shortfall = n_rows * min(constants.HEDGED_SET_SIZE, constants.HEDGED_SET_SHARE * n_labels) - n_tags
        n_added = int(shortfall * (1 - constants.CLARITY_BY_F1(best_f1)))
        if n_added > 0:
            return float(ordered[n_tags + n_added])
    return best_f1 / 2


def _firmer_threshold(probabilities: np.ndarray) -> float | None:
    """Return the threshold that gives as many tags as there are expected labels, if the usual one tags far more.

    Rows that match no description all get about one probability. With few labels it may lie just above the threshold,
    and tagging them all then adds next to nothing to the expected F1, and costs much if they are in fact noes.
    """
    ordered, f1, total = _expected_f1(probabilities)
    expected = min(int(total), len(ordered) - 1)
    is_flat = f1.argmax() > constants.TOO_MANY_TAGS * total and f1[expected] > constants.NEARLY_THE_BEST_F1 * f1.max()
    return float(ordered[expected]) if is_flat else None


def _first_label_share(cardinality: float) -> float:
    """Return the share of the threshold that a row's likeliest label must pass.

    Labels are fitted one by one, so they do not know that a row which fits no other label probably has this one. That
    holds only where most rows have a label.
    """
    return 1 - constants.FIRST_LABEL_EASING * constants.EASING_BY_CARDINALITY(cardinality)


class ProbabilityScorer(Scorer):
    """A scorer whose scores are logits, which keep their order where probabilities would round to 0 or 1."""

    set_rule: str
    threshold: float
    hamming_threshold: float
    first_label_share: float  # of the threshold, which a row's likeliest label must pass
    gives_probabilities: ClassVar[bool] = True

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """Return (n, K) probabilities."""
        return expit(scores, dtype=np.float64)

    @property
    def label_structure(self) -> Structure | None:
        """Which of its labels exclude or imply each other."""
        return None

    def _structure_for(self, scores: np.ndarray) -> Structure | None:
        """Return the structure, unless the scores are of merged labels. Their tagger has a structure of its own."""
        structure = self.label_structure
        return structure if structure and len(structure.parents) == scores.shape[1] else None

    def sets(self, scores: np.ndarray) -> np.ndarray:
        """Return the (n, K) labels above the threshold, or each row's best set if fitted with `sets="f1"`."""
        if self.set_rule == "f1":
            return self.sets_for("f1", scores)
        structure = self._structure_for(scores)
        probabilities = self.confidences(scores)
        chosen = probabilities > self.threshold
        without_parents = np.where(structure.is_parent, -np.inf, scores) if structure else scores
        first = (np.arange(len(scores)), without_parents.argmax(1))
        chosen[first] = probabilities[first] > self.first_label_share * self.threshold
        return structure.consistent_sets(chosen, scores) if structure else chosen

    def sets_for(self, aim: str, scores: np.ndarray) -> np.ndarray:
        """Return (n, K) sets that aim at "hamming" or "f1".

        For "f1", a row gets its k likeliest labels, for the k that maximises 2 E[hits] / (k + E[true size]).
        """
        probabilities = self.confidences(scores)
        if aim == "hamming":
            chosen = probabilities > self.hamming_threshold
        else:
            ordered = -np.sort(-probabilities, axis=1)
            hits = ordered.cumsum(1)
            last = (hits / (np.arange(1, scores.shape[1] + 1) + hits[:, -1:])).argmax(1)
            chosen = probabilities >= np.take_along_axis(ordered, last[:, None], axis=1)
        structure = self._structure_for(scores)
        return structure.consistent_sets(chosen, scores) if structure else chosen
