"""A transition matrix: for each true label, the probability that an annotator gives each mark."""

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

_ROUNDING = 0.02  # how far a row's sum may be from 1
_MAGIC_BYTES = 4096


def _rows(path: Path) -> list[Row]:
    """Return the file's rows, split by the delimiter that makes the most cells numbers. NumPy writes spaces."""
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
    return max(readings, key=_share_of_numbers)


def _share_of_numbers(rows: list[Row]) -> tuple[float, int]:
    """Return the share of the cells that are numbers and, to break ties, how many cells there are."""
    are_numbers = [is_number(cell) for _, cells in rows for cell in cells] or [False]
    return sum(are_numbers) / len(are_numbers), len(are_numbers)


def _read_table(path: Path) -> tuple[np.ndarray, list[int], list[str]]:
    """Return the matrix, each row's line, and the labels if a header or the first column names them."""
    rows = _rows(path)
    width = len(rows[-1][1])
    has_row_names = not is_number(rows[-1][1][0]) or not rows[0][1][0].strip()
    first_column = 1 if has_row_names else 0
    n_labels = width - first_column
    names = [name.strip() for name in rows.pop(0)[1][-n_labels:]] if len(rows) == n_labels + 1 else []
    if len(rows) != n_labels:
        raise file_error(path, f"has {len(rows)} rows and {n_labels} columns; a transition matrix is square")
    matrix = np.zeros((n_labels, n_labels))
    for place, (line, cells) in enumerate(rows):
        values = list(map(read_any_number, cells[first_column:]))
        if len(values) != n_labels or None in values:
            raise file_error(path, f"the row is not {n_labels} numbers", line)
        if has_row_names and names and name_key(cells[0]) != name_key(names[place]):
            raise file_error(path, f"the row of {names[place]!r} must come here, as in the header", line)
        matrix[place] = values
    if has_row_names and not names:
        names = [cells[0].strip() for _, cells in rows]
    return matrix, [line for line, _ in rows], names


def read_transition(path: Path, labels: Sequence[object]) -> np.ndarray:
    """Return the (K, K) matrix for these labels. A file that names its labels may have more, in any order."""
    if path.suffix.lower() == ".npy":
        matrix = read_array(path).astype(float)
        lines = None
        names: list[str] = []
        if matrix.shape != (len(matrix),) * 2:
            raise file_error(path, f"has the shape {matrix.shape}; a transition matrix is square")
    else:
        matrix, lines, names = _read_table(path)
    is_distribution = (matrix >= 0).all(1) & (abs(matrix.sum(1) - 1) <= _ROUNDING)
    if not is_distribution.all():
        row = int(is_distribution.argmin())
        cause = f"row {row + 1} adds up to {matrix[row].sum():g}; a true label's probabilities must add up to 1"
        raise file_error(path, cause, lines[row] if lines else None)
    places = list(map(LabelIndex(names).find, map(str, labels)))
    is_numbered = names in ([], list(map(str, range(len(matrix)))))
    if None not in places:
        return np.asarray(matrix[np.ix_(places, places)])  # type: ignore[arg-type]
    if not is_numbered:
        missing = [label for label, place in zip(labels, places, strict=True) if place is None]
        raise file_error(path, f"lacks the labels {listed(missing)}")
    if len(matrix) != len(labels):
        raise file_error(path, f"is for {len(matrix)} labels, and {len(labels)} are kept; name them in a header")
    return matrix
