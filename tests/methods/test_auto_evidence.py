import dataclasses
import itertools

import numpy as np
import pytest
from helpers import clusters
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit

from mlcll import MlcllError
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.storable import flatten, restore
from mlcll.core.tables import SupervisedTable, as_matrix
from mlcll.datasets.annotation import Annotation
from mlcll.methods.auto import keywords, stage
from mlcll.methods.auto.likelihood import Answers, Choices
from mlcll.methods.auto.method import Auto
from mlcll.methods.auto.prepared import PreparedAuto
from mlcll.metrics.formulas import all_metrics

TRAIN, TEST = clusters(900, 6), clusters(600, 6, seed=1)


def fit(evidence, table=TRAIN, **settings):
    return Auto(**settings).fit(EvidenceTable(table.features, evidence), 0)


def simulated(table=TRAIN, **settings):
    annotation = Annotation(**settings)
    evidence = annotation.simulate(table, 0)
    return annotation.with_audit(evidence, table.labels, np.arange(len(table.labels)), 0)


def precision(scorer, table=TEST):
    scores = scorer.scores(table.features)
    return all_metrics(scores, scorer.sets(scores), table.labels)["average_precision"]


def chances(scorer, table=TEST):
    return scorer.confidences(scorer.scores(table.features))


def said(scorer):
    return " ".join(scorer.findings("abcdefghijklmnop"))


def messages(n_rows, seed):
    """Eight labels, each on a twentieth of the rows, and each told by one word among 400."""
    rng = np.random.default_rng(seed)
    words = rng.random((n_rows, 400)) < 0.05
    return SupervisedTable(as_matrix(sparse.csr_array(words)), words[:, :8], tuple("abcdefgh"))


def test_answers_give_calibrated_probabilities_even_where_labels_are_a_matter_of_chance():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 3)).astype(np.float32)
    truth = expit(1.5 * features - [0, 1, 2])
    asked, yes = rng.random(truth.shape) < 0.5, rng.random(truth.shape) < truth
    scorer = Auto().fit(EvidenceTable(features, Evidence.of(yes=asked & yes, no=asked & ~yes)), 0)
    assert np.abs(scorer.confidences(scorer.scores(features)) - truth).mean() < 0.055


def test_labels_of_cells_that_nobody_asked_about_change_nothing():
    annotation = Annotation(kind="questions")
    asked = annotation.draw(TRAIN.labels, 0)
    scrambled = dataclasses.replace(TRAIN, labels=np.where(asked, TRAIN.labels, ~TRAIN.labels))
    plain, other = (fit(annotation.simulate(table, 0)) for table in (TRAIN, scrambled))
    np.testing.assert_array_equal(plain.scores(TEST.features), other.scores(TEST.features))
    assert precision(plain) > 0.93


def test_people_who_disagree_leave_doubt():
    yes, no = TRAIN.labels.astype(int), (~TRAIN.labels).astype(int)
    no[:, 0] = 1  # a second person denies the first label wherever it is claimed
    p = chances(fit(Evidence.of(yes=yes, no=no)))
    assert p[TEST.labels[:, 0], 0].mean() == pytest.approx(0.5, abs=0.12)
    assert p[TEST.labels[:, 1], 1].mean() > 0.8


def test_an_audit_overrules_answers_and_speaks_only_of_offered_labels():
    offers = np.array([[True, True, False]])
    evidence = Evidence.of(no=[[3, 0, 0]], yes=[[0, 2, 0]], audit=[[1, 0, 0]], audited=np.ones(1, bool), offers=offers)
    likelihood = Answers.of(evidence).likelihood(0.1)
    assert (likelihood.cells.tolist(), likelihood.yes.tolist()) == ([0, 1], [1, 0])


def test_wrong_answers_are_noticed():
    assert "seem to be wrong" in said(fit(simulated(kind="questions", count=4, noise=0.15)))
    assert said(fit(simulated(kind="questions", count=4))) == ""


def test_an_audit_bears_out_good_marks_and_reverses_marks_that_point_the_wrong_way():
    good = fit(simulated(audit=60))
    assert "contradicts: 0 of 60" in said(good) and "are informative" in said(good)
    backwards = Evidence.of(Annotation().draw(~TRAIN.labels, 0))
    assert precision(fit(backwards)) < 0.4
    rescued = fit(Annotation(audit=30).with_audit(backwards, TRAIN.labels, np.arange(900), 0))
    assert "read in reverse" in said(rescued)
    assert precision(rescued) > precision(fit(simulated(count=0, audit=30))) - 0.01


def test_a_few_answers_leave_many_marks_standing():
    marks = simulated()
    answers = simulated(kind="questions").take(np.arange(900))
    few = sparse.diags_array(np.arange(900) < 6, dtype=np.int32)
    scorer = fit(Evidence.of(marks.marks, yes=few @ answers.yes, no=few @ answers.no))
    assert precision(scorer) > precision(fit(marks)) - 0.02
    assert "Too few" in said(scorer)


def test_favoured_labels_are_named_and_allowed_for():
    table = clusters(3000, 6)
    keys = np.random.default_rng(0).gumbel(size=(3000, 6)) + np.log([3, 2.4, 1.9, 1.5, 1.2, 1])
    scorer = fit(Evidence.of(np.eye(6)[np.where(table.labels, -np.inf, keys).argmax(1)]), table)
    assert "marks go to 'a', 'b', 'c'" in said(scorer)
    assert precision(scorer) > 0.9
    assert said(fit(simulated(table), table)) == ""


@pytest.mark.parametrize("kind", ["named", "yes"])
def test_yes_only_evidence_is_learned_from_and_says_what_it_assumes(kind):
    scorer = fit(Evidence.of(**{kind: Annotation().draw(~TRAIN.labels, 0)}))
    assert precision(scorer) > 0.95
    assert scorer.cardinality == pytest.approx(1.2, abs=0.25)
    assert "It is assumed" in said(scorer)


def test_one_named_label_is_told_from_the_rows_without_it():
    named = TRAIN.labels[:, :1] & (np.arange(900) % 2 == 0)[:, None]
    p = chances(fit(Evidence.of(named=named)))[:, 0]
    assert p[TEST.labels[:, 0]].mean() > p[~TEST.labels[:, 0]].mean() + 0.4


def test_a_long_log_of_noes_counts_as_marks():
    marks = simulated().marks
    scorer = fit(Evidence.of(no=marks))
    np.testing.assert_array_equal(chances(scorer), chances(fit(Evidence.of(marks))))
    assert "count as marks" in said(scorer)


def test_a_label_offered_late_is_not_taken_to_be_true_of_the_early_rows():
    table, late = clusters(2000, 6), np.arange(2000) >= 1600
    marks = Annotation(count=2).draw(table.labels | np.outer(~late, np.arange(6) == 5), 0)
    offers = np.array([np.arange(6) < 5, np.ones(6, bool)])
    scorer = fit(Evidence.of(marks, offers=offers, offer_of_row=late.astype(np.int32)), table)
    predicted = scorer.sets(scorer.scores(TEST.features))[:, 5]
    assert (predicted == TEST.labels[:, 5]).mean() > 0.9


@pytest.mark.parametrize("sample_rows", [30_000, 500])
def test_a_word_that_never_meets_a_labels_mark_is_its_keyword(sample_rows, monkeypatch):
    monkeypatch.setattr(stage, "_SAMPLE_ROWS", sample_rows)
    table, test = messages(1000, 0), messages(500, 1)
    scorer = fit(Evidence.of(Annotation(count=5).draw(table.labels, 0)), table)
    p = chances(scorer, test)
    assert p[test.labels].mean() > 0.7 and p[~test.labels].mean() < 0.15
    arrays = {}
    np.testing.assert_array_equal(chances(restore(flatten(scorer, arrays), arrays), test), p)


def test_a_rows_keyword_boosts_do_not_know_its_answers():
    table, rng = messages(150, 0), np.random.default_rng(1)
    yes = rng.random((150, 60)) < 0.1
    answers = Answers.of(Evidence.of(yes=yes, no=~yes))
    found, left_out = keywords.find_keywords(table.features, table.features.sum(0), answers, np.arange(150), 0.1)
    inside, outside = (z[yes].mean() - z[~yes].mean() for z in (found.boosts(table.features), left_out.toarray()))
    assert abs(outside) < inside / 3


def test_descriptions_serve_with_no_evidence_and_beside_marks():
    table, test = messages(300, 0), messages(300, 1)
    descriptions = as_matrix(sparse.eye_array(8, 400))
    for evidence in Evidence.of(shape=(300, 8)), Evidence.of(Annotation().draw(table.labels, 0)):
        for blocks in (), (("words", 0, 400),):
            scorer = Auto().fit(EvidenceTable(table.features, evidence, descriptions, blocks), 0)
            if blocks:
                assert chances(scorer, test)[test.labels].mean() > chances(scorer, test)[~test.labels].mean() + 0.3
            assert np.isfinite(scorer.scores(test.features)).all()


def test_a_refit_of_a_prepared_table_is_as_accurate_as_a_first_fit():
    table = EvidenceTable(TRAIN.features, simulated(audit=40))
    prepared, cold = PreparedAuto(table, 0), Auto().learn(table, 0)
    first, warm = prepared.fit(simulated(audit=20)), prepared.fit(table.evidence)
    assert warm.basis is first.basis
    assert precision(warm) == pytest.approx(precision(cold), abs=0.01)


def test_f1_sets_are_a_setting_and_agree_with_a_search_over_all_sets():
    scorer = fit(simulated(), sets="f1")
    scores = np.random.default_rng(0).normal(-1, 2, (40, 6))
    every = np.array(list(itertools.product([False, True], repeat=6)))
    best = [every[(every @ p / (every.sum(1) + p.sum())).argmax()] for p in expit(scores)]
    np.testing.assert_array_equal(scorer.sets(scores), best)
    with pytest.raises(MlcllError, match="unknown sets"):
        Auto(sets="best")


@pytest.mark.parametrize("kind", ["marks", "named", "answers"])
def test_slopes_are_the_derivatives_of_the_log_likelihoods(kind):
    rng = np.random.default_rng(0)
    logits, counts = rng.normal(size=(30, 5)).astype(np.float32), rng.poisson(0.4, (2, 30, 5))
    evidence = Evidence.of(counts[0], yes=counts[0], no=counts[1])
    choices = dataclasses.replace(Choices.of(evidence.marks, kind == "marks", evidence), noise=0.3)
    likelihood = (Answers.of(evidence) if kind == "answers" else choices).likelihood(0.4)
    slopes, information = np.empty((2, 30, 5), np.float32)
    likelihood.derivatives(logits, slopes, information)
    numeric = (likelihood.cell_log_likelihoods(logits + 0.01) - likelihood.cell_log_likelihoods(logits - 0.01)) / 0.02
    np.testing.assert_allclose(slopes, numeric, atol=1e-3)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    n_rows=st.integers(1, 30),
    n_labels=st.integers(1, 5),
    rates=st.lists(st.sampled_from([0, 0, 0.05, 0.5, 1]), min_size=5, max_size=5),
    seed=st.integers(0, 1000),
)
@pytest.mark.filterwarnings("error")
def test_any_mix_of_evidence_gives_finite_scores(n_rows, n_labels, rates, seed):
    rng = np.random.default_rng(seed)
    features = as_matrix(rng.poisson(rng.choice([0, 0.3, 3]), (n_rows, 4)))
    offers, offer_of_row = rng.random((2, n_labels)) < 0.8, rng.integers(2, size=n_rows)
    marks, yes, no, named, audit = ((rng.random((n_rows, n_labels)) < rate) & offers[offer_of_row] for rate in rates)
    evidence = Evidence.of(
        marks & (n_labels > 2),
        yes=yes,
        no=no,
        named=named,
        audit=audit,
        audited=audit.any(1),
        offers=offers,
        offer_of_row=offer_of_row,
    )
    scorer = Auto().learn(EvidenceTable(features, evidence), 0)
    assert np.isfinite(scorer.scores(features)).all() and 0 <= scorer.cardinality <= n_labels
    assert all("{" not in sentence and "nan" not in sentence for sentence in scorer.findings("abcde"))
