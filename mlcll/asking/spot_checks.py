"""Drawing spot checks: random questions with a known probability of being asked, from which quality is estimated."""

import math

import numpy as np

from mlcll.asking.choice import Item, Screen, draw_distinct

SPOT_CHECK_SHARE = 0.15  # of all questions
# The share of the draws that fall on predicted labels. Missed labels are scattered widely, so they need the rest.
_ON_PREDICTED = 0.2
# A label that is not predicted has the weight (probability + floor) ** power. A higher power would meet more missed
# labels, but say nothing of the unlikely cells. The floor lets every cell be drawn.
_MISS_POWER = 1.1
_MISS_FLOOR = 0.002
# The largest weight of a predicted label, so that a handful of them does not draw their whole share.
_MOST_PREDICTED_WEIGHT = 10.0


def _inclusion_probabilities(weights: np.ndarray, count: int) -> np.ndarray:
    """Return probabilities that add up to `count`, in proportion to the weights except that none exceeds 1."""
    ordered = np.sort(weights)[::-1]
    # Entry i is the scale that would be right if the i largest weights were capped at 1.
    scales = (count - np.arange(count)) / ordered[::-1].cumsum()[::-1][:count]
    return np.minimum(1, weights * scales.max())


def _sampling_weights(probabilities: np.ndarray, predicted: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    open_predicted = predicted & is_open
    miss_weights = (probabilities + _MISS_FLOOR) ** _MISS_POWER * (~predicted & is_open)
    predicted_total = miss_weights.sum() * _ON_PREDICTED / (1 - _ON_PREDICTED)
    predicted_weight = min(predicted_total / max(open_predicted.sum(), 1), _MOST_PREDICTED_WEIGHT) or 1.0
    return miss_weights + open_predicted * np.float32(predicted_weight)


def draw_spot_checks(
    probabilities: np.ndarray,
    predicted: np.ndarray,
    is_open: np.ndarray,
    count: int,
    rng: np.random.Generator,
    per_row: int = 1,
) -> list[Screen]:
    """Draw about `count` questions. Each had the probability 1 / `one_in` of falling where it did.

    The arrays are (n, K).
    """
    weights = _sampling_weights(probabilities, predicted, is_open)
    row_totals = weights.sum(1, dtype=float)
    if per_row == 1:
        rows, labels = np.unravel_index(draw_distinct(weights.ravel(), count, rng), weights.shape)
        one_in = np.rint(row_totals.sum() / weights[rows, labels]).astype(int)
        return [[item] for item in map(Item, rows.tolist(), labels.tolist(), one_in.tolist())]

    screens = []
    for row in draw_distinct(row_totals, math.ceil(count / per_row), rng).tolist():
        labels = rng.permutation(np.flatnonzero(weights[row]))
        size = min(per_row, len(labels))
        inclusion = _inclusion_probabilities(weights[row, labels].astype(float), size)
        # Systematic sampling (Madow 1949), which gives each label exactly its inclusion probability.
        drawn = np.unique(np.searchsorted(inclusion.cumsum()[:-1], rng.random() + np.arange(size)))
        one_in = np.rint(size * row_totals.sum() / row_totals[row] / inclusion[drawn]).astype(int)
        questions = zip(labels[drawn].tolist(), one_in.tolist(), strict=True)
        screens.append(sorted(Item(row, label, rarity) for label, rarity in questions))
    return screens
