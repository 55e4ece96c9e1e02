"""One contract for every method, then each baseline against its definition."""

import numpy as np
import pytest
from helpers import NAMES, clusters, marked, quick_settings
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import as_matrix
from mlcll.datasets.folds import make_folds
from mlcll.methods.baselines.fpml import sweep_columns
from mlcll.methods.baselines.mlknn import MLKNN
from mlcll.methods.baselines.pml_lrs import shrink_singular_values
from mlcll.methods.network_scorer import SetRule
from mlcll.methods.registry import configured_method
from mlcll.metrics.formulas import all_metrics

every_method = pytest.mark.parametrize("name", NAMES)


def quick(name, epochs=3):
    return configured_method(name, quick_settings(name, epochs))


@every_method
def test_learns_from_dense_and_sparse_features_alike(name):
    table, test = marked(clusters(600), count=2), clusters(200, seed=1)
    mask = table.mask & (np.arange(600) % 7 > 0)[:, None]  # some rows have no mark
    precisions = []
    for store in (np.asarray, lambda x: as_matrix(sparse.csr_array(x))):
        scorer = quick(name, epochs=15).fit(EvidenceTable.of_marks(store(table.features), mask), 0)
        scores = scorer.scores(store(test.features))
        assert scorer.gives_probabilities == (name == "auto")
        precisions.append(all_metrics(scores, scorer.sets(scores), test.labels)["average_precision"])
    assert precisions[0] == pytest.approx(precisions[1], abs=0.02)
    assert precisions[0] < 0.65 if name == "floor" else precisions[0] > 0.8


@every_method
def test_nothing_in_the_test_fold_changes_the_model(name):
    table, other = marked(clusters(120)), marked(clusters(120, seed=9), seed=9)
    folds = make_folds(120, 3, 0)
    in_test = np.isin(np.arange(120), folds[0].test)[:, None]
    swapped = EvidenceTable.of_marks(
        np.where(in_test, 50 * other.features, table.features), np.where(in_test, other.mask, table.mask)
    )
    first, second = (next(quick(name).fit_folds(t, [fold.train for fold in folds])) for t in (table, swapped))
    assert np.array_equal(first.scores(other.features), second.scores(other.features))


@every_method
@pytest.mark.parametrize("n_features", [1, 30])
def test_constant_features_and_a_label_never_marked_give_finite_scores(name, n_features):
    table = EvidenceTable.of_marks(np.zeros((12, n_features), np.float32), np.eye(4, dtype=bool)[np.arange(12) % 3])
    scores = quick(name).fit(table, 0).scores(np.ones((2, n_features), np.float32))
    assert scores.shape == (2, 4)
    assert np.isfinite(scores).all()


def test_mlknn_by_hand():
    # Rows at 0, 1, 2, 10. With k = 1, row 1 is equally near rows 0 and 2 and takes the earlier one.
    # The neighbours are 1, 0, 1, 2, so for candidates 1, 1, 0, 0 the counts are 1, 1, 1, 0.
    # Prior 1/2; L1 = (1/4, 3/4), L0 = (1/2, 1/2); posterior 1/3 at count 0 and 3/5 at count 1.
    features = np.array([[0], [1], [2], [10]], dtype=np.float32)
    mask = np.array([[0, 1, 0], [0, 1, 0], [1, 0, 0], [1, 0, 0]], dtype=bool)
    scorer = MLKNN(k=1).fit(EvidenceTable.of_marks(features, mask), 0)
    scores = scorer.scores(np.array([[0.2], [1.5], [9]], dtype=np.float32))
    np.testing.assert_allclose(scores[:, 0], [3 / 5, 3 / 5, 1 / 3])
    assert scorer.sets(scores)[:, 0].tolist() == [True, True, False]


@given(st.integers(0, 999), st.integers(1, 40))
def test_the_blocked_sweep_equals_one_column_at_a_time(seed, rank):
    rng = np.random.default_rng(seed)
    factor, target, root = rng.random((7, rank)), 20 * rng.random((7, rank)), rng.random((rank, rank))
    expected, curvature = factor.copy(), root.T @ root
    for k in range(rank):
        expected[:, k] = np.maximum(0, expected[:, k] + (target[:, k] - expected @ curvature[:, k]) / curvature[k, k])
    np.testing.assert_allclose(sweep_columns(factor, target, curvature), expected, atol=1e-9)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 9))
def test_singular_value_shrinkage_equals_the_svd(seed, rows, columns):
    matrix = np.random.default_rng(seed).normal(size=(rows, columns))
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(shrink_singular_values(matrix, 0.8), left * (values - 0.8).clip(0) @ right, atol=1e-8)


def test_the_minmax_rule_rescales_sigmoids_and_leaves_a_constant_row_alone():
    f = np.array([[0.5, 0.83, 0.81, 0.9], [0.9, 0.9, 0.9, 0.9], [0.3, 0.3, 0.3, 0.3]])
    assert SetRule()(np.log(f / (1 - f))).astype(int).tolist() == [[0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0]]
