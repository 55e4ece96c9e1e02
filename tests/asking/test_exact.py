import dataclasses

import numpy as np
import pandas
import pytest
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from mlcll import Tagger
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.methods.auto import exact
from mlcll.methods.auto.descriptions import likeness_weights
from mlcll.methods.auto.propagation import Process, propagate
from mlcll.methods.auto.space import Space

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


def embedded(n_rows=200, n_labels=4):
    """Rows near their labels' directions, and descriptions that share most of theirs."""
    rng = np.random.default_rng(0)
    truth, directions = rng.random((n_rows, n_labels)) < 0.2, rng.normal(size=(n_labels, 30))
    features = (truth @ directions + rng.normal(size=(n_rows, 30)) + 2).astype(np.float32)
    descriptions = (directions + 2 * rng.normal(size=30)).astype(np.float32)
    return EvidenceTable(features, Evidence.of(shape=truth.shape), descriptions, (("embedding", 0, 30),)), truth


def test_propagation_matches_the_posterior_found_by_sampling():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(5, 3))
    covariance, presence = points @ points.T / 2 + 0.5, np.array([0.99, 0.01, 0.99, 0.5, 0.01])
    process = Process(covariance, np.ones((5, 1)), presence)
    (level,) = propagate([process], np.array([-0.5]), np.array([1e-4]))
    draws = rng.multivariate_normal(np.full(5, -0.5), covariance, 200_000)
    weights = (presence * ndtr(draws) + (1 - presence) * ndtr(-draws)).prod(1)
    assert level + covariance @ process.alpha == pytest.approx(np.average(draws, 0, weights), abs=0.04)
    posterior = covariance - covariance @ process.B @ covariance
    assert posterior == pytest.approx(np.cov(draws.T, aweights=weights), abs=0.08)


def test_smoothing_leaves_each_row_out():
    table, truth = embedded(40)
    space = Space(table, np.random.default_rng(0))
    function, left_out = space.smooth(truth.astype(float))
    kernel, centred = space.kernel(space.sample, space.sample).astype(float), truth - truth.mean(0)
    ridge = np.linalg.inv(space._inverse)[0, 0] - kernel[0, 0]
    assert left_out[0] == pytest.approx(
        kernel[0, 1:] @ np.linalg.solve(kernel[1:, 1:] + ridge * np.eye(39), centred[1:]), abs=1e-4
    )
    assert function(space.sampled) == pytest.approx(
        kernel @ np.linalg.solve(kernel + ridge * np.eye(40), centred), abs=1e-4
    )


def test_likeness_is_standardised_and_blank_without_a_description():
    table, truth = embedded()
    table.descriptions[3] = 0
    weights, offsets = likeness_weights(table)
    likeness = table.features @ weights + offsets
    assert likeness.mean(0) == pytest.approx(0, abs=0.05)
    assert likeness.std(0) == pytest.approx([1, 1, 1, 0], abs=0.1)
    assert roc_auc_score(truth[:, :3], likeness[:, :3]) > 0.95


@pytest.mark.parametrize("n_labels", [1, 2, 6])
def test_a_label_is_usable_before_its_first_answer(n_labels):
    table, truth = embedded(n_labels=n_labels)
    table = dataclasses.replace(table, descriptions=truth.T @ (table.features - 2) / 40)
    scorer = exact.ExactLearner(table, 0).fit(table.evidence)
    assert roc_auc_score(truth.ravel(), scorer.scores(table.features).ravel()) > 0.95
    assert "rest on their descriptions" in scorer.findings(range(n_labels))[0]


def test_answers_take_over_from_wrong_descriptions():
    table, truth = embedded()
    table = dataclasses.replace(table, descriptions=np.roll(table.descriptions, 1, axis=0))
    learner, asked = exact.ExactLearner(table, 0), (np.arange(200) < 80)[:, None]
    before, after = (
        learner.fit(known) for known in (table.evidence, Evidence.of(yes=truth & asked, no=~truth & asked))
    )
    assert roc_auc_score(truth[80:], before.scores(table.features[80:])) < 0.7
    assert roc_auc_score(truth[80:], after.scores(table.features[80:])) > 0.95


def test_two_answers_that_disagree_are_doubt():
    table, _ = embedded()
    learner, cell = exact.ExactLearner(table, 0), np.zeros((200, 4), int)
    cell[0, 0] = 1
    no, both, yes = (learner.fit(Evidence.of(yes=cell * y, no=cell * n)) for y, n in ((0, 1), (1, 1), (1, 0)))
    assert no.scores(table.features)[0, 0] < both.scores(table.features)[0, 0] < yes.scores(table.features)[0, 0]


def test_it_serves_only_few_answers_on_texts_or_pictures():
    table, truth = embedded(500)

    def serves(**known):
        return exact.serves(dataclasses.replace(table, evidence=Evidence.of(**known)))

    some = (np.arange(500) < 100)[:, None]
    assert serves(yes=truth & some, no=~truth & some)
    assert not serves(yes=truth, no=~truth)
    assert not serves(yes=truth & some)
    assert not serves(marks=~truth & some)
    assert not exact.serves(dataclasses.replace(table, blocks=(("number", 0, 30),)))


def test_word_overlap_serves_without_an_encoder_and_survives_saving(worlds, tmp_path):
    world, new = worlds(300), worlds(200, seed=1)
    tagger = Tagger.fit(world.table, id="id", label_file=world.labels)
    tagger.save(tmp_path / "model.mlcll")
    tags = Tagger.load(tmp_path / "model.mlcll").predict(new.table)
    pandas.testing.assert_frame_equal(tags, tagger.predict(new.table))
    assert roc_auc_score(new.truth, tags[list(new.truth)].to_numpy(float)) > 0.85
