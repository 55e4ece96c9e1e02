"""Paired tests between two methods on the same folds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtr

LEVEL = 0.05
SEEDS_FOR_A_SEED_TEST = 5
TESTS = ("paired", "corrected")


def mean_and_std(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def p_value(differences: np.ndarray, test_to_train: float = 0.0) -> float:
    """Two-sided paired t-test. A ratio of test to training rows gives Nadeau and Bengio's correction."""
    if len(differences) < 2 or np.abs(differences).max() < 1e-12:
        return 1.0
    variance = differences.var(ddof=1) * (1 / len(differences) + test_to_train)
    if variance == 0:
        return 0.0
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / math.sqrt(variance)))


def compare(first: Mapping[int, np.ndarray], second: Mapping[int, np.ndarray], n_folds: int, test: str) -> str | None:
    """Whether `first` is "higher" or "lower" than `second`, or a "tie"; None if they cannot be tested.

    Both map a seed to its folds' figures. Folds share one draw of the marks, so seeds and folds are
    never pooled: enough seeds are tested by their means, and otherwise the lowest seed by its folds.
    """
    seeds = sorted(first.keys() & second.keys())
    if len(seeds) >= SEEDS_FOR_A_SEED_TEST:
        differences, correction = np.array([first[seed].mean() - second[seed].mean() for seed in seeds]), 0.0
    elif seeds and len(first[seeds[0]]) > 1:
        differences = first[seeds[0]] - second[seeds[0]]
        correction = 1 / (n_folds - 1) if test == "corrected" else 0.0
    else:
        return None
    if p_value(differences, correction) >= LEVEL:
        return "tie"
    return "higher" if differences.mean() > 0 else "lower"
