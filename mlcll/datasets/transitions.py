"""A transition matrix: for each true label, the chance that an annotator gives each mark."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mlcll.core.errors import MlcllError, file_error, listed
from mlcll.datasets.formats.npy import read_array
from mlcll.evidence.label_column import LabelIndex
from mlcll.tables.cells import is_number, name_key, read_any_number
from mlcll.tables.formats import Row, reader_for
from mlcll.tables.text import InputFile, file_ending

_ROUNDING = 0.02  # of a row's sum
_MAGIC_BYTES = 4096


def _rows(path: Path) -> list[Row]:
    """By the delimiter that makes most cells numbers. NumPy writes spaces."""
    file = InputFile(path)
    readings = []
    head = file.read(_MAGIC_BYTES)
    for grid in reader_for(head, file_ending(path)).grids(file) if head else ():
        with suppress(MlcllError):
            rows = ((line, cells[0].split() if len(cells) == 1 else cells) for line, cells in grid.rows())
            filled = [(line, cells) for line, cells in rows if "".join(cells).strip()]
            width = max((j + 1 for _, cells in filled for j, cell in enumerate(cells) if cell.strip()), default=0)
            readings.append([(line, cells[:width]) for line, cells in filled])
    if not any(readings):
        raise file_error(path, "holds no matrix")
    numbers = [[is_number(own) for _, cells in rows for own in cells] or [False] for rows in readings]
    return readings[max(range(len(readings)), key=lambda j: (np.mean(numbers[j]), len(numbers[j])))]


def _read_table(path: Path) -> tuple[np.ndarray, list[int], list[str]]:
    """The matrix, each row's line, and the labels if a header names them. The first column may name them too."""
    rows = _rows(path)
    width = len(rows[-1][1])
    has_row_names = not is_number(rows[-1][1][0]) or not rows[0][1][0].strip()
    n_labels = width - has_row_names
    names = [name.strip() for name in rows.pop(0)[1][-n_labels:]] if len(rows) == n_labels + 1 else []
    if len(rows) != n_labels:
        raise file_error(path, f"has {len(rows)} rows and {n_labels} columns; a transition matrix is square")
    matrix = np.zeros((n_labels, n_labels))
    for place, (line, cells) in enumerate(rows):
        values = list(map(read_any_number, cells[has_row_names:]))
        if len(values) != n_labels or None in values:
            raise file_error(path, f"the row is not {n_labels} numbers", line)
        if has_row_names and names and name_key(cells[0]) != name_key(names[place]):
            raise file_error(path, f"the row of {names[place]!r} must come here, as in the header", line)
        matrix[place] = values
    return matrix, [line for line, _ in rows], names or [cells[0].strip() for _, cells in rows if has_row_names]


def read_transition(path: Path, labels: Sequence[object]) -> np.ndarray:
    """(K, K), for these labels. A file that names its labels may have more of them, in any order."""
    if path.suffix.lower() == ".npy":
        matrix = read_array(path).astype(float)
        lines = None
        names = list[str]()
        if matrix.shape != (len(matrix),) * 2:
            raise file_error(path, f"has the shape {matrix.shape}; a transition matrix is square")
    else:
        matrix, lines, names = _read_table(path)
    for row in np.flatnonzero(~((matrix >= 0).all(1) & (abs(matrix.sum(1) - 1) <= _ROUNDING))):
        cause = f"row {row + 1} adds up to {matrix[row].sum():g}; a true label's chances must add up to 1"
        raise file_error(path, cause, lines[row] if lines else None)
    places = list(map(LabelIndex(names).find, map(str, labels)))
    is_numbered = names in ([], list(map(str, range(len(matrix)))))
    if None not in places:
        return np.asarray(matrix[np.ix_(places, places)])  # type: ignore[arg-type]
    if not is_numbered:
        raise file_error(
            path, f"lacks the labels {listed(own for own, at in zip(labels, places, strict=True) if at is None)}"
        )
    if len(matrix) != len(labels):
        raise file_error(path, f"is for {len(matrix)} labels, and {len(labels)} are kept; name them in a header")
    return matrix
