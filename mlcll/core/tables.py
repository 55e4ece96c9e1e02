"""Feature matrices, their limits, and the table that holds true labels."""

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError

Matrix: TypeAlias = np.ndarray | sparse.csr_array

FLOAT32_MAX = float(np.finfo(np.float32).max)
MIN_LABELS = 3
MAX_LABELS = 100_000
MAX_FEATURES = 50_000_000
MAX_LABEL_CELLS = 4_000_000_000
# Below this share of non-zeros, sparse products beat dense ones.
SPARSE_BELOW = 0.1


@dataclass(frozen=True)
class SupervisedTable:
    """Features with true labels: for simulating annotation and for scoring."""

    features: Any  # a Matrix, or a Frame whose recipe is still to be fitted
    labels: np.ndarray
    label_names: tuple[str, ...]
    is_test: np.ndarray | None = None  # (n,), if the dataset's own split is kept

    def take(self, rows: np.ndarray) -> "SupervisedTable":
        is_test = None if self.is_test is None else self.is_test[rows]
        return SupervisedTable(take_rows(self.features, rows), self.labels[rows], self.label_names, is_test)


def take_rows(features: Any, rows: np.ndarray | slice) -> Any:
    """Return `features[rows]`, without a copy when that is every row in order."""
    n_rows = features.shape[0]
    if isinstance(rows, slice):
        return features if rows.indices(n_rows) == (0, n_rows, 1) else features[rows]
    return features if len(rows) == n_rows and np.array_equal(rows, np.arange(n_rows)) else features[rows]


def as_matrix(values: Any) -> Matrix:
    """Convert to float32. Dense input stays dense, and sparse input becomes canonical CSR."""
    if not sparse.issparse(values):
        return np.asarray(values, dtype=np.float32)
    matrix = sparse.csr_array(values, dtype=np.float32)
    if not matrix.has_canonical_format or not matrix.data.all():
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if max(matrix.nnz, *matrix.shape) < 2**31:
        matrix.indices = matrix.indices.astype(np.int32, copy=False)
        matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


def compact(values: Any) -> Matrix:
    """Convert to a float32 matrix that is sparse if nearly every value is zero, and dense otherwise."""
    matrix = as_matrix(values)
    if np.count_nonzero(stored_values(matrix)) < SPARSE_BELOW * matrix.shape[0] * matrix.shape[1]:
        return as_matrix(sparse.csr_array(matrix))
    return dense(matrix)


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def stored_values(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Return a CSR matrix with the same pattern and other values, skipping the checks of SciPy's constructor."""
    other = copy.copy(matrix)
    other.data = values
    return other


@lru_cache(maxsize=64)
def _empty_row(width: int) -> sparse.csr_array:
    return sparse.csr_array((1, width), dtype=np.float32)


def sparse_row(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    row = with_values(_empty_row(width), values.astype(np.float32, copy=False))
    row.indices = columns.astype(np.int32)
    row.indptr = np.array([0, len(values)], np.int32)
    return row


def take_columns(matrix: Matrix, columns: np.ndarray) -> Matrix:
    """Return `matrix[:, columns]`, for one or more columns in rising order."""
    if isinstance(matrix, np.ndarray) or matrix.shape[0] != 1:
        return matrix[:, columns]
    places = columns.searchsorted(matrix.indices)
    is_kept = columns.take(places, mode="clip") == matrix.indices
    return sparse_row(matrix.data[is_kept], places[is_kept], len(columns))


def as_csr(matrix: Matrix) -> sparse.csr_array:
    return matrix if isinstance(matrix, sparse.csr_array) else sparse.csr_array(matrix)


def _joined_row(parts: list[Matrix]) -> sparse.csr_array:
    """Join the parts of a single row by hand, as SciPy's checks would take several times as long as the work."""
    values = []
    columns = []
    start = 0
    for part in parts:
        if isinstance(part, np.ndarray):
            part_columns = np.flatnonzero(part)
            values.append(part[0, part_columns])
        else:
            part = part.tocsr()
            values.append(part.data)
            part_columns = part.indices
        columns.append(part_columns + start)
        start += part.shape[1]
    row = sparse_row(np.concatenate(values), np.concatenate(columns), start)
    return row if row.has_canonical_format and row.data.all() else as_matrix(row)


def join_columns(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        if parts[0].shape[0] == 1:
            return _joined_row(parts)
        return as_matrix(sparse.hstack([sparse.csr_array(part) for part in parts], format="csr"))
    return np.hstack(parts)


def join_rows(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    return np.vstack(parts) if isinstance(parts[0], np.ndarray) else sparse.vstack(parts, format="csr")


def with_constant(matrix: Matrix) -> Matrix:
    """Append a column of ones, so that the last row of a weight matrix is its intercept."""
    return join_columns([matrix, np.ones((matrix.shape[0], 1), dtype=matrix.dtype)])


def row_blocks(n_rows: int, width: int, cells: int = 1 << 22) -> list[slice]:
    """Split the rows into slices, so that a temporary array of this width holds at most `cells` values."""
    step = max(1, cells // max(width, 1))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def check_size(source: object, n_rows: int, n_features: int, n_labels: int) -> None:
    """Refuse what cannot fit, before anything of that size is allocated."""
    for count, limit, what in (
        (n_features, MAX_FEATURES, "feature columns"),
        (n_labels, MAX_LABELS, "labels"),
        (n_rows * n_labels, MAX_LABEL_CELLS, "label cells (rows times labels)"),
    ):
        if count > limit:
            raise MlcllError(f"{source}: {count:,} {what} is beyond the limit of {limit:,}")


def unit_rows(matrix: Matrix) -> Matrix:
    """Scale each row to length 1, in place. Rows of zeros stay as they are."""
    if isinstance(matrix, np.ndarray):
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
    else:
        lengths = np.sqrt(matrix.power(2).sum(1))
        matrix.data /= np.repeat(np.maximum(lengths, 1e-12), np.diff(matrix.indptr))
    return matrix
