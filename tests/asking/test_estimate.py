import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from mlcll.asking.choice import draw_distinct
from mlcll.asking.estimate import CellCounts, SpotChecks
from mlcll.asking.spot_checks import draw_spot_checks


def population(boldness):
    """True labels, and a model whose logits are `boldness` times what they should be."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-4.5, 3, (1500, 10))
    return rng.random(logits.shape) < expit(logits), expit(boldness * logits).astype(np.float32)


def judge(truth, probabilities, count, seed, per_row=1):
    drawn = draw_spot_checks(
        probabilities, probabilities > 0.5, np.ones_like(truth), count, np.random.default_rng(seed), per_row
    )
    rows, labels, one_in = np.concatenate(drawn).T
    return SpotChecks(truth[rows, labels], one_in, probabilities[rows, labels], rows), (rows, labels)


def counts(probabilities, predicted):
    return CellCounts(0, predicted.sum(), (1 - probabilities[predicted]).sum(), probabilities[~predicted].sum())


def test_meeting_no_miss_does_not_read_as_finding_everything():
    truth, probabilities = population(1)
    predicted = probabilities > 0.5
    runs = (judge(truth, probabilities, 15, seed) for seed in range(20))
    checks, cells = next((own, cells) for own, cells in runs if not (truth & ~predicted)[cells].any())
    recall = checks.estimate(counts(probabilities, predicted), predicted[cells]).recall
    assert recall.value == pytest.approx((truth & predicted).sum() / truth.sum(), abs=0.15)


@pytest.mark.parametrize("boldness", [0.6, 1, 2.5])
@pytest.mark.parametrize("per_row", [1, 5])
def test_intervals_hold_the_truth_even_for_a_miscalibrated_model(boldness, per_row):
    truth, probabilities = population(boldness)
    predicted = probabilities > 0.5
    true = (predicted & truth).sum() / np.array([predicted.sum(), truth.sum()])
    runs = []
    for seed in range(60):
        checks, cells = judge(truth, probabilities, 150 if per_row == 1 else 300, seed, per_row)
        estimate = checks.estimate(counts(probabilities, predicted), predicted[cells])
        runs.append([estimate.precision, estimate.recall])
    value, low, high = np.array(runs).transpose(2, 0, 1)
    assert (((low <= true) & (true <= high)).mean(0) >= 0.85).all()
    assert value.mean(0) == pytest.approx(true, abs=0.05 if boldness == 1 else 0.12)
    assert ((high - low).mean(0) < 0.45).all()


def test_the_trend_tells_a_gain_from_none():
    truth, probabilities = population(1)
    checks, cells = judge(truth, probabilities, 300, seed=0)
    good, timid = ((counts(probabilities, own), own[cells]) for own in (probabilities > 0.5, probabilities > 0.97))
    assert checks.trend(timid, good) == "rising"
    assert checks.trend(good, good) == "level"


def test_one_in_is_the_chance_of_the_draw():
    probabilities, rng = np.array([[0.9, 0.3], [0.1, 0.6]], np.float32), np.random.default_rng(0)
    is_open, sums = np.array([[True, True], [True, False]]), np.zeros((2, 2))
    probabilities, is_open = np.tile(probabilities, (10, 1)), np.tile(is_open, (10, 1))
    for _ in range(3000):
        (((row, label, one_in),),) = draw_spot_checks(probabilities, probabilities > 0.5, is_open, 1, rng)
        sums[row % 2, label] += one_in / 3000
    assert sums == pytest.approx(np.array([[10, 10], [10, 0]]), rel=0.15)


@given(st.lists(st.sampled_from([0.0, 1e-9, 1.0, 50.0]), max_size=12), st.integers(0, 15))
def test_draws_are_distinct_and_possible(weights, count):
    drawn = draw_distinct(np.array(weights), count, np.random.default_rng(0))
    assert len(set(drawn)) == len(drawn) == min(count, np.count_nonzero(weights))
    assert all(weights[index] for index in drawn)


@pytest.mark.parametrize("per_row", [2, 4, 9])
def test_on_screens_too_each_question_stands_for_one_in_cells(per_row):
    rng, sums = np.random.default_rng(0), np.zeros((2, 5))
    probabilities = np.tile(np.array([[0.9, 0.3, 0.2, 0.05, 0.1], [0.1, 0.6, 0.1, 0.3, 0.02]], np.float32), (10, 1))
    for _ in range(3000):
        (screen,) = draw_spot_checks(probabilities, probabilities > 0.5, probabilities > 0, 1, rng, per_row)
        assert len({item.row for item in screen}) == 1
        assert len({item.label for item in screen}) == min(per_row, 5)
        for row, label, one_in in screen:
            sums[row % 2, label] += one_in / len(screen) / 3000
    assert sums == pytest.approx(np.full((2, 5), 10), rel=0.2)
