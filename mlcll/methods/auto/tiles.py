"""The scaled features, laid out for fast products with a few columns of weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import iadd

import numpy as np
from scipy import sparse

from mlcll.core.tables import Matrix, dense, join_columns, join_rows, row_blocks, sparse_row, take_columns, take_rows
from mlcll.core.threads import for_each, in_threads

_LEAST_VALUES = 1 << 20  # a smaller matrix stays whole
_FEWEST_ROWS = 1 << 13
_MOST_ROWS = 1 << 16
# Panels are few and wide, because each repeats the row pointers and the pass over the sums.
_COLUMNS = 25_000
_MOST_PANELS = 8
_FEWEST_DENSE = 8  # columns that are worth a product of their own
_MOST_AT_ONCE = 24  # columns of weights, for a matrix in panels


@dataclass(frozen=True)
class Tiles:
    """A matrix cut by rows, for threads, and if sparse by columns too, so that a tile's weights stay in the cache."""

    shape: tuple[int, int]
    bands: list[slice]  # of rows
    panels: list[slice]  # of columns
    tiles: list[list[Matrix]]  # by band, then by panel

    @classmethod
    def whole(cls, matrix: Matrix) -> "Tiles":
        return cls(matrix.shape, [slice(0, matrix.shape[0])], [slice(0, matrix.shape[1])], [[matrix]])

    @classmethod
    def cut(cls, matrix: Matrix) -> "Tiles":
        if matrix.size < _LEAST_VALUES and matrix.shape[0] <= _MOST_ROWS:
            return cls.whole(matrix)
        n_rows, width = matrix.shape
        bands = row_blocks(n_rows, 1, int(np.clip(-(-n_rows // 2), _FEWEST_ROWS, _MOST_ROWS)))
        panels = row_blocks(width, 1, max(_COLUMNS, -(-width // _MOST_PANELS)) if sparse.issparse(matrix) else width)
        tiles = in_threads(lambda rows: [matrix[rows, columns] for columns in panels], bands)
        return cls(matrix.shape, bands, panels, list(tiles))

    def __getitem__(self, rows: np.ndarray | slice) -> Matrix:
        if len(self.bands) == 1:
            return join_columns([take_rows(tile, rows) for tile in self.tiles[0]])
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        owners = rows // self.bands[0].stop
        parts = [
            join_columns([tile[rows[owners == band] - self.bands[band].start] for tile in self.tiles[band]])
            for band in np.unique(owners).tolist() or [0]
        ]
        joined = join_rows(parts)
        return joined[owners.argsort(kind="stable").argsort()] if (np.diff(owners) < 0).any() else joined

    def _strips(self, other: Matrix) -> list[slice]:
        """Split the other factor's columns into as many as are multiplied at once."""
        if len(self.panels) == 1 or sparse.issparse(other) or other.shape[1] <= _MOST_AT_ONCE:
            return [slice(None)]
        n_strips = -(-other.shape[1] // _MOST_AT_ONCE)
        return row_blocks(other.shape[1], 1, -(-other.shape[1] // n_strips))

    def add_times(self, weights: Matrix, values: np.ndarray) -> None:
        """values += self @ weights"""

        def add(strip_weights: Matrix, into: np.ndarray, band: int) -> None:
            by_panel = [strip_weights] if len(self.panels) == 1 else (strip_weights[columns] for columns in self.panels)
            products = (dense(tile @ part) for tile, part in zip(self.tiles[band], by_panel, strict=True))
            into[self.bands[band]] += reduce(iadd, products)

        for strip in self._strips(weights):
            strip_weights = weights if strip == slice(None) else np.ascontiguousarray(weights[:, strip])
            for_each(partial(add, strip_weights, values[:, strip]), range(len(self.bands)))

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        def product(strip: slice, band: int) -> list[np.ndarray]:
            part = np.ascontiguousarray(values[self.bands[band], strip])
            return [tile.T @ part for tile in self.tiles[band]]

        bands = range(len(self.bands))
        strips = self._strips(values)
        return join_columns([self._summed(in_threads(partial(product, strip), bands)) for strip in strips])

    def column_squares(self) -> np.ndarray:
        return self._summed(in_threads(lambda band: [(tile**2).sum(0) for tile in band], self.tiles))

    @staticmethod
    def _summed(bands: Iterator[list[np.ndarray]]) -> np.ndarray:
        totals = next(bands)
        for parts in bands:
            for total, part in zip(totals, parts, strict=True):
                total += part
        return np.concatenate(totals)


@dataclass(frozen=True)
class SplitMatrix:
    """A matrix as its dense first columns and the rest: an embedding stored sparse multiplies many times slower."""

    left: np.ndarray
    right: Tiles  # of the whole width, with zeros in place of `left`

    @classmethod
    def of(cls, matrix: Matrix, width: int, is_reused: bool = True) -> "SplitMatrix":
        lay_out = Tiles.cut if is_reused else Tiles.whole
        if isinstance(matrix, np.ndarray) or width < _FEWEST_DENSE:
            return cls(np.zeros((matrix.shape[0], 0), matrix.dtype), lay_out(matrix))
        if matrix.shape[0] == 1:
            is_rest = matrix.indices >= width
            row = sparse_row(matrix.data[is_rest], matrix.indices[is_rest], matrix.shape[1])
            return cls(dense(take_columns(matrix, np.arange(width))), lay_out(row))
        rest = matrix[:, width:]
        right = sparse.csr_array((rest.data, rest.indices + width, rest.indptr), matrix.shape)
        return cls(matrix[:, :width].toarray(), lay_out(right))

    @property
    def shape(self) -> tuple[int, int]:
        return self.right.shape

    def __getitem__(self, rows: np.ndarray) -> "SplitMatrix":
        return SplitMatrix(self.left[rows], Tiles.cut(self.right[rows]))

    @property
    def bands(self) -> list[tuple[slice, "SplitMatrix"]]:
        """The bands of rows, each with its part of the matrix, which is not copied."""
        if len(self.right.bands) == 1:
            return [(slice(None), self)]
        right = self.right
        parts = []
        for rows, tiles in zip(right.bands, right.tiles, strict=True):
            band = Tiles((rows.stop - rows.start, right.shape[1]), [slice(None)], right.panels, [tiles])
            parts.append((rows, SplitMatrix(self.left[rows], band)))
        return parts

    def times(self, weights: Matrix) -> np.ndarray:
        if len(self.right.bands) == len(self.right.panels) == 1 and not self.left.size:
            return dense(self.right[:] @ weights)
        values = np.zeros((self.shape[0], weights.shape[1]), np.result_type(self.left.dtype, weights.dtype))
        self.add_times(weights, values)
        return values

    def add_times(self, weights: Matrix, values: np.ndarray) -> None:
        self.right.add_times(weights, values)
        if width := self.left.shape[1]:
            values += self.left @ dense(weights[:width])

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        products = self.right.transposed_times(values)
        products[: self.left.shape[1]] = self.left.T @ values
        return products

    def column_squares(self) -> np.ndarray:
        squares = self.right.column_squares()
        squares[: self.left.shape[1]] = np.square(self.left).sum(0)
        return squares

    def inner(self) -> np.ndarray:
        """Return the (n, n) inner products of the rows."""
        right = self.right[:]
        return self.left @ self.left.T + dense(right @ right.T)
