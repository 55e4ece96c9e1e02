import dataclasses

import numpy as np
import pandas
import pytest
from helpers import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from benchmarks.fine_tuning import with_evidence
from benchmarks.tasks import load, score
from mlcll import Tagger
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.methods.auto import stage, weights
from mlcll.methods.auto.expectation_propagation import ExpectationPropagation, NoisyCovariance
from mlcll.methods.auto.message_passing import MessagePassing
from mlcll.methods.auto.prepared import PreparedAuto
from mlcll.methods.auto.similarity import SelfTrainer, StrongestWord
from mlcll.methods.auto.tiles import SplitMatrix

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


def embedded(n_rows=200, n_labels=4, rate=0.2):
    """Rows near their labels' directions, and descriptions that share most of theirs."""
    rng = np.random.default_rng(0)
    truth, directions = rng.random((n_rows, n_labels)) < rate, rng.normal(size=(n_labels, 30))
    features = (truth @ directions + rng.normal(size=(n_rows, 30)) + 2).astype(np.float32)
    descriptions = (directions + 2 * rng.normal(size=30)).astype(np.float32)
    return EvidenceTable(features, Evidence.of(shape=truth.shape), descriptions, (("embedding", 0, 30),)), truth


def answered(truth, count, seed=0):
    asked = np.zeros(truth.size, bool)
    asked[np.random.default_rng(seed).permutation(truth.size)[:count]] = True
    return Evidence.of(yes=truth & asked.reshape(truth.shape), no=~truth & asked.reshape(truth.shape))


def probabilities(table, evidence):
    return expit(PreparedAuto(table, 0).fit(evidence).scores(table.features))


@pytest.mark.parametrize("count", [20, 100, 500])
def test_the_solvers_agree(count, monkeypatch):
    (table, truth), found = embedded(), []
    for solver in ExpectationPropagation, MessagePassing:
        monkeypatch.setattr(stage, "choose_solver", lambda *_, solver=solver: solver)
        found.append(probabilities(table, answered(truth, count)))
    assert 0 < np.abs(found[0] - found[1]).mean() < np.abs(found[0] - probabilities(table, table.evidence)).mean() / 2
    assert np.abs(found[0] - found[1]).mean() < 0.015


@pytest.mark.parametrize("least_precision", [1e-8, 0.1])
def test_noisy_covariance_equals_the_textbook_formulas(least_precision):
    rng = np.random.default_rng(0)
    points, columns = rng.normal(size=(2, 12, 5))
    covariance, precisions = points @ points.T, np.geomspace(least_precision, 2, 12)
    inverse = np.linalg.inv(covariance + np.diag(1 / precisions))
    noisy = NoisyCovariance(covariance, precisions)
    assert np.allclose(noisy.solve(columns), inverse @ columns)
    assert np.allclose(noisy.whitened(columns).T @ noisy.whitened(columns), columns.T @ inverse @ columns)
    assert np.allclose(noisy.posterior_variances(), (covariance - covariance @ inverse @ covariance).diagonal())


@pytest.mark.slow
def test_300_whole_rows_of_banking_get_the_accurate_solver(data_dir):
    task = with_evidence(load("banking"), "rows=300", seed=0)
    assert score(task, Tagger.fit(task.train, check=False, **task.keywords)).micro_f1 > 0.815


@pytest.mark.parametrize("count", [20, 100, 500])
def test_one_more_mark_changes_little(count):
    table, truth = embedded()
    evidence, mark = answered(truth, count), np.zeros_like(truth)
    mark[0, truth[0].argmin()] = True
    change = probabilities(table, evidence.replace(marks=Evidence.of(mark).marks)) - probabilities(table, evidence)
    assert np.abs(change).mean() < 0.015


def test_self_training_leaves_each_row_out():
    table, truth = embedded(40)
    trainer, changed = SelfTrainer(PreparedAuto(table, 0).design, np.arange(40)), truth.astype(float)
    changed[0] = 1 - changed[0]
    before, after = trainer.similarity_to(truth.astype(float)), trainer.similarity_to(changed)
    rows = trainer._design.scaled
    assert (
        np.abs(after.values - before.values)[0].sum()
        < np.abs(after.function(rows) - before.function(rows))[0].sum() / 3
    )


def test_similarity_is_blank_without_a_description():
    table, truth = embedded()
    table.descriptions[3] = 0
    found = probabilities(table, table.evidence)
    assert found[:, 3].std() == pytest.approx(0, abs=1e-6)
    assert roc_auc_score(truth[:, :3], found[:, :3]) > 0.95


@pytest.mark.parametrize("n_labels", [1, 2, 6])
def test_a_label_is_usable_before_its_first_answer(n_labels):
    table, truth = embedded(n_labels=n_labels)
    table = dataclasses.replace(table, descriptions=truth.T @ (table.features - 2) / 40)
    scorer = PreparedAuto(table, 0).fit(table.evidence)
    assert roc_auc_score(truth.ravel(), scorer.scores(table.features).ravel()) > 0.95
    assert "rest on their descriptions" in scorer.findings(range(n_labels))[0]


def test_answers_take_over_from_wrong_descriptions():
    table, truth = embedded()
    table = dataclasses.replace(table, descriptions=np.roll(table.descriptions, 1, axis=0))
    learner, asked = PreparedAuto(table, 0), (np.arange(200) < 80)[:, None]
    before, after = (
        learner.fit(known) for known in (table.evidence, Evidence.of(yes=truth & asked, no=~truth & asked))
    )
    assert roc_auc_score(truth[80:], before.scores(table.features[80:])) < 0.7
    assert roc_auc_score(truth[80:], after.scores(table.features[80:])) > 0.95


def test_two_answers_that_disagree_are_doubt():
    table, _ = embedded()
    learner, cell = PreparedAuto(table, 0), np.zeros((200, 4), int)
    cell[0, 0] = 1
    no, both, yes = (learner.fit(Evidence.of(yes=cell * y, no=cell * n)) for y, n in ((0, 1), (1, 1), (1, 0)))
    assert no.scores(table.features)[0, 0] < both.scores(table.features)[0, 0] < yes.scores(table.features)[0, 0]


def test_word_overlap_serves_without_an_encoder_and_survives_saving(worlds, tmp_path):
    world, new = worlds(300), worlds(200, seed=1)
    tagger = Tagger.fit(world.table, id="id", label_file=world.labels)
    tagger.save(tmp_path / "model.mlcll")
    tags = Tagger.load(tmp_path / "model.mlcll").predict(new.table)
    pandas.testing.assert_frame_equal(tags, tagger.predict(new.table))
    assert roc_auc_score(new.truth, tags[list(new.truth)].to_numpy(float)) > 0.85


@given(st.integers(0, 10**6), st.integers(0, 2))
def test_a_label_takes_a_rows_strongest_word(seed, n_measurements):
    rng = np.random.default_rng(seed)
    rows, table = (rng.random(shape, np.float32) * (rng.random(shape) < 0.4) for shape in ((6, 9), (9, 4)))
    table[:n_measurements] = 0
    found = StrongestWord(sparse.csr_array(table), np.zeros(4))(SplitMatrix.of(sparse.csr_array(rows), n_measurements))
    assert found == pytest.approx(((rows > 0)[:, :, None] * table).max(1))


@pytest.mark.slow
def test_with_very_many_weights_each_label_keeps_its_weightiest_and_scores_much_the_same(
    data_dir, monkeypatch, tmp_path
):
    rows, labels = (pandas.read_csv(data_dir / "banking" / name).fillna("") for name in ("banking.csv", "labels.csv"))
    table, tags = rows[["id", "text"]].assign(some=rows.intents.where(rows.index % 9 == 0))[::2], []
    monkeypatch.setattr(weights, "_SPARSE_CELLS", 48 * 400)
    for most in (10**9, 0):
        monkeypatch.setattr(weights, "_MOST_DENSE_CELLS", most)
        Tagger.fit(table, id="id", true_labels="some", label_file=labels, check=False).save(tmp_path / "m")
        tags.append((tagger := Tagger.load(tmp_path / "m")).predict(rows[1::2])[labels.label].to_numpy().ravel())
    assert tagger._model.scorer.feature_weights.nnz == 48 * 400
    assert 0.99 < np.corrcoef(tags)[0, 1] < 1


def test_a_label_of_a_few_keywords_is_learned_from_few_answers(inputs):
    flats = inputs / "flats"
    files = {"label_file": flats / "labels.csv", "answers": flats / "answers.csv"}
    found = Tagger.fit(flats / "pool.csv", id="id", check=False, **files).evaluate(
        flats / "test.csv", true_labels="about"
    )
    assert found.overall["average_precision"] > 0.925
    assert found.overall["micro_f1"] > 0.78


def test_a_rows_likeliest_label_needs_less_only_where_most_rows_have_a_label():
    shares = []
    for rate in (0.03, 0.4):
        table, truth = embedded(400, rate=rate)
        scorer = PreparedAuto(table, 0).fit(answered(truth, 900))
        shares.append(scorer.first_label_share)
    assert shares == [1, 0.5]
    assert scorer.sets(logit(scorer.threshold * np.array([[0.6, 0.55, 0.1, 0.1], [0.4] * 4]))).sum(1).tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
def test_descriptions_alone_do_not_tag_every_row_with_each_of_a_few_labels():
    keywords = {"id": "ticket", "label_file": EXAMPLES / "ticket_labels.csv", "ignore": "not_about"}
    tagger = Tagger.fit(EXAMPLES / "tickets.csv", **keywords)
    assert tagger.evaluate(EXAMPLES / "new_tickets.csv", true_labels="about").overall["micro_f1"] > 0.8
