"""Choosing the prior from the marks: a walk over a grid, by leave-one-out likelihood."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import softmax

from mlcll.methods.auto.posterior import Prior

# Each value with its log prior probability.
_EXPLAINED = {0.2: -2.5, 0.4: 0.0, 0.65: 0.0, 0.9: 0.0, 0.97: -3.0}
_LABEL_SPREAD = {0.05: 0.0, 0.2: 0.0, 0.7: -1.0}
_RARE_SHARE = {0.05: 0.0, 0.15: -2.0, 0.4: -4.0}
_CARDINALITY_RATIO = 1.35
# The likelihood is flat toward large cardinalities, and real rows have few labels.
_CARDINALITY_DECAY = 3.0
# Below 1, because the likelihood is noisy and the model is not exactly right.
_TRUST = 0.6
_WITHIN = 1.5
_MOST_FITS = 32

Point = tuple[int, ...]


def highest_cardinality(mask: np.ndarray) -> float:
    n_labels = mask.shape[1]
    return float(min(0.7 * n_labels, n_labels - mask.sum() / len(mask)))


def _cardinalities(highest: float) -> dict[float, float]:
    count = 1 + int(math.log(max(highest, 1)) / math.log(_CARDINALITY_RATIO))
    return {(value := _CARDINALITY_RATIO**step): -_CARDINALITY_DECAY * math.log(value) for step in range(count)}


def choose_prior(log_likelihood: Callable[[Prior], float], mask: np.ndarray, cardinality: float | None) -> Prior:
    """The posterior mean of the grid points visited."""
    cardinalities = {cardinality: 0.0} if cardinality else _cardinalities(highest_cardinality(mask))
    axes = [list(axis.items()) for axis in (cardinalities, _EXPLAINED, _LABEL_SPREAD, _RARE_SHARE)]
    merits: dict[Point, float] = {}

    def settings(point: Point) -> np.ndarray:
        return np.array([axis[index] for axis, index in zip(axes, point, strict=True)]).T

    def neighbours(point: Point) -> Iterator[Point]:
        for position, axis in enumerate(axes):
            for index in (point[position] + 1, point[position] - 1):
                other = (*point[:position], index, *point[position + 1 :])
                if 0 <= index < len(axis) and other not in merits:
                    yield other

    point: Point | None = (len(cardinalities) // 3, 2, 1, 0)
    while point and len(merits) < _MOST_FITS:
        values, log_priors = settings(point)
        merits[point] = _TRUST * (log_likelihood(Prior(*values.tolist())) + log_priors.sum())
        promising = sorted((p for p in merits if merits[p] >= max(merits.values()) - _WITHIN), key=lambda p: -merits[p])
        point = next((other for p in promising for other in neighbours(p)), None)
    values = np.array([settings(point)[0] for point in merits])
    return Prior(*(softmax(list(merits.values())) @ values).tolist())
