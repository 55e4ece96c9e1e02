import dataclasses

import numpy as np
import pytest
from helpers import clusters, marked
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import preprocessing

from mlcll.core.scaling import ColumnScaling
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.registry import configured_method


@given(st.integers(0, 999), st.integers(2, 30), st.sampled_from(["standard", "range"]), st.booleans())
def test_scalings_equal_scikit_learn(seed, n_rows, scaling, is_sparse):
    rng = np.random.default_rng(seed)
    features = (rng.normal(3, 2, (n_rows, 5)) * (rng.random((n_rows, 5)) < 0.6) * [1e-6, 1, 1, 1e6, 0]).astype("f")
    reference = {
        ("standard", False): preprocessing.StandardScaler(),
        ("standard", True): preprocessing.StandardScaler(with_mean=False),
        ("range", False): preprocessing.MinMaxScaler(),
        ("range", True): preprocessing.MaxAbsScaler(),
    }[scaling, is_sparse]
    given = sparse.csr_array(features) if is_sparse else features
    ours = ColumnScaling.fit(given, scaling).transform(given)
    assert sparse.issparse(ours) == is_sparse
    expected = reference.fit_transform(features.astype(float))
    np.testing.assert_allclose(ours.toarray() if is_sparse else ours, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("scaling", ["standard", "range"])
def test_only_training_rows_set_the_scaling_and_units_do_not_matter(scaling):
    table, fold = marked(clusters(100)), TrainingRows(np.arange(80), 0)
    method = configured_method("gdf", {"scaling": scaling, "epochs": 3, "lr": 0.1})
    other = table.features * np.float32(1024) + np.float32(64)
    (plain,), (moved,) = (
        method.fit_folds(dataclasses.replace(table, features=features), [fold])
        for features in (table.features, np.vstack([other[:80], other[80:] * 1000]))
    )
    np.testing.assert_allclose(moved.scores(other), plain.scores(table.features), atol=1e-4)
