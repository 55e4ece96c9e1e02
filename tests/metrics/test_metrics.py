import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from torchmetrics import MetricCollection

import mlcll.metrics
from mlcll import MlcllError
from mlcll.metrics import formulas


def case(seed, n_rows, n_labels, levels):
    rng = np.random.default_rng(seed)
    truth = rng.random((n_rows, n_labels)) < 0.4
    truth[0] = np.arange(n_labels) == 0
    return rng.integers(levels, size=(2, n_rows, n_labels)) * 20.0 - 30, truth


CASES = st.builds(case, st.integers(0, 999), st.integers(1, 30), st.integers(3, 12), st.sampled_from([1, 2, 5, 10**9]))


@given(CASES)
def test_metrics_equal_scikit_learn_with_ties(drawn):
    stack, truth = drawn
    ours = formulas.all_metrics(stack, stack > 0, truth)
    keep = truth.any(1) & ~truth.all(1)
    for member, scores in enumerate(stack):
        y = truth[keep]
        s = scores[keep]
        expected = {
            "hamming_loss": reference.hamming_loss(truth, scores > 0),
            "one_error": np.mean([not labels[row == row.max()].all() for labels, row in zip(y, s, strict=True)]),
            "coverage": (reference.coverage_error(y, s) - 1) / y.shape[1],
            "ranking_loss": reference.label_ranking_loss(y, s),
            "average_precision": reference.label_ranking_average_precision_score(y, s),
            "micro_f1": reference.f1_score(truth, scores > 0, average="micro", zero_division=0),
            "macro_f1": reference.f1_score(truth, scores > 0, average="macro", zero_division=0),
        }
        assert {name: value[member] for name, value in ours.items()} == pytest.approx(expected)


@pytest.mark.parametrize("name", mlcll.metrics.__all__)
def test_torchmetrics_classes_do_not_depend_on_batching(name):
    (scores, _), truth = case(1, 25, 6, 5)
    truth[3:6] = False  # a whole batch that cannot be ranked
    metric = getattr(mlcll.metrics, name)()
    preds = scores > 0 if metric.key in formulas.SET_METRICS else scores
    for start in range(0, 25, 3):
        metric(torch.tensor(preds[start : start + 3]), torch.tensor(truth[start : start + 3]))
    expected = formulas.all_metrics(scores, scores > 0, truth)
    expected["label_average_precision"] = formulas.label_average_precision(scores, truth)
    assert float(metric.compute()) == pytest.approx(expected[metric.key])


def test_chunks_of_rows_add_up(monkeypatch):
    scores, truth = case(2, 30, 5, 4)
    whole = formulas.ranking_totals(scores, truth)[0], formulas.mark_exposure(scores, truth)
    monkeypatch.setattr(formulas, "_CELLS_AT_ONCE", 40)
    np.testing.assert_allclose(formulas.ranking_totals(scores, truth)[0], whole[0])
    np.testing.assert_allclose(formulas.mark_exposure(scores, truth), whole[1])


def test_a_diverged_model_is_refused():
    with pytest.raises(MlcllError, match="finite"):
        formulas.ranking_totals(np.full((1, 3), np.nan), np.array([[True, False, False]]))


def test_mark_exposure_by_hand():
    scores = np.array([[3.0, 2, 1], [3, 2, 1], [1, 1, 1], [5, 5, 0], [0, 0, 0]])
    mask = np.array([[1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [0, 0, 0]], dtype=bool)
    expected = [1, (1 / 2 + 1 / 3) / 2, (1 + 1 / 2 + 1 / 3) / 3, (1 + 1 / 2) / 2]
    np.testing.assert_allclose(formulas.mark_exposure(scores, mask), expected)


def test_a_collection_may_share_states_whose_first_batch_agrees():
    collection = MetricCollection([mlcll.metrics.OneError(), mlcll.metrics.RankingLoss(), mlcll.metrics.Coverage()])
    scores = np.array([[3.0, 2, 1, 0], [0, 3, 2, 1], [2, 3, 1, 0]])
    truth = np.eye(4, dtype=bool)[[0, 0, 0]]
    for row in range(3):  # the first row is perfect, so all three start at zero
        collection.update(torch.tensor(scores[[row]]), torch.tensor(truth[[row]]))
    values = {name: float(value) for name, value in collection.compute().items()}
    assert values == pytest.approx({"OneError": 2 / 3, "RankingLoss": 4 / 9, "Coverage": 1 / 3})


@pytest.mark.parametrize("name", mlcll.metrics.__all__)
def test_no_state_is_float64_which_mps_lacks(name):
    metric = getattr(mlcll.metrics, name)()
    metric.update(torch.eye(3), torch.eye(3))
    states = (state[0] if isinstance(state, list) else state for state in metric.metric_state.values())
    assert {state.dtype for state in states} <= {torch.int64, torch.float32}
