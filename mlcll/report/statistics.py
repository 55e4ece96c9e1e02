"""Tests between two methods on the same folds, and among many on the same datasets."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtrc, stdtr

LEVEL = 0.05
SEEDS_FOR_A_SEED_TEST = 5
TESTS = {"paired": "paired t-test", "corrected": "Nadeau-Bengio corrected t-test"}


def mean_and_std(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def p_value(differences: np.ndarray, test_to_train: float = 0.0) -> float:
    """Return the p-value of a two-sided paired t-test.

    Giving the ratio of test rows to training rows applies Nadeau and Bengio's correction.
    """
    if len(differences) < 2 or np.abs(differences).max() < 1e-12:
        return 1.0
    variance = differences.var(ddof=1) * (1 / len(differences) + test_to_train)
    if variance == 0:
        return 0.0
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / math.sqrt(variance)))


def name_of_test(n_seeds: int, n_folds_run: int, n_folds: int, test: str) -> str:
    """Return the name of the test that `compare` runs, or "" if it can run none."""
    if n_seeds < SEEDS_FOR_A_SEED_TEST:
        return TESTS[test] if n_seeds > 0 and n_folds_run > 1 else ""
    over_seeds = f"{TESTS['paired']} of the seeds' means"
    return f"{TESTS[test]} over all folds, and {over_seeds}" if test == "corrected" and n_folds > 1 else over_seeds


def compare(first: Mapping[int, np.ndarray], second: Mapping[int, np.ndarray], n_folds: int, test: str) -> str | None:
    """Whether `first` is "higher" or "lower" than `second`, or a "tie"; None if they cannot be tested.

    Both map a seed to the metric on each of its folds. The folds of one seed share a draw of the evidence, so they are
    not independent. With enough seeds, the seeds' means are tested; otherwise the folds of the lowest seed are.
    All seeds share the dataset's rows, so the corrected test also requires a difference over all their folds.
    `n_folds` is 1 for a dataset's own split.
    """
    seeds = sorted(first.keys() & second.keys())
    if not seeds or not name_of_test(len(seeds), len(first[seeds[0]]), n_folds, test):
        return None
    has_seeds = len(seeds) >= SEEDS_FOR_A_SEED_TEST
    differences = np.array([first[seed] - second[seed] for seed in (seeds if has_seeds else seeds[:1])])
    p = p_value(differences.mean(1) if has_seeds else differences[0])
    if test == "corrected" and n_folds > 1:
        p = max(p, p_value(differences.ravel(), 1 / (n_folds - 1)))
    if p >= LEVEL:
        return "tie"
    return "higher" if differences.mean() > 0 else "lower"


def friedman_p_value(ranks: np.ndarray) -> float:
    """Return the Friedman test's p-value for (datasets, methods) ranks. Unlike SciPy's, it takes two methods too."""
    centred = ranks - ranks.mean()
    spread = np.square(centred).sum()
    freedom = ranks.shape[1] - 1
    return float(chdtrc(freedom, freedom * np.square(centred.sum(0)).sum() / spread)) if spread else 1.0


def critical_difference(n_datasets: int, n_methods: int) -> float:
    """Return the gap between two mean ranks that Nemenyi's test finds significant (Demšar, JMLR 2006)."""
    from scipy.stats import studentized_range  # imported late, because it takes half a second

    spread = math.sqrt(n_methods * (n_methods + 1) / (12 * n_datasets))
    return float(studentized_range.ppf(1 - LEVEL, n_methods, np.inf)) * spread


def cliques(mean_ranks: np.ndarray, difference: float) -> list[tuple[int, int]]:
    """Return the first and last index of each longest run of sorted mean ranks that the test cannot tell apart."""
    ends = np.searchsorted(mean_ranks, mean_ranks + difference) - 1
    return [(start, int(end)) for start, end in enumerate(ends) if end > start and (not start or end > ends[start - 1])]
