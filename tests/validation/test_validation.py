"""The check, copied lines, advice, intervals and thresholds."""

import numpy as np
import pytest
from helpers import clusters, marked
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve

from mlcll import MlcllError
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.datasets.annotation import Annotation
from mlcll.methods.registry import configured_method
from mlcll.validation import answer_metrics
from mlcll.validation.advice import what_to_collect
from mlcll.validation.check import run_check
from mlcll.validation.copies import original_rows, split_units
from mlcll.validation.thresholds import JudgedCells, PrecisionAim, precision_curve, thresholds_for_precision

AUTO = configured_method("auto", {})


def test_answers_judge_a_model_whatever_the_marks_say():
    truth = clusters(200)
    known = Annotation(kind="questions").simulate(truth, 0)
    mixed = Evidence.of(marked(truth).mask, yes=known.yes, no=known.no)
    check = run_check(AUTO, EvidenceTable(truth.features, mixed), 0)
    assert (check.judge, check.beats_floor) == ("answers", True)
    assert not run_check(AUTO, EvidenceTable(clusters(200, seed=1).features, known), 0).beats_floor


def test_repeated_noise_does_not_pass_the_check():
    rng, method = np.random.default_rng(0), configured_method("mlknn", {"k": 1})
    table = EvidenceTable.of_marks(rng.normal(size=(200, 30)).astype(np.float32), np.eye(4)[rng.integers(4, size=200)])
    # A fifth of the rows come twice: too few for them to look like coarse features.
    repeated = table.take(np.r_[:200, :50])
    assert len(np.unique(split_units(repeated, np.arange(250)))) == 200
    assert not run_check(method, repeated, 0).beats_floor


@pytest.mark.parametrize("is_even", [False, True])
@pytest.mark.slow
def test_noise_with_two_marks_a_label_does_not_pass_the_check(is_even):
    rng = np.random.default_rng(0)
    labels = rng.permutation(400) % 200 if is_even else np.unique(rng.integers(200, size=400), return_inverse=True)[1]
    table = EvidenceTable.of_marks(rng.normal(size=(400, 5)).astype(np.float32), np.eye(labels.max() + 1)[labels])
    assert not run_check(AUTO, table, 0).beats_floor


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=12), st.integers(2, 3))
def test_a_pasted_table_keeps_the_lines_of_the_original(lines, times):
    def kept(lines):
        x, marks = np.array(lines).T
        table = EvidenceTable.of_marks(x[:, None].astype(np.float32), np.eye(4)[marks, :3])
        return sorted(lines[row] for row in original_rows(table))

    if max(map(lines.count, lines)) <= 3:
        assert kept(lines * times) == kept(lines)
        assert {line for line in lines if line[1] < 3} <= set(kept(lines))


def test_coarse_features_keep_their_rows():
    x, marks = np.random.default_rng(0).integers(3, size=(2, 600))
    table = EvidenceTable.of_marks(x[:, None].astype(np.float32), np.eye(3)[marks])
    assert len(original_rows(table)) == len(np.unique(split_units(table, np.arange(600)))) == 600


def test_advice_names_labels_short_of_yeses_and_the_need_for_an_audit():
    yes = np.arange(60)[:, None] < [30, 3, 12]
    assert what_to_collect(Evidence.of(yes=yes, no=~yes), "abc") == [
        "Short of yeses (under 10), so ask about these next: b (3)."
    ]
    assert "An audit is needed" in what_to_collect(Evidence.of(yes=yes), "abc")[-1]
    assert "An audit is needed" in what_to_collect(Evidence.of(~yes), "abc")[-1]


def test_intervals_hold_the_truth_when_a_rows_answers_err_together():
    def estimates(n_rows, rng):
        rows = np.repeat(np.arange(n_rows), 4)
        chances = rng.random(n_rows)[rows]
        is_yes = rng.random(n_rows)[rows] < chances
        return [
            answer_metrics.accuracy((chances > 0.5) == is_yes, rows),
            answer_metrics.auc(chances, is_yes, rows),
            answer_metrics.log_loss(chances, is_yes, rows),
        ]

    rng = np.random.default_rng(0)
    _, low, high = np.array([estimates(150, rng) for _ in range(300)]).T
    exact = np.array([[3 / 4], [5 / 6], [1 / 2]])
    assert ((low < exact) & (exact < high)).mean(1) == pytest.approx(0.95, abs=0.04)


def for_precision(cells, precision):
    return thresholds_for_precision(cells, "abcde", [PrecisionAim(precision, (0, 1, 2, 3, 4))], "a precision")


def judgements(seed, n_rows=200, decimals=9):
    rng = np.random.default_rng(seed)
    (rows, labels), figures = np.indices((n_rows, 5)).reshape(2, -1), (rng.random(n_rows * 5) ** 3).round(decimals)
    return JudgedCells(rows, labels, figures, rng.random(len(rows)) < figures)


@given(st.integers(0, 999))
def test_the_curve_equals_scikit_learns_with_ties(seed):
    cells = judgements(seed, 30, decimals=1)
    curve, (precision, recall, _) = precision_curve(cells), precision_recall_curve(cells.is_yes, cells.confidences)
    np.testing.assert_allclose([curve.precision, curve.recall], [precision[-2::-1], recall[-2::-1]])
    assert [cells.is_yes[cells.confidences > value].mean() for value in curve.thresholds] == pytest.approx(
        curve.precision
    )


def test_thresholds_keep_their_precision_on_new_rows():
    new = judgements(99, 20_000)
    picked = [for_precision(judgements(seed, 600), 0.8).values[0] for seed in range(20)]
    precisions = np.array([new.is_yes[new.confidences > value].mean() for value in picked])
    assert (precisions >= 0.8).sum() >= 18
    assert precisions.mean() < 0.88
    noise = JudgedCells(new.rows[:500], new.labels[:500], new.confidences[:500], new.is_yes[500:1000])
    with pytest.raises(MlcllError, match="no threshold is sure to give"):
        for_precision(noise, 0.95)
