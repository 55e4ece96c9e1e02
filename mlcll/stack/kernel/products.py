"""A few rows of the table times a matrix of weights, and its gradient. Widths are multiples of LANES."""

from typing import Any, NamedTuple

import numpy as np

from mlcll.stack.kernel.compiling import inlined
from mlcll.stack.kernel.vectors import LANES, load, store

# The rows of `b` that `_add_product` runs over at once: three vectors of each then stay in the first-level cache.
_DEPTH = 128


class Features(NamedTuple):
    """Dense or CSR. Both forms are always there, one of them empty, so that one compiled function serves either."""

    dense: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@inlined
def _load3(array: Any, row: int, columns: Any) -> Any:
    return load(array, row, columns[0]), load(array, row, columns[1]), load(array, row, columns[2])


@inlined
def _store3(array: Any, row: int, columns: Any, vectors: Any) -> None:
    store(array, row, columns[0], vectors[0])
    store(array, row, columns[1], vectors[1])
    store(array, row, columns[2], vectors[2])


@inlined
def _add3(sums: Any, factor: float, vectors: Any) -> Any:
    return sums[0] + factor * vectors[0], sums[1] + factor * vectors[1], sums[2] + factor * vectors[2]


@inlined
def _tile_columns(first: int, width: int) -> Any:
    """Return the first columns of three vectors. At the edge the last is repeated, and so is computed twice."""
    return first, min(first + LANES, width - LANES), min(first + 2 * LANES, width - LANES)


@inlined
def _add_product(a: Any, b: Any, out: Any) -> None:
    """out += a @ b, in tiles of four rows by three vectors: with their operands, AVX2's sixteen registers."""
    height, depth = a.shape
    for first in range(0, out.shape[1], 3 * LANES):
        columns = _tile_columns(first, out.shape[1])
        for top in range(0, depth, _DEPTH):
            for i0 in range(0, height, 4):
                i1 = min(i0 + 1, height - 1)
                i2 = min(i0 + 2, height - 1)
                i3 = min(i0 + 3, height - 1)
                sums0 = _load3(out, i0, columns)
                sums1 = _load3(out, i1, columns)
                sums2 = _load3(out, i2, columns)
                sums3 = _load3(out, i3, columns)
                a0 = a[i0]
                a1 = a[i1]
                a2 = a[i2]
                a3 = a[i3]
                for k in range(np.uint64(top), np.uint64(min(top + _DEPTH, depth))):  # unsigned: no wrapping test
                    line = _load3(b, k, columns)
                    sums0 = _add3(sums0, a0[k], line)
                    sums1 = _add3(sums1, a1[k], line)
                    sums2 = _add3(sums2, a2[k], line)
                    sums3 = _add3(sums3, a3[k], line)
                _store3(out, i0, columns, sums0)
                _store3(out, i1, columns, sums1)
                _store3(out, i2, columns, sums2)
                _store3(out, i3, columns, sums3)


@inlined
def forward(features: Features, rows: Any, weights: Any, gathered: Any, logits: Any) -> None:
    """Write the rows' logits. The last row of `weights` is the bias. Dense rows stay in `gathered`, for `backward`."""
    dense, starts, inputs, values = features
    for place, row in enumerate(rows):
        begin, end = (starts[0], starts[0]) if len(dense) else (starts[row], starts[row + 1])
        for first in range(0, logits.shape[1], 3 * LANES):
            columns = _tile_columns(first, logits.shape[1])
            sums = _load3(weights, len(weights) - 1, columns)
            for entry in range(begin, end):
                sums = _add3(sums, values[entry], _load3(weights, inputs[entry], columns))
            _store3(logits, place, columns, sums)
        for column in range(dense.shape[1]):
            gathered[place, column] = dense[row, column]
    if len(dense):
        _add_product(gathered[: len(rows), :], weights, logits)


@inlined
def backward(features: Features, rows: Any, gathered: Any, gradient: Any, out: Any) -> None:
    """Given the `gradient` of the logits, add that of the weights and the bias to `out`."""
    dense, starts, inputs, values = features
    for place, row in enumerate(rows):
        begin, end = (starts[0], starts[0]) if len(dense) else (starts[row], starts[row + 1])
        for first in range(0, gradient.shape[1], 3 * LANES):
            columns = _tile_columns(first, gradient.shape[1])
            row_gradient = _load3(gradient, place, columns)
            _store3(out, len(out) - 1, columns, _add3(_load3(out, len(out) - 1, columns), 1, row_gradient))
            for entry in range(begin, end):
                line = inputs[entry]
                _store3(out, line, columns, _add3(_load3(out, line, columns), values[entry], row_gradient))
    if len(dense):
        _add_product(gathered[: len(rows), :].T, gradient, out)
