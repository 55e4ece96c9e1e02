import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from mlcll import Asker, Tagger
from mlcll.asking.choice import draw_distinct
from mlcll.asking.spot_checks import draw_spot_checks
from mlcll.validation.estimate import Interval, LabelEstimate, estimate
from mlcll.validation.recalibration import Judged


def population(boldness):
    """True labels, and a model whose logits are `boldness` times what they should be."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-3.5, 3, (1500, 10))
    return rng.random(logits.shape) < expit(logits), expit(boldness * logits).astype(np.float32)


def judge(truth, probabilities, count, seed, per_row=1, error=0):
    rng, predicted, logits = (
        np.random.default_rng(seed),
        probabilities > 0.4,
        logit(probabilities.astype(float)).clip(-30, 30),
    )
    rows, labels, _ = np.concatenate(draw_spot_checks(probabilities, predicted, truth | True, count, rng, per_row)).T
    said = truth[rows, labels] ^ (rng.random(len(rows)) < error)
    judged = Judged(logits[rows, labels], predicted[rows, labels], labels, said, rows >= 0, 0.0 * rows)
    true = (predicted & truth).sum() / np.array([predicted.sum(), truth.sum()])
    return estimate(logits, predicted, judged, list("abcdefghij")), judged, true


def test_meeting_no_miss_does_not_read_as_finding_everything():
    runs = (judge(*population(1), 15, seed) for seed in range(50))
    found, _, true = next(run for run in runs if not (run[1].is_yes & ~run[1].predicted).any())
    assert found.recall.value == pytest.approx(true[1], abs=0.1)


@pytest.mark.parametrize(("boldness", "error"), [(0.8, 0), (1, 0), (1.15, 0), (0.8, 0.08)])
@pytest.mark.parametrize("per_row", [1, 5])
@pytest.mark.slow
def test_intervals_hold_the_truth_for_a_miscalibrated_model_and_wrong_answers(boldness, error, per_row):
    runs = [judge(*population(boldness), 300, seed, per_row, error) for seed in range(15)]
    true, (value, low, high) = (
        runs[0][2],
        np.array([[estimate.precision, estimate.recall] for estimate, *_ in runs]).transpose(2, 0, 1),
    )
    assert (((low <= true) & (true <= high)).mean(0) >= 0.8).all()
    assert value.mean(0) == pytest.approx(true, abs=0.07)
    assert ((high - low).mean(0) < 0.3).all()


def test_little_knowledge_is_a_range_and_nothing_is_shown_as_certain():
    assert str(Interval(0.6, 0.4, 0.8)) == "40% to 80%"
    assert str(Interval(0.998, 0.97, 1)) == "99% (97% to 100%)"


@pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_memory_of_random_answers_is_no_skill(worlds, seed):
    world, rng = worlds(200), np.random.default_rng(seed)
    asker = Asker(world.table, id="id", label_file=world.labels, seed=seed)
    for _ in range(3):
        for question in asker.questions(100):
            asker.answer(question, rng.random() < 0.5)
    found = asker.estimate()
    assert found.precision.value == pytest.approx(world.truth.mean(axis=None), abs=0.2)
    assert str(found.recall) == "0% to 100%"
    assert "cannot be told from random" in found.advice


@pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
def test_fit_gives_the_estimate_by_label_from_the_log_alone_and_says_when_to_stop(world):
    with Asker(world.path, **world.keywords) as asker:
        for _ in range(4):
            for question in asker.questions(60):
                asker.answer(question, world.truth.at[question.id, question.label])
        found = asker.estimate()
    tagger = Tagger.fit(world.path, check=False, **world.keywords)
    assert tagger.estimate.f1 == pytest.approx(found.f1, abs=0.02)
    assert (found.trend, found.labels.answers.sum(), list(found.labels.index)) == ("level", 240, list(world.truth))
    assert found.labels.dropna().eval("precision_low < precision <= precision_high").tolist().count(True) >= 4
    assert found.cardinality.low < world.truth.sum(axis=1).mean() + 0.05 < found.cardinality.high + 0.1
    assert all(part in tagger.summary for part in ("a fair place to stop", "precision", "Labels a row: "))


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


def test_a_labels_figure_is_shown_only_if_its_range_says_something():
    narrow, wide, undefined = Interval(0.8, 0.6, 0.95), Interval(0.5, 0.1, 0.9), Interval(*[float("nan")] * 3)
    assert LabelEstimate(narrow, wide, 9, 0).telling == {"precision": narrow}
    assert LabelEstimate(undefined, wide, 9, 0).telling == {}
