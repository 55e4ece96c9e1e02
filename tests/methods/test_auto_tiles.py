"""The layout and the threads of large tables change no result."""

import numpy as np
import pytest
from helpers import clusters, marked
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlcll.core import threads
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import as_matrix, dense
from mlcll.methods.auto import basis, design, likelihood, tiles
from mlcll.methods.auto.method import Auto
from mlcll.methods.auto.tiles import SplitMatrix


def use_threads(patch, count):
    """BLAS itself is left alone, as some builds crash if given more threads than they started with."""
    patch.setattr(threads, "_blas_threads", lambda _: 1 if threads._ONE_THREAD._callers else count)


def cut_small(patch, rows=7, columns=5):
    for name, value in (("_LEAST_VALUES", 0), ("_FEWEST_ROWS", 1), ("_MOST_ROWS", rows), ("_COLUMNS", columns)):
        patch.setattr(tiles, name, value)
    patch.setattr(tiles, "_MOST_AT_ONCE", max(3, columns // 2))


@given(st.integers(1, 30), st.integers(1, 20), st.integers(0, 20), st.integers(1, 8), st.booleans(), st.integers(0, 99))
def test_tiles_behave_as_their_matrix(n_rows, width, n_dense, n_labels, is_sparse, seed):
    rng = np.random.default_rng(seed)
    matrix = as_matrix(rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < 0.4))
    weights, values = as_matrix(rng.normal(size=(width, n_labels))), as_matrix(rng.normal(size=(n_rows, n_labels)))
    rows = rng.integers(n_rows, size=rng.integers(2 * n_rows))
    with pytest.MonkeyPatch.context() as patch:
        use_threads(patch, 2)
        cut_small(patch)
        split = SplitMatrix.of(sparse.csr_array(matrix) if is_sparse else matrix, min(n_dense, width))
        for ours, expected in (
            (split.times(weights), matrix @ weights),
            (split.times(sparse.csr_array(weights)), matrix @ weights),
            (split.transposed_times(values), matrix.T @ values),
            (split.column_squares(), np.square(matrix).sum(0)),
            (split.inner(), matrix @ matrix.T),
            (split[rows].times(weights), matrix[rows] @ weights),
            (np.vstack([band.times(weights) for _, band in split.bands]), matrix @ weights),
            (dense(split.right[1:9])[:, n_dense:], matrix[1:9, n_dense:]),
        ):
            np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_a_fit_in_tiles_equals_a_whole_one_on_any_number_of_threads(monkeypatch):
    truth, rng = clusters(240), np.random.default_rng(0)
    words = sparse.random_array((240, 230), density=0.05, rng=rng) > 0
    table = EvidenceTable.of_marks(as_matrix(sparse.hstack([truth.features, words])), marked(truth).mask)
    monkeypatch.setattr(basis, "_EXACT_UP_TO", 100)

    def scores(n_threads):
        use_threads(monkeypatch, n_threads)
        return Auto().fit(table, 0).scores(table.features)

    whole = scores(1)
    cut_small(monkeypatch, 100, 90)
    monkeypatch.setattr(threads, "_ROWS_FOR_THREADS", 1)
    monkeypatch.setattr(likelihood, "_CACHE_CELLS", 700)
    monkeypatch.setattr(design, "_BLOCK_CELLS", 30_000)
    for n_threads in 1, 3:
        np.testing.assert_allclose(scores(n_threads), whole, atol=0.01)
