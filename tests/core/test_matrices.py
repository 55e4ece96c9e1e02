"""The short ways for one row give what SciPy gives."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlcll.core.tables import as_matrix, dense, join_columns, sparse_row, take_columns, with_values

VALUES = st.sampled_from([0.0, 1.0, -2.0, 0.5])
ENTRIES = st.lists(st.tuples(VALUES, st.integers(0, 7)), max_size=10)  # in any order, with repeats and zeros


def both_ways(entries):
    values, columns = np.array(entries).reshape(-1, 2).T
    expected = np.bincount(columns.astype(int), values, 8)[None]
    return sparse_row(values, columns, 8), expected


@given(ENTRIES, st.sets(st.integers(0, 7), min_size=1))
def test_taking_a_rows_columns(entries, columns):
    (row, expected), columns = both_ways(entries), np.array(sorted(columns))
    taken = take_columns(row, columns)
    taken.check_format()
    assert np.array_equal(dense(taken), expected[:, columns])
    taken.data[:] = 9
    assert np.array_equal(dense(row), expected)


@given(ENTRIES, st.lists(VALUES, max_size=4), ENTRIES)
def test_a_joined_row_is_canonical(first, middle, last):
    (left, before), (right, after) = both_ways(first), both_ways(last)
    joined = join_columns([left, as_matrix([middle]), right])
    expected = sparse.csr_array(np.hstack([before, [middle], after]))
    assert (joined.shape, joined.dtype) == (expected.shape, np.float32)
    assert (joined.indices.tolist(), joined.data.tolist()) == (expected.indices.tolist(), expected.data.tolist())


def test_other_values_leave_the_matrix_as_it_was():
    matrix = sparse.csr_array([[0, 2], [3, 0]])
    assert dense(with_values(matrix, matrix.data**2)).tolist() == [[0, 4], [9, 0]]
    assert dense(matrix).tolist() == [[0, 2], [3, 0]]
