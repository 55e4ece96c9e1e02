"""One contract for every method."""

import numpy as np
import pytest
from helpers import NAMES, clusters, marked, quick_settings
from scipy import sparse

from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import as_matrix
from mlcll.datasets.folds import make_folds
from mlcll.methods.registry import configured_method
from mlcll.metrics.formulas import all_metrics
from mlcll.training.set_rule import SetRule

every_method = pytest.mark.parametrize("name", NAMES)


def quick(name, epochs=3):
    return configured_method(name, quick_settings(name, epochs))


@every_method
def test_learns_from_dense_and_sparse_features_alike(name):
    table = marked(clusters(600), count=2)
    test = clusters(200, seed=1)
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
    table = marked(clusters(120))
    other = marked(clusters(120, seed=9), seed=9)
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


def test_the_minmax_rule_rescales_sigmoids_and_leaves_a_constant_row_alone():
    f = np.array([[0.5, 0.83, 0.81, 0.9], [0.9, 0.9, 0.9, 0.9], [0.3, 0.3, 0.3, 0.3]])
    assert SetRule()(np.log(f / (1 - f))).astype(int).tolist() == [[0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0]]
