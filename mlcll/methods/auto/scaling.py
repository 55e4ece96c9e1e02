"""Putting any features on about the unit sphere: z-scores for measurements, tf-idf for counts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlcll.core.storable import Storable
from mlcll.core.tables import (
    Matrix,
    as_csr,
    as_matrix,
    dense,
    join_columns,
    join_rows,
    row_blocks,
    take_columns,
    take_rows,
    with_values,
)
from mlcll.core.threads import in_threads
from mlcll.features.terms import idf
from mlcll.methods.auto import constants

_VOCABULARY = 50
_MEASUREMENT_SOFTNESS = 4.0
_FARTHEST_Z = 6.0
_BLOCK_VALUES = 1 << 20


def squared_lengths(matrix: Matrix) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->i", matrix, matrix)
    return with_values(matrix, np.square(matrix.data)) @ np.ones(matrix.shape[1], matrix.dtype)


def blocks_of_rows(features: Matrix) -> list[slice]:
    n_rows = features.shape[0]
    return row_blocks(n_rows, features.size // max(n_rows, 1), _BLOCK_VALUES)


@dataclass(frozen=True)
class MeasurementBlock(Storable, tag="auto_measurements"):
    columns: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    gain: float

    def transform(self, features: Matrix) -> Matrix:
        scores = ((dense(take_columns(features, self.columns)) - self.means) / self.spreads).clip(
            -_FARTHEST_Z, _FARTHEST_Z
        )
        # Short of the sphere, so that a row with one or two features keeps its size as well as its direction.
        scores *= self.gain / np.sqrt(squared_lengths(scores) + _MEASUREMENT_SOFTNESS)[:, None]
        return scores.astype(np.float32)


@dataclass(frozen=True)
class CountBlock(Storable, tag="auto_counts"):
    columns: np.ndarray
    weights: np.ndarray
    softness: float
    gain: float

    def transform(self, features: Matrix) -> Matrix:
        counts = as_csr(take_columns(features, self.columns))
        counts.data = _dampened(counts.data) * self.weights.take(counts.indices)
        factors = self.gain / np.sqrt(squared_lengths(counts) + self.softness)
        counts.data *= np.repeat(factors, np.diff(counts.indptr))
        return counts


def _dampened(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _first_pass(values: np.ndarray, _: np.ndarray) -> tuple[np.ndarray | None, ...]:
    """Return what `_ColumnFacts` sums for each non-zero value. None counts the values."""
    squares = np.square(_dampened(values), dtype=float)
    return None, values != np.round(values), values < 0, values != 1, values, squares


class _ColumnFacts:
    """Sums over the non-zeros, the same whether the features are stored dense or sparse."""

    def __init__(self, features: Matrix) -> None:
        self._features = features
        n_rows = features.shape[0]
        self.present, self.fractional, self.negative, self.not_one, sums, self.dampened_squares = self._sums(
            _first_pass
        )
        self.means = sums / n_rows
        (squares,) = self._sums(lambda values, columns: (np.square(values - self.means[columns]),))
        self.spreads = np.sqrt((squares + (n_rows - self.present) * self.means**2) / n_rows)

    def _sums(self, terms: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray | None, ...]]) -> np.ndarray:
        def of_block(rows: slice) -> np.ndarray:
            block = sparse.csr_array(self._features[rows])
            columns = block.indices.astype(np.intp)
            return np.array([np.bincount(columns, term, block.shape[1]) for term in terms(block.data, columns)])

        return np.asarray(sum(in_threads(of_block, blocks_of_rows(self._features))))


@dataclass(frozen=True)
class Scaler(Storable, tag="auto_scaler"):
    blocks: tuple[MeasurementBlock | CountBlock, ...]

    @classmethod
    def fit(cls, features: Matrix) -> "Scaler":
        n_rows = features.shape[0]
        used = np.arange(features.shape[1])
        if not isinstance(features, np.ndarray) and features.shape[1] > features.nnz:  # mostly empty columns
            used = np.unique(features.indices)
            features = features[:, used]
        facts = _ColumnFacts(features)
        varies = (facts.present > 1) & (facts.spreads > 1e-9 * np.abs(facts.means))
        is_sparse = varies & ((facts.present <= n_rows / 2) | (facts.not_one == 0))
        kinds = []
        for kind, power in (
            (facts.fractional == 0, constants.COUNT_IDF_POWER),
            (facts.fractional > 0, constants.FRACTION_IDF_POWER),
        ):
            # In a vocabulary, even the commonest words are counts.
            common_words = varies & (facts.negative == 0) & (facts.present < n_rows)
            if (kind & is_sparse).sum() >= _VOCABULARY:
                is_sparse = is_sparse | (kind & common_words)
            kinds.append((np.flatnonzero(kind & is_sparse), power))
        measured = np.flatnonzero(varies & ~is_sparse)
        sizes = np.minimum(
            [len(measured), *(facts.present[columns].sum() / n_rows for columns, _ in kinds)],
            constants.MOST_BLOCK_WEIGHT,
        )
        gains = np.sqrt(sizes / max(sizes.sum(), 1e-12)).tolist()
        blocks: list[MeasurementBlock | CountBlock] = []
        if len(measured):
            blocks.append(MeasurementBlock(used[measured], facts.means[measured], facts.spreads[measured], gains[0]))
        for (columns, power), gain in zip(kinds, gains[1:], strict=True):
            if len(columns):
                weights = idf(facts.present[columns], n_rows) ** power
                typical_square = float(facts.dampened_squares[columns] @ weights**2 / facts.present[columns].sum())
                blocks.append(CountBlock(used[columns], weights, max(typical_square / 4, 1e-30), gain))
        return cls(tuple(blocks))

    @property
    def n_measurements(self) -> int:
        """The number of measurements, which come first among the scaled features."""
        return sum(len(block.columns) for block in self.blocks if isinstance(block, MeasurementBlock))

    def transform_directions(self, directions: Matrix) -> Matrix:
        """Return weights on the scaled features that score rows much as these weights do on the features."""
        parts = [np.zeros((directions.shape[0], 0 if self.blocks else 1), np.float32)]
        for block in self.blocks:
            factors = block.spreads if isinstance(block, MeasurementBlock) else 1 / block.weights
            parts.append(as_matrix(directions[:, block.columns] * factors))
        return join_columns(parts)

    def kept_columns(self, matrix: Matrix) -> Matrix:
        """Return the columns that become the scaled features, unscaled."""
        return join_columns([matrix[:, block.columns] for block in self.blocks] or [matrix[:, :1]])

    def word_counts(self, scaled: Matrix) -> np.ndarray:
        """Return the number of rows that hold each column of counts, such as a word, and 0 for a measurement."""
        kinds = [np.full(len(block.columns), isinstance(block, CountBlock)) for block in self.blocks]
        if not any(map(np.any, kinds)):
            return np.zeros(scaled.shape[1])
        return np.concatenate(kinds) * sum(in_threads(lambda rows: (scaled[rows] != 0).sum(0), blocks_of_rows(scaled)))

    def transform(self, features: Matrix) -> Matrix:
        if not self.blocks:
            return np.zeros((features.shape[0], 1), dtype=np.float32)

        def of_block(rows: slice) -> Matrix:
            part = take_rows(features, rows)
            return join_columns([block.transform(part) for block in self.blocks])

        parts = list(in_threads(of_block, blocks_of_rows(features)))
        return join_rows(parts)
