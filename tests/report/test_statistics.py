import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mlcll.report.statistics import cliques, compare, critical_difference, friedman_p_value, p_value

STEPS = np.array([0.01, 0.012, 0.011])


@given(st.integers(0, 999), st.integers(2, 12))
def test_the_t_tests_equal_scipy(seed, n):
    first, second = np.random.default_rng(seed).random((2, n))
    paired = stats.ttest_rel(first, second)
    assert p_value(first - second) == pytest.approx(paired.pvalue)
    corrected = abs(paired.statistic) * np.sqrt((1 / n) / (1 / n + 1 / 9))
    assert p_value(first - second, 1 / 9) == pytest.approx(2 * stats.t.sf(corrected, n - 1))


def test_identical_columns_tie_and_a_constant_gap_does_not():
    assert compare({0: STEPS}, {0: STEPS}, 3, "paired") == "tie"
    assert compare({0: np.full(3, 0.5)}, {0: np.full(3, 0.25)}, 3, "corrected") == "higher"
    assert compare({0: STEPS[:1]}, {0: STEPS[1:2]}, 10, "paired") is None


def test_seeds_and_folds_are_never_pooled():
    # Pooled, these 50 differences would be significant; their five seed means are not.
    gaps = {seed: gap + np.linspace(0, 1e-4, 10) for seed, gap in enumerate([0.02, 0.03, -0.015, 0.02, -0.005])}
    zeros = dict.fromkeys(gaps, np.zeros(10))
    assert p_value(np.concatenate(list(gaps.values()))) < 0.05
    assert compare(gaps, zeros, 10, "paired") == "tie"
    assert compare({seed: gaps[seed] for seed in (0, 2)}, zeros, 10, "paired") == "higher"


@given(st.integers(0, 999), st.integers(2, 9), st.integers(3, 6))
def test_the_friedman_test_equals_scipy_with_ties(seed, n_datasets, n_methods):
    values = np.random.default_rng(seed).integers(4, size=(n_datasets, n_methods))
    expected = stats.friedmanchisquare(*values.T).pvalue if np.ptp(values, axis=1).any() else 1
    assert friedman_p_value(stats.rankdata(values, axis=1)) == pytest.approx(expected)


def test_the_critical_difference_of_demsars_example():
    # Four methods on 14 datasets; his Table 5 gives q = 2.569.
    assert critical_difference(14, 4) == pytest.approx(2.569 * np.sqrt(4 * 5 / (6 * 14)), abs=1e-3)


@given(st.lists(st.integers(0, 20), min_size=2, max_size=8), st.integers(1, 12))
def test_a_bar_joins_exactly_the_pairs_within_the_difference(ranks, difference):
    ranks = np.sort(ranks)
    bars = cliques(ranks, difference)
    for low, high in zip(*np.triu_indices(len(ranks), 1), strict=True):
        assert any(a <= low and high <= b for a, b in bars) == (ranks[high] - ranks[low] < difference)
    assert not any(a <= c and d <= b for a, b in bars for c, d in bars if (a, b) != (c, d))
