import numpy as np
import pandas as pd
import pytest
from helpers import clusters, marked
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

from mlcll import AnswerClassifier, ComplementaryClassifier, MlcllError

TRUTH = clusters(240)
X, Y = TRUTH.features, TRUTH.labels
A = np.where(np.random.default_rng(0).random(Y.shape) < 0.3, Y, np.nan)
ASKED = ~np.isnan(A)


def quick(**options):
    return AnswerClassifier(check=False, random_state=0, **options)


def test_every_form_of_answers_gives_the_same_good_model():
    model = quick().fit(X, A)
    assert (model.predict(X) == Y)[~ASKED].mean() > 0.88
    assert model.score(X, A) == pytest.approx(roc_auc_score(A[ASKED], model.decision_function(X)[ASKED]))
    for answers in (pd.DataFrame(A).astype("boolean"), sparse.csr_array(np.nan_to_num(2 * A - 1))):
        assert np.array_equal(quick().fit(X, answers).predict_proba(X), model.predict_proba(X))


def test_a_search_needs_no_true_labels():
    assert GridSearchCV(quick(), {"method": ["floor", "auto"]}, cv=3).fit(X, A).best_params_ == {"method": "auto"}


@pytest.mark.parametrize(
    ("options", "answers", "message"),
    [
        ({}, np.nan_to_num(A, nan=-1), "NaN for not asked.*holds -1"),
        ({}, sparse.csr_array(Y), "has no -1"),
        ({}, A[:5], "240 rows but A has 5"),
        ({}, A * np.nan, "no answer"),
        ({"method": "mlknn"}, A, "cannot use yes/no answers"),
    ],
)
def test_bad_answers_are_explained(options, answers, message):
    with pytest.raises(MlcllError, match=message):
        quick(**options).fit(X, answers)


def test_marks_say_nothing_about_a_label_that_was_not_offered():
    offered = np.ones_like(Y)
    offered[:160, 0] = False
    mask, model = marked(TRUTH, count=2).mask & offered, ComplementaryClassifier(check=False, random_state=0)
    assert model.fit(X, mask, offered=offered).predict(X)[:, 0].mean() < 2 * Y[:, 0].mean()
    with pytest.raises(MlcllError, match="includes every mark"):
        model.fit(X, mask, offered=~offered)
