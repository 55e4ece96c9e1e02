import numpy as np
import pytest
from helpers import clusters, marked
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.tables import planted
from mlcll import MlcllError, MlcllWarning
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.tables import as_matrix
from mlcll.core.threads import thread_limit, threads_for
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.folds import make_folds
from mlcll.methods.auto import stage
from mlcll.methods.auto.basis import fit_basis
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.likelihood import Choices
from mlcll.methods.auto.method import Auto
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.tiles import SplitMatrix
from mlcll.methods.registry import configured_method
from mlcll.metrics.formulas import all_metrics
from mlcll.validation.check import Check, run_check
from mlcll.validation.crossfit import out_of_fold

TEST = clusters(1000, seed=1)


def figures(scorer, features=TEST.features, labels=TEST.labels):
    scores = scorer.scores(features)
    return all_metrics(scores, scorer.sets(scores), labels)


def probabilities(scorer, features):
    return scorer.confidences(scorer.scores(features))


def calibration_error(p, labels):
    return np.abs(np.bincount((10 * p).astype(int).ravel(), (p - labels).ravel())).sum() / p.size


def test_probabilities_are_calibrated_and_the_cardinality_is_near():
    scorer = Auto().fit(marked(clusters(3000)), 0)
    assert scorer.cardinality == pytest.approx(1.2, abs=0.15)
    p = probabilities(scorer, TEST.features)
    assert calibration_error(p, TEST.labels) < 0.07
    assert np.mean((p - TEST.labels) ** 2) < 0.04  # a constant is calibrated too


@pytest.mark.parametrize("cardinality", [0.8, 1.2, 2.5])
def test_probabilities_add_up_to_a_given_cardinality(cardinality):
    scorer = Auto(cardinality).fit(marked(clusters(600)), 0)
    assert scorer.confidences(scorer.scores(TEST.features)).sum(1).mean() == pytest.approx(cardinality, abs=0.1)


def test_an_impossible_cardinality_is_refused():
    with pytest.raises(MlcllError, match="at most 3"):
        Auto(4).fit(marked(clusters()), 0)


def test_rows_without_marks_inform_the_features():
    table = marked(clusters(400))
    table = EvidenceTable.of_marks(table.features, table.mask & (np.arange(400) < 100)[:, None])
    with_them, without = Auto().fit(table, 0), Auto().fit(table.take(np.arange(100)), 0)
    everything = Auto().fit(marked(clusters(400)), 0)
    unseen = [
        scorer.basis.transform(SplitMatrix.of(scorer.scaler.transform(TEST.features), 0))
        for scorer in (with_them, everything)
    ]
    np.testing.assert_array_equal(*unseen)
    assert np.abs(with_them.scores(TEST.features) - without.scores(TEST.features)).mean() > 0.01
    # They are not taken for rows on which every label survived marking.
    assert with_them.cardinality == pytest.approx(without.cardinality, abs=0.15)
    assert figures(with_them)["average_precision"] > 0.8


def test_units_and_offsets_of_measurements_do_not_matter():
    table, units = marked(clusters()), 10.0 ** np.arange(-4, 4)
    plain = Auto().fit(EvidenceTable.of_marks(table.features + 9, table.mask), 0)
    rescaled = Auto().fit(EvidenceTable.of_marks(as_matrix((table.features - 20) * units), table.mask), 0)
    np.testing.assert_allclose(
        rescaled.scores(as_matrix((TEST.features - 20) * units)), plain.scores(TEST.features + 9), atol=0.05
    )


def test_one_feature_keeps_its_size_as_well_as_its_sign():
    x = np.random.default_rng(0).uniform(0, 4, (2000, 1)).astype(np.float32)
    labels = np.eye(4, dtype=bool)[x[:, 0].astype(int)]
    scorer = Auto().fit(EvidenceTable.of_marks(x, Annotation().draw(labels, 0)), 0)
    assert figures(scorer, x, labels)["one_error"] < 0.15


def test_a_label_that_is_never_marked_does_not_rank_first():
    table = marked(clusters(1500))
    mask = np.column_stack([table.mask, np.zeros(1500, dtype=bool)])
    assert (
        Auto().fit(EvidenceTable.of_marks(table.features, mask), 0).scores(TEST.features).argmax(1) == 4
    ).mean() < 0.05


@pytest.fixture(scope="module")
def wide_design():
    scaled = as_matrix(sparse.random_array((400, 1500), density=0.02, rng=0) / 3)
    basis = fit_basis(scaled, np.random.default_rng(0))
    return Design(
        basis, basis.transform(parts := SplitMatrix.of(scaled, 0)), parts, np.arange(400), np.zeros(scaled.shape[1]), 0
    )


def test_the_designs_two_products_are_transposes(wide_design):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 2))
    back = wide_design.transposed_times(values)
    weights = rng.normal(size=back.shape)
    assert wide_design.has_rare
    forth = wide_design.values(wide_design.split(weights))
    assert (forth * values).sum() == pytest.approx((weights * back).sum(), rel=1e-4)


def marks_stage(design, mask):
    evidence = Evidence.of(mask)
    return stage.Stage(design, Choices.of(evidence.marks, True, evidence), {}, mask.shape[1], (1.2, 1.2))


def test_blocks_of_labels_change_nothing(wide_design, monkeypatch):
    marks, prior = marks_stage(wide_design, marked(clusters(400)).mask), Prior(1.2, 0.6, 0.2, 0.15)
    whole = marks._uncalibrated_fit(prior, np.arange(5))[0]
    monkeypatch.setattr(stage, "_BLOCK_CELLS", 1)
    np.testing.assert_allclose(marks._uncalibrated_fit(prior, np.arange(5))[0].features, whole.features, atol=1e-3)


@pytest.mark.parametrize("copies", [1, 3])
def test_left_out_logits_know_neither_their_own_marks_nor_their_copies(wide_design, copies):
    # The marks are unrelated to the features, so only a leak can set marked cells apart.
    rows = np.tile(np.arange(400), copies)
    design, mask = wide_design.take(rows), marked(clusters(400)).mask[rows]
    weights, _, logits = marks_stage(design, mask)._uncalibrated_fit(Prior(1.2, 0.9, 0.05, 0.4), np.arange(len(rows)))
    inside, left_out = (z[~mask].mean() - z[mask].mean() for z in (design.values(weights), logits))
    assert abs(left_out) < inside / 3


def test_the_iteration_settles_under_a_strong_signal():
    features, labels = planted(4000, 3000, 20, 50, seed=1)
    scaled = features / np.float32(7.2)
    basis = fit_basis(scaled, np.random.default_rng(0))
    design = Design(
        basis, basis.transform(parts := SplitMatrix.of(scaled, 0)), parts, np.arange(4000), np.zeros(scaled.shape[1]), 0
    )
    marks = marks_stage(design, Annotation().draw(labels, 0))
    fit = marks._posterior(Prior(2.2, 0.96, 0.11), stage._FINAL_ITERATIONS)
    final = fit.left_out_logits()
    assert max(np.abs(fit.iterate(1).left_out_logits() - final).mean() for _ in range(8)) < 0.06 * final.std()


def test_folding_weights_into_the_basis_changes_nothing(wide_design):
    weights = np.random.default_rng(0).normal(size=(wide_design.smooth.shape[1], 3)).astype(np.float32)
    folded = wide_design.basis.transform(wide_design.scaled, wide_design.basis.mixture(weights))
    np.testing.assert_allclose(folded, wide_design.smooth @ weights, atol=1e-4)


def test_small_fits_keep_to_one_thread(monkeypatch):
    seen, fit = [], Scaler.fit

    def watched(features):
        seen.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return fit(features)

    monkeypatch.setattr(Scaler, "fit", watched)
    with threadpool_limits(2):
        Auto().fit(marked(clusters(60)), 0)
    assert min(seen) == 1


def test_the_check_tells_signal_from_noise():
    table, method = marked(clusters(400)), configured_method("fpml", {})
    assert run_check(method, table, 0).beats_floor
    noise = [
        run_check(method, EvidenceTable(clusters(400, seed=seed).features, table.evidence), seed)
        for seed in range(1, 11)
    ]
    assert sum(check.beats_floor for check in noise) <= 1
    with pytest.warns(MlcllWarning, match="cannot tell"):
        Check(0.01, -0.01, 0.03, 400).warn_if_unproven()
    assert "marks fall evenly" in noise[0].describe()


@pytest.mark.parametrize(
    ("name", "method", "least"), [("scene", "auto", 0.8), ("scene", "gdf", 0.72), ("yeast", "gdf", 0.69)]
)
@pytest.mark.slow
def test_real_data(real, name, method, least):
    table = Annotation().filter(real(name))
    folds, mask = make_folds(len(table.labels), 10, 100)[:3], Annotation().draw(table.labels, 100)
    fitted = out_of_fold(configured_method(method, {}), EvidenceTable.of_marks(table.features, mask), folds)
    results = [
        all_metrics(z, scorer.sets(z), table.labels[fold.test]) for fold, (scorer, z) in zip(folds, fitted, strict=True)
    ]
    assert np.mean([result["average_precision"] for result in results]) > least


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_give_the_threads_back():
    with threadpool_limits(2):
        first, second = threads_for(10), threads_for(10)
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


@pytest.mark.parametrize(("before", "limit"), [(1, 3), (2, 1), (2, 2)])
def test_a_limit_on_threads_never_adds_any(before, limit):
    with threadpool_limits(before):
        with thread_limit(limit):
            assert blas_threads() == {min(before, limit)}
        assert blas_threads() == {before}
