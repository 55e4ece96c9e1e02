import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import clusters, marked, python
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mlcll import ComplementaryClassifier, MlcllError

TRUTH = clusters(200)
X, C = TRUTH.features, marked(TRUTH).mask
NAMES = np.array(list("abcd"))

REASONS = {
    "it expects one class a row back": ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
    "its tolerance is below float32 rounding; tested below at that precision": [
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
    ],
}
EXPECTED_FAILURES = {name: reason for reason, names in REASONS.items() for name in names}


def quick(**options):
    return ComplementaryClassifier(**{"method": "fpml", "check": False, "random_state": 0} | options)


@pytest.mark.filterwarnings("ignore")
# The labels are listed because many checks draw only two, and at least three are needed. Their y are classes,
# which as marks are near misses.
@parametrize_with_checks(
    [quick(method="auto", labels=[0, 1, 2, 3, 4], trust_marks=True)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


def test_the_order_of_rows_does_not_change_their_scores():
    model = quick(method="auto").fit(X, C)
    np.testing.assert_allclose(model.decision_function(X[::-1])[::-1], model.decision_function(X), atol=1e-3)
    np.testing.assert_allclose(model.decision_function(X[:1]), model.decision_function(X)[:1], atol=1e-3)


def test_the_default_learns_checks_itself_and_prints_nothing(capfd):
    model = ComplementaryClassifier(random_state=0).fit(X, C)
    assert model.predict_proba(X).shape == model.decision_function(X).shape == (200, 4)
    assert (model.predict(X) == TRUTH.labels).mean() > 0.85
    assert model.check_.beats_floor
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "marks",
    [
        C.astype(float),
        C.astype(int).tolist(),
        sparse.csr_matrix(C),
        pd.DataFrame(C, columns=NAMES),
        C.argmax(1),
        NAMES[C.argmax(1)],
        pd.Series(NAMES[C.argmax(1)], index=range(500, 700)),
        [[name] for name in NAMES[C.argmax(1)]],
        [{int(j)} for j in C.argmax(1)],
    ],
    ids=lambda marks: type(marks).__name__,
)
def test_every_form_of_marks_gives_the_same_model(marks):
    model, expected = quick().fit(X, marks), quick().fit(X, C)
    assert np.array_equal(model.decision_function(X), expected.decision_function(X))
    assert model.score(X, marks) == expected.score(X, C)


@pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
def test_rows_may_have_many_marks_or_none_and_labels_fixes_the_order():
    model = quick(method="floor", labels=["z", "b", "a"]).fit(X[:4], [["a", "b"], [], None, "a"])
    assert model.classes_.tolist() == ["z", "b", "a"]
    assert model.decision_function(X[:1]).tolist() == [[-30, 0.5, 0]]


def test_dataframes_are_checked_by_column_name():
    frame = pd.DataFrame(X, columns=list("stuvwxyz"))
    model = quick().fit(frame, C)
    np.testing.assert_allclose(
        model.decision_function(frame), quick().fit(sparse.coo_array(X), C).decision_function(X), atol=1e-3
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[frame.columns[::-1]])


@pytest.mark.parametrize("marks", [C, NAMES[C.argmax(1)]], ids=["mask", "vector"])
def test_grid_search_over_a_pipeline_needs_no_true_labels(marks):
    grid = {"complementaryclassifier__method": ["floor", "auto"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), quick()), grid, cv=2).fit(X, marks)
    assert search.best_params_ == {"complementaryclassifier__method": "auto"}


@pytest.mark.parametrize("method", ["auto", "nmcb", "lift"])
def test_global_random_state_is_left_alone(method, capfd):
    def states():
        return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    model = clone(quick(method=method, random_state=None, settings={"epochs": 2} if method == "nmcb" else None)).fit(
        X, C
    )
    assert states() == before
    assert hasattr(model, "predict_proba") == (method == "auto")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "marks", "message"),
    [
        ({"method": "supervised"}, C, "unknown method 'supervised'"),
        ({"cardinality": 2}, C, "fpml has no setting cardinality"),
        ({}, C[:10], "200 rows but C has 10"),
        ({}, 2 * C.astype(int) - 1, "other than 0 and 1"),
        ({}, C & False, "no row"),
        ({}, np.arange(200) % 2, "at least 3 labels"),
        ({"labels": list("abc")}, NAMES[C.argmax(1)], "unknown label 'd'"),
    ],
)
def test_bad_input_is_explained(options, marks, message):
    with pytest.raises(MlcllError, match=message):
        quick(**options).fit(X, marks)


@pytest.mark.parametrize(
    "code",
    [
        "from mlcll.cli.main import main\ntry: main(['--help'])\nexcept SystemExit: pass",
        "import mlcll, numpy; mlcll.ComplementaryClassifier(check=False).fit(numpy.eye(6), [0, 1, 2] * 2)",
    ],
    ids=["help", "auto"],
)
def test_light_paths_import_nothing_heavy(code):
    loaded = python("-c", f"{code}\nimport sys; print(*sys.modules)").stdout.split()
    assert not {"torch", "lightning", "hydra"} & set(loaded)
