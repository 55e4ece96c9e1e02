"""Each of the paper's baselines against its definition, computed another way."""

import numpy as np
import pytest
import torch
from helpers import clusters, marked
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.linear_model import Lasso
from sklearn.svm import SVC

from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.datasets.annotation import Annotation
from mlcll.methods.baselines.fpml import FPML, sweep_columns
from mlcll.methods.baselines.lift import LIFT
from mlcll.methods.baselines.mlknn import MLKNN
from mlcll.methods.baselines.pml_lrs import PMLLRS, _Solver, shrink_singular_values
from mlcll.metrics.formulas import all_metrics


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
    factor = rng.random((7, rank))
    target = 20 * rng.random((7, rank))
    root = rng.random((rank, rank))
    expected = factor.copy()
    curvature = root.T @ root
    for k in range(rank):
        expected[:, k] = np.maximum(0, expected[:, k] + (target[:, k] - expected @ curvature[:, k]) / curvature[k, k])
    np.testing.assert_allclose(sweep_columns(factor, target, curvature), expected, atol=1e-9)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 9))
def test_singular_value_shrinkage_equals_the_svd(seed, rows, columns):
    matrix = np.random.default_rng(seed).normal(size=(rows, columns))
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(shrink_singular_values(matrix, 0.8)[0], left * (values - 0.8).clip(0) @ right, atol=1e-8)


def test_lift_equals_an_exact_svm_on_distances_to_the_blobs_means(monkeypatch):
    # Each side has two distant blobs of 15 rows, so a ratio of 1/15 asks for two centres, and they are the means.
    rng = np.random.default_rng(0)
    blobs = rng.normal(size=(4, 15, 2)) + np.array([[0, 0], [8, 0], [1, 1.5], [8, 2]])[:, None]
    x = blobs.reshape(60, 2).astype(np.float32)
    candidate = np.arange(60) < 30
    distances = cdist(x, blobs.mean(1))
    margins = SVC(kernel="linear", C=0.05).fit(distances, candidate).decision_function(distances)
    targets = np.where(candidate, 31 / 32, 1 / 32)
    slope, offset = minimize(
        lambda p: (np.logaddexp(0, p[0] * margins + p[1]) - targets * (p[0] * margins + p[1])).sum(), [1, 0]
    ).x
    mask = np.column_stack([~candidate, candidate, np.zeros(60, bool)])
    monkeypatch.setattr("mlcll.methods.baselines.lift._STEP", 0.01)  # a constant step stops short by its size
    scores = LIFT(ratio=1 / 15, cost=0.05, passes=20_000).fit(EvidenceTable.of_marks(x, mask), 0).scores(x)
    expected = expit(slope * margins + offset)
    assert np.ptp(expected) > 0.8
    np.testing.assert_allclose(scores, np.column_stack([expected, 1 - expected, np.ones(60)]), atol=0.03)


def test_fpml_equals_plain_alternation_with_an_exact_lasso(monkeypatch):
    table = marked(clusters(60))
    a1, a2, a3 = (0.5, 2.0, 3.0)
    x = np.column_stack([table.features, np.ones(60)])
    b = 1.0 - table.mask
    rng = generator(0, "fpml")
    g, s = (rng.random(shape, dtype=np.float32).astype(float) for shape in ((60, 4), (4, 4)))

    def improve(factor, other, wanted):
        """Each column's non-negative least squares for |wanted - factor other'|^2, in turn."""
        for k in range(4):
            rest = wanted - factor @ other.T + np.outer(factor[:, k], other[:, k])
            factor[:, k] = np.maximum(0, rest @ other[:, k] / (other[:, k] @ other[:, k]))

    fitted = b
    for _ in range(8):
        f = np.linalg.lstsq(g, x)[0].T
        improve(s, np.vstack([g, a2**0.5 * g]), np.hstack([b.T, a2**0.5 * fitted.T]))
        improve(g, np.vstack([s, a1**0.5 * f, a2**0.5 * s]), np.hstack([b, a1**0.5 * x, a2**0.5 * fitted]))
        fitted = Lasso(a3 / (2 * a2 * 60), fit_intercept=False, tol=1e-8, max_iter=10**5).fit(x, g @ s.T).predict(x)
    method = FPML(a1, a2, a3, rounds=8)
    assert fitted.std(0).min() > 0.05
    np.testing.assert_allclose(method.fit(table, 0).scores(table.features), fitted, atol=0.02)
    # The rest of the gap is the lasso's, which a round only approximates.
    monkeypatch.setattr("mlcll.methods.baselines.fpml._LASSO_STEPS", 500)
    np.testing.assert_allclose(method.fit(table, 0).scores(table.features), fitted, atol=1e-4)


@pytest.mark.parametrize(("gamma", "beta", "eta"), [(0.01, 0.1, 1.0), (0.5, 0.3, 2.0)])
def test_pml_lrs_reaches_the_minimum_that_autograd_finds(gamma, beta, eta):
    table = marked(clusters(40))
    x = torch.tensor(table.features).double()
    b = torch.tensor(1.0 - table.mask)
    p, w, intercept = (start.requires_grad_() for start in (b.clone(), 0.01 * x[:4].T.contiguous(), b.mean(0)))
    for rounding in (1e-2, 1e-3, 1e-4):  # of the kinks, so that L-BFGS applies

        def objective(rounding=rounding):
            sizes = torch.linalg.svdvals(p), b - p, torch.linalg.svdvals(w)
            norms = torch.stack([(size**2 + rounding**2).sqrt().sum() for size in sizes])
            value = ((p - x @ w - intercept) ** 2).sum() / 2 + norms @ norms.new_tensor([gamma, beta, eta])
            p.grad, w.grad, intercept.grad = (g.contiguous() for g in torch.autograd.grad(value, [p, w, intercept]))
            return value.detach()

        torch.optim.LBFGS([p, w, intercept], max_iter=300, history_size=10, line_search_fn="strong_wolfe").step(
            objective
        )
    expected = (x @ w + intercept).detach().numpy()
    assert expected.std(0).max() > 0.02
    np.testing.assert_allclose(PMLLRS(gamma, beta, eta).fit(table, 0).scores(table.features), expected, atol=0.003)


@pytest.mark.parametrize(("beta", "count"), [(0.1, 1), (0.1, 2), (2, 1)])
def test_pml_lrs_starts_its_search_where_the_weights_vanish(beta, count):
    table = marked(clusters(200), count=count)
    largest = _Solver(table, 0, beta).largest_eta
    above, below = (PMLLRS(0, beta, share * largest).fit(table, 0).layers[0][:-1] for share in (1.02, 0.98))
    assert not above.any()
    assert below.any()


def test_pml_lrs_chooses_an_eta_that_resists_many_useless_features():
    table = clusters(1500)
    rng = np.random.default_rng(0)
    x = np.hstack([table.features, rng.normal(0, 0.3, size=(1500, 400))], dtype=np.float32)
    training = EvidenceTable.of_marks(x[:1000], Annotation().draw(table.labels[:1000], 0))
    scores = np.array([method.fit(training, 0).scores(x[1000:]) for method in (PMLLRS(), PMLLRS(eta=1))])
    chosen, fixed = all_metrics(scores, scores > 0.5, table.labels[1000:])["average_precision"]
    assert chosen > fixed + 0.15


def test_pml_lrs_loses_nothing_by_putting_its_dual_off(monkeypatch):
    table = marked(clusters(3000, n_labels=8), count=4)
    shrunk = []

    def counted(matrix, amount):
        shrunk.append(len(matrix) == 3000)
        return shrink_singular_values(matrix, amount)

    monkeypatch.setattr("mlcll.methods.baselines.pml_lrs.shrink_singular_values", counted)
    lazy = PMLLRS(eta=1).fit(table, 0).scores(table.features)
    assert 0 < sum(shrunk) < shrunk.count(False) / 3
    monkeypatch.setattr("mlcll.methods.baselines.pml_lrs._STALE_SHARE", 0)
    np.testing.assert_allclose(lazy, PMLLRS(eta=1).fit(table, 0).scores(table.features), atol=1e-3)
