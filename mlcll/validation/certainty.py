"""How likely a row's whole predicted set is to be right: a logistic regression, which an audit trains.

The model's own probabilities treat labels as independent, and do not know which labels it tends to get wrong.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mlcll.core.seeds import generator
from mlcll.core.storable import Storable
from mlcll.core.structure import NONE, Structure

_SET_SIZES = 4  # none, one, two, and more
_SUREST = 1e-4
# The prior's standard deviations: of the slopes on the three logits, of each size's intercept, and of each label's.
_SLOPE_SCALE = 0.5
_SIZE_SCALE = 2.0
_LABEL_SCALE = 0.7
_USUAL_SLOPE = 0.5  # on the logit of the set's own probability
_NEWTON_STEPS = 10
_N_LOGITS = 3
_FOLDS = 5


def set_probabilities(probabilities: np.ndarray, sets: np.ndarray, structure: Structure | None) -> np.ndarray:
    """Return, for each row of (n, K) probabilities, the probability that its set is the true one."""
    factors = np.where(sets, probabilities, 1 - probabilities)
    if not structure:
        return np.asarray(factors.prod(1))
    # A cell that follows from the set's other cells adds no doubt of its own.
    has_parent = structure.parents != NONE
    lacks_parent = has_parent & ~sets[:, structure.parents]
    has_child = sets @ structure.ancestry > sets
    is_free = ~(lacks_parent | has_child | structure.rivals(sets))
    is_refused_in_group = is_free & ~sets & (structure.groups != NONE)
    none_of_groups = (1 - (probabilities * is_refused_in_group) @ structure.members).clip(min=0)
    return np.asarray(np.where(is_free & ~is_refused_in_group, factors, 1).prod(1) * none_of_groups.prod(1))


def _features(probabilities: np.ndarray, sets: np.ndarray, structure: Structure | None) -> np.ndarray:
    """Return (n, 7 + K). What they are is part of the model format."""
    weakest_given = np.where(sets.any(1), np.where(sets, probabilities, 1).min(1), 0.5)
    strongest_refused = np.where(sets, 0, probabilities).max(1)
    chances = np.column_stack([set_probabilities(probabilities, sets, structure), weakest_given, strongest_refused])
    sizes = np.eye(_SET_SIZES)[sets.sum(1).clip(max=_SET_SIZES - 1)]
    return np.hstack([logit(chances.clip(_SUREST, 1 - _SUREST)), sizes, sets])


def _likeliest_weights(features: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    n_labels = features.shape[1] - _N_LOGITS - _SET_SIZES
    scales = np.repeat([_SLOPE_SCALE, _SIZE_SCALE, _LABEL_SCALE], [_N_LOGITS, _SET_SIZES, n_labels])
    weights = np.zeros(len(scales))
    weights[0] = _USUAL_SLOPE
    is_used = features.any(0)
    design = features[:, is_used] * scales[is_used]
    offsets = features @ weights
    deviations = np.zeros(design.shape[1])  # from the prior's mean, in its standard deviations
    for _ in range(_NEWTON_STEPS):
        chances = expit(offsets + design @ deviations)
        hessian = design.T * (chances * (1 - chances)) @ design + np.eye(len(deviations))
        step = np.linalg.solve(hessian, design.T @ (is_right - chances) - deviations)
        deviations += step / max(1, np.abs(design @ step).mean())  # a long step could overshoot
    weights[is_used] += deviations * scales[is_used]
    return weights


@dataclass(frozen=True)
class Certainty(Storable, tag="certainty"):
    weights: np.ndarray

    def __call__(self, probabilities: np.ndarray, sets: np.ndarray, structure: Structure | None) -> np.ndarray:
        """Return (n,) certainties, from (n, K) probabilities and predicted sets."""
        return np.asarray(expit(_features(probabilities, sets, structure) @ self.weights))

    @classmethod
    def fit(
        cls, probabilities: np.ndarray, sets: np.ndarray, structure: Structure | None, is_right: np.ndarray
    ) -> tuple["Certainty", np.ndarray]:
        """Return the fitted regression, and the rows' cross-validated certainties, which are like those of new rows.

        Leaving one row out at a time would not do: labels that were lucky in the audit would still rank first.
        """
        features = _features(probabilities, sets, structure)
        folds = generator(0, "certainty").permutation(len(sets)) % _FOLDS
        by_fold = np.array(
            [_likeliest_weights(features[folds != fold], is_right[folds != fold]) for fold in range(_FOLDS)]
        )
        return cls(by_fold.mean(0)), expit((features * by_fold[folds]).sum(1))
