import dataclasses

import numpy as np
import pytest
from helpers import clusters, marked
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.seeds import generator
from mlcll.core.storable import flatten, restore
from mlcll.datasets.folds import TrainingRows, make_folds
from mlcll.losses import BCE, GDF, LUW, PBCE
from mlcll.methods.gradient import GradientMethod, SharedStack
from mlcll.methods.registry import configured_method
from mlcll.methods.tuning import make_choices
from mlcll.training.selection import held_out_error, hold_out
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import Hardware, TrainingSettings
from mlcll.training.targets import answer_shares
from mlcll.validation.crossfit import out_of_fold

TRUTH = clusters(600)
MARKED = marked(TRUTH)
FOLDS = make_folds(600, 3, 0)
SETTINGS = TrainingSettings(rates=[1e-9, 0.05], batch_size=32, epochs=4, hardware=Hardware("cpu"))


class Notes:
    rows = tuple(fold.test for fold in FOLDS)

    def __init__(self, members=2):
        self.logits = np.full((3, members, 4, 200, 4), np.nan)
        self.losses = np.full((3, members, 4), np.nan)

    def publish(self):
        pass

    def use_rule(self, group, rule):
        pass

    def observe(self, group, members, epoch, loss, logits):
        self.logits[group, members, epoch] = logits
        self.losses[group, members, epoch] = loss


def answered():
    asked = np.random.default_rng(0).random(TRUTH.labels.shape) < 0.3
    return EvidenceTable(TRUTH.features, Evidence.of(yes=asked & TRUTH.labels, no=asked & ~TRUTH.labels))


def test_pbce_learns_sets_from_answers_and_picks_its_rate_by_them():
    method = configured_method("pbce", {"lr": [1e-9, 0.1], "epochs": 20, "batch_size": 32})
    for fold, (scorer, scores) in zip(FOLDS, out_of_fold(method, answered(), FOLDS), strict=True):
        assert scorer.rate == 0.1
        assert (scorer.sets(scores) == TRUTH.labels[fold.test]).mean() > 0.9


def test_each_loss_refuses_the_other_kind_of_evidence_by_name():
    with pytest.raises(MlcllError, match="cannot use marks"):
        list(out_of_fold(GradientMethod(PBCE(), SetRule(), SETTINGS), MARKED, FOLDS))
    with pytest.raises(MlcllError, match="cannot use yes/no answers"):
        list(out_of_fold(GradientMethod(GDF(), SetRule(), SETTINGS), answered(), FOLDS))


def test_answers_are_judged_by_log_loss_with_disagreement_audits_and_offers():
    evidence = Evidence.of(
        yes=[[3, 0, 0], [0, 0, 0]],
        no=[[1, 1, 0], [0, 0, 0]],
        audited=np.array([False, True]),
        audit=[[0, 0, 0], [1, 0, 0]],
        offers=np.array([[True, True, False]]),
    )
    assert answer_shares(evidence).data.tolist() == [0.75, 0, 1, 0]
    chances = np.array([[0.6, 0.2, 0.99], [0.9, 0.3, 0.99]])
    expected = -(0.75 * np.log(0.6) + 0.25 * np.log(0.4) + np.log(0.8 * 0.9 * 0.7)) / 4
    assert held_out_error(np.log(chances / (1 - chances)), evidence) == pytest.approx(expected)


@pytest.mark.parametrize("memory_gib", [0.5, 1.2e-5])
def test_methods_trained_together_get_the_models_and_curves_that_they_get_alone(memory_gib):
    settings = dataclasses.replace(SETTINGS, hardware=Hardware("cpu", memory_gib=memory_gib))
    methods = [GradientMethod(BCE(), SetRule("raw", 0.1), settings), GradientMethod(LUW(), SetRule(), settings)]
    together = SharedStack(methods)
    notes = Notes(4)
    fitted = list(out_of_fold(together, MARKED, FOLDS, notes))
    for index, method in enumerate(methods):
        notes_alone = Notes()
        members = slice(2 * index, 2 * index + 2)
        alone = out_of_fold(dataclasses.replace(method, settings=SETTINGS), MARKED, FOLDS, notes_alone)
        for (scorers, all_scores), (scorer, scores) in zip(fitted, alone, strict=True):
            assert (scorers.members[index].rate, scorers.members[index].rule) == (scorer.rate, scorer.rule)
            np.testing.assert_allclose(all_scores[index], scores, atol=1e-5)
        np.testing.assert_allclose(notes.logits[:, members], notes_alone.logits, atol=1e-5, equal_nan=False)
        np.testing.assert_allclose(notes.losses[:, members], notes_alone.losses, atol=1e-5, equal_nan=False)


def test_only_like_methods_share_a_stack():
    base = GradientMethod(GDF(), SetRule(), SETTINGS)
    assert base.stack_key == GradientMethod(BCE(), SetRule("raw"), SETTINGS).stack_key
    slower = dataclasses.replace(SETTINGS, epochs=5)
    for change in ({"loss": PBCE()}, {"loss": lambda z, mask: z.sum(-1)}, {"settings": slower}, {"selects": False}):
        assert base.stack_key != dataclasses.replace(base, **change).stack_key


@given(st.lists(st.integers(0, 30), min_size=2, max_size=60))
def test_equal_rows_are_held_out_together_where_enough_rows_differ(values):
    fold = TrainingRows(np.arange(len(values)), 0)
    copies = np.array([values.index(value) for value in values])
    inner, held = hold_out(fold, copies)
    assert sorted([*inner.rows, *held]) == list(fold.rows)
    assert min(len(inner.rows), len(held)) > 0
    assert len(set(values)) < 5 or not set(copies[inner.rows]) & set(copies[held])


def test_without_repeats_the_held_out_rows_are_the_released_draw():
    fold = FOLDS[0].train
    expected = np.sort(generator(fold.seed, "selection").permutation(fold.rows)[:80])
    assert np.array_equal(hold_out(fold, np.arange(600))[1], expected)


def test_repeated_noise_does_not_favour_the_rate_that_memorises():
    rng = np.random.default_rng(0)
    noise = EvidenceTable(rng.normal(size=(200, 400)).astype(np.float32), MARKED.evidence.take(np.arange(200)))
    thrice = noise.take(np.tile(np.arange(200), 3))
    method = GradientMethod(GDF(), SetRule(), SETTINGS)
    folds = [TrainingRows(np.arange(600), seed) for seed in range(12)]
    leaky = dataclasses.replace(method, group_repeats=False)
    assert {scorer.rate for scorer in leaky.fit_folds(thrice, folds)} == {0.05}
    assert {scorer.rate for scorer in method.fit_folds(thrice, folds)} == {1e-9, 0.05}


def signed(sign):
    return lambda logits, mask: GDF()(sign * logits, mask)


def choosing(signs, settings):
    choices = make_choices(lambda sign: GradientMethod(signed(sign), SetRule(), settings), {"sign": signs})
    return dataclasses.replace(choices[0].method, choices=choices)


def test_a_setting_of_the_loss_is_chosen_by_held_out_marks_and_stored():
    chooser = choosing([-1, 1, 0], SETTINGS)
    expected = out_of_fold(GradientMethod(signed(1), SetRule(), SETTINGS), MARKED, FOLDS, plain := Notes())
    notes = Notes()
    for (scorer, scores), (_, best) in zip(out_of_fold(chooser, MARKED, FOLDS, notes), expected, strict=True):
        assert dict(restore(flatten(scorer, arrays := {}), arrays).tuned) == {"sign": 1}
        np.testing.assert_allclose(scores, best, atol=1e-5)
    np.testing.assert_allclose(notes.logits, plain.logits, atol=1e-5, equal_nan=False)


def test_folds_that_choose_differently_each_get_their_own_winner():
    noise = EvidenceTable(np.random.default_rng(1).normal(size=(600, 8)).astype(np.float32), MARKED.evidence)
    chooser = choosing([-1, 1], dataclasses.replace(SETTINGS, rates=[0.05]))
    fitted = list(out_of_fold(chooser, noise, FOLDS, notes := Notes()))
    assert len({scorer.tuned for scorer, _ in fitted}) == 2
    for index, (scorer, scores) in enumerate(fitted):
        alone = GradientMethod(signed(**dict(scorer.tuned)), SetRule(), chooser.settings)
        np.testing.assert_allclose(scores, next(out_of_fold(alone, noise, [FOLDS[index]]))[1], atol=1e-5)
        np.testing.assert_allclose(scores, notes.logits[index, 0, -1], atol=1e-5)


@pytest.mark.parametrize("choose", [[0.1], {}, {"sign": 1}, {"sign": []}, {"sign": [[1]]}])
def test_malformed_candidates_are_refused(choose):
    with pytest.raises(MlcllError, match=r"choose.* must"):
        make_choices(signed, choose)
