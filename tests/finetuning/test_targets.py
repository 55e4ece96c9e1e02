"""From evidence to targets, and from held-out evidence to a verdict. None of this needs a network."""

import numpy as np
import pytest
from helpers import clusters
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit

from mlcll.core.evidence import Evidence, EvidenceTable, Guesses
from mlcll.finetuning.schedule import Epochs, is_likely_to_pay
from mlcll.finetuning.targets import soft_targets
from mlcll.finetuning.verdict import compare_sets, judge
from mlcll.methods.auto.method import Auto

TABLE = clusters(400, 5, 8)


def log_ratios_of(evidence):
    scorer, reading, _ = Auto().learn_and_read(EvidenceTable(TABLE.features, evidence), 0)
    return reading.log_ratios(np.arange(400), scorer.left_out)


def test_each_kind_of_evidence_points_the_right_way():
    rng = np.random.default_rng(0)
    truth, kind = TABLE.labels, np.arange(400)[:, None] % 5
    picked = rng.random(truth.shape) < 0.4
    marks, named, asked = picked & ~truth & (kind == 0), picked & truth & (kind == 1), picked & (kind == 2)
    audited = kind[:, 0] == 3
    ratios = log_ratios_of(
        Evidence.of(
            marks, named=named, yes=asked & truth, no=asked & ~truth, audited=audited, audit=truth & audited[:, None]
        )
    )
    is_settled = marks | named | asked | audited[:, None]
    assert ((ratios > 0) == truth)[is_settled].all() and (np.abs(ratios[is_settled]) > 0.7).all()
    assert not ratios[kind[:, 0] == 4].any() and not ratios[(kind == 2) & ~asked].any()
    assert np.abs(ratios[audited]).min() > np.abs(ratios[asked]).max()


def test_answers_count_for_less_when_many_are_wrong():
    def size(error):
        said = TABLE.labels != (np.random.default_rng(0).random(TABLE.labels.shape) < error)
        return np.abs(log_ratios_of(Evidence.of(yes=said, no=~said))).mean()

    assert size(0.15) < 2.5 < 3.5 < size(0)


@given(st.integers(0, 1000))
def test_a_clear_reply_beats_the_teacher_and_other_cells_keep_its_order(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-3, 4, (30, 6)).astype(np.float32)
    ratios = rng.choice([-6.2, 0, 0, 6.2], logits.shape).astype(np.float32)
    probabilities, weights = soft_targets(logits, ratios, Evidence.of(shape=logits.shape))
    assert (probabilities[ratios > 0] > 0.95).all() and (probabilities[ratios < 0] < 0.05).all()
    assert (np.diff(probabilities[ratios == 0][np.argsort(logits[ratios == 0])]) >= 0).all()
    assert weights[ratios == 0].max() < weights[ratios != 0].min()


@pytest.mark.parametrize(("is_informative", "least", "most"), [(True, 0.5, 1), (False, -0.1, 0.1)])
def test_a_rows_own_guesses_count_as_far_as_answers_bear_them_out(is_informative, least, most):
    rng = np.random.default_rng(0)
    truth = rng.random((600, 4)) < 0.3
    guessed = truth if is_informative else rng.permutation(truth)
    guesses = Guesses("model", sparse.csr_array(1.0 + guessed), np.ones(600, bool))
    ratios = np.where(truth, 4.6, -4.6) * (np.arange(600) < 300)[:, None]
    evidence = Evidence.of(shape=truth.shape).replace(guesses=(guesses,))
    unasked = soft_targets(np.full(truth.shape, -0.85), ratios, evidence).probabilities[300:]
    assert least < unasked[guessed[300:]].mean() - unasked[~guessed[300:]].mean() < most


def held_out(seed, network_noise, n_rows=300):
    rng = np.random.default_rng(seed)
    true_logits = rng.normal(-2, 3, (n_rows, 8))
    ratios = np.where(rng.random(true_logits.shape) < expit(true_logits), 6.2, -6.2)
    frozen, network, words = (true_logits + rng.normal(0, noise, ratios.shape) for noise in (1.5, network_noise, 4))
    return frozen, network, words, ratios, np.arange(n_rows)


@pytest.mark.parametrize("seed", range(3))
def test_a_better_network_is_used_and_a_worse_one_is_not(seed):
    better, worse = judge(*held_out(seed, 0.3)), judge(*held_out(seed, 4))
    assert better.is_used and better.low > 0 and better.network_weight > 5 * better.word_model_weight
    assert not worse.is_used and worse.high < 0 and "left as it was" in str(worse)


def test_better_calibration_alone_is_no_gain():
    frozen, _, _, ratios, units = held_out(0, 1)
    verdict = judge(2 * frozen + 1, frozen, frozen, ratios, units)
    assert verdict.low < 0 < verdict.high or abs(verdict.gain) < 0.02


def test_copies_of_a_row_do_not_narrow_the_interval():
    once = held_out(0, 1, 60)
    single, repeated = judge(*once), judge(*(np.repeat(part, 4, axis=0) for part in once))
    assert repeated.high - repeated.low == pytest.approx(single.high - single.low, rel=0.15)


def test_sets_are_compared_on_audited_rows_or_else_on_answers():
    truth = TABLE.labels[:40]
    audit = Evidence.of(audited=np.ones(40, bool), audit=truth)
    assert "from 0.000 to 1.000" in compare_sets(~truth, truth, audit)
    assert "200 answers, the model went from getting 200 wrong to 0" in compare_sets(
        ~truth, truth, Evidence.of(yes=truth, no=~truth)
    )
    assert not compare_sets(~truth, truth, Evidence.of(~truth))


@given(st.integers(1, 10**7))
def test_both_phases_train_and_more_rows_never_get_more_epochs(n_rows):
    assert min(Epochs.for_rows(n_rows)) >= 1 and sum(Epochs.for_rows(2 * n_rows)) <= sum(Epochs.for_rows(n_rows))


@pytest.mark.parametrize(
    ("n_rows", "per_row", "pays"), [(100, 48, False), (300, 5, False), (300, 48, True), (800, 5, True)]
)
def test_tuning_is_suggested_only_with_enough_answers(n_rows, per_row, pays):
    assert is_likely_to_pay(Evidence.of(no=np.tile(np.arange(48) < per_row, (n_rows, 1)))) == pays
