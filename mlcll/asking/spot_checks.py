"""Drawing spot checks: questions whose chance of being asked is known."""

import numpy as np

from mlcll.asking.choice import Item, Screen, draw_distinct

SPOT_CHECK_SHARE = 0.15
# Misses are scattered over many unlikely cells, so they need more draws than the predicted cells do.
_ON_PREDICTED = 0.2
# A higher power would meet more misses, but say nothing of the unlikely cells. The floor gives every cell a chance.
_MISS_POWER = 1.1
_MISS_FLOOR = 0.002
_HEAVIEST_HIT = 10.0  # against a sure miss, so that a handful of predicted cells does not draw their whole share


def _inclusion_chances(weights: np.ndarray, count: int) -> np.ndarray:
    """In proportion to the weights, but at most 1, and adding up to `count`."""
    ordered = np.sort(weights)[::-1]
    factors = (count - np.arange(count)) / ordered[::-1].cumsum()[::-1][:count]  # if so many are certain
    return np.minimum(1, weights * factors.max())


def draw_spot_checks(
    probabilities: np.ndarray,
    predicted: np.ndarray,
    is_open: np.ndarray,
    count: int,
    rng: np.random.Generator,
    per_row: int = 1,
) -> list[Screen]:
    """About `count` questions. Each had the chance 1 / `one_in` of falling where it did. Arrays are (n, K)."""
    hits = predicted & is_open
    misses = (probabilities + _MISS_FLOOR) ** _MISS_POWER * (~predicted & is_open)
    each_hit = min(misses.sum() * _ON_PREDICTED / (1 - _ON_PREDICTED) / max(hits.sum(), 1), _HEAVIEST_HIT) or 1.0
    weights = misses + hits * np.float32(each_hit)
    screens = []
    totals = weights.sum(1, dtype=float)
    if per_row == 1:
        rows, labels = np.unravel_index(draw_distinct(weights.ravel(), count, rng), weights.shape)
        one_in = np.rint(totals.sum() / weights[rows, labels]).astype(int)
        return [[Item(*own)] for own in zip(rows.tolist(), labels.tolist(), one_in.tolist(), strict=True)]
    for row in draw_distinct(totals, -(-count // per_row), rng).tolist():
        labels = rng.permutation(np.flatnonzero(weights[row]))
        size = min(per_row, len(labels))
        chances = _inclusion_chances(weights[row, labels].astype(float), size)
        # Systematic sampling (Madow 1949), which gives each label exactly its chance.
        drawn = np.unique(np.searchsorted(chances.cumsum()[:-1], rng.random() + np.arange(size)))
        one_in = np.rint(size * totals.sum() / totals[row] / chances[drawn]).astype(int)
        screens.append(sorted(Item(row, *own) for own in zip(labels[drawn].tolist(), one_in.tolist(), strict=True)))
    return screens
