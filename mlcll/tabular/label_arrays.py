"""Complementary labels as Python callers hold them: a mask, a label a row, or a list of labels a row."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, listed
from mlcll.core.tables import MIN_LABELS, check_size


def _is_absent(label: Any) -> bool:
    return label is None or str(label) == "<NA>" or bool(label != label)


def _row_labels(cell: Any) -> list[Any]:
    labels = cell if isinstance(cell, Iterable) and not isinstance(cell, str | bytes) else [cell]
    return [label.item() if isinstance(label, np.generic) else label for label in labels if not _is_absent(label)]


def _as_mask(marks: Any) -> np.ndarray | None:
    """A table of 0 and 1 with three or more columns. No list of distinct labels looks like that."""
    try:
        array = marks.toarray() if sparse.issparse(marks) else np.asarray(marks)
    except ValueError:  # lists of unequal length
        return None
    if array.ndim != 2 or array.shape[1] < MIN_LABELS or array.dtype.kind not in "biufO":
        return None
    if array.dtype == bool:
        return array
    if array.dtype == object and not all(isinstance(v, int | float | np.number | np.bool_) for v in array.flat):
        return None
    valid = ((array == 0) | (array == 1)).all(1)
    if valid.all():
        return array == 1
    if sparse.issparse(marks) or any(len(set(row)) < len(row) for row in array[:1000].tolist()):
        row = int(valid.argmin())
        raise MlcllError(
            f"C looks like a mask, but row {row} holds a value other than 0 and 1: {listed(array[row], 10)}"
        )
    return None


def _from_lists(marks: Any, labels: Sequence[Any] | np.ndarray | None) -> tuple[np.ndarray, list[Any]]:
    rows = [_row_labels(cell) for cell in (marks if isinstance(marks, list | tuple) else np.asarray(marks))]
    named = {label for row in rows for label in row}
    if any(isinstance(label, float) and not label.is_integer() for label in named):
        raise MlcllError("Unknown label type: C holds continuous or infinite values, which cannot name labels")
    try:
        names = sorted(named) if labels is None else _row_labels(labels)
    except TypeError:
        raise MlcllError("Unknown label type: C mixes labels that cannot be sorted; list them in `labels`") from None
    check_size("C", len(rows), 0, len(names))
    position = {name: j for j, name in enumerate(names)}
    mask = np.zeros((len(rows), len(names)), dtype=bool)
    for index, row in enumerate(rows):
        if unknown := [label for label in row if label not in position]:
            raise MlcllError(f"row {index} of C has the unknown label {unknown[0]!r}; the labels are {listed(names)}")
        mask[index, [position[label] for label in row]] = True
    return mask, names


def _mask_names(
    marks: Any, mask: np.ndarray, labels: Sequence[Any] | np.ndarray | None
) -> tuple[np.ndarray, list[Any]]:
    columns = list(getattr(marks, "columns", range(mask.shape[1])))
    names = columns if labels is None else _row_labels(labels)
    if len(names) != len(columns):
        raise MlcllError(f"C has {len(columns)} columns for {len(names)} labels")
    if hasattr(marks, "columns") and names != columns and set(names) == set(columns):
        mask = mask[:, [columns.index(name) for name in names]]
    return mask, names


def read_marks(marks: Any, n_rows: int, labels: Sequence[Any] | np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The mask, and the label of each of its columns."""
    if not isinstance(marks, Iterable) and not hasattr(marks, "__array__"):
        raise MlcllError(f"fit requires y to be passed, but the target y is {marks!r}; give the complementary labels")
    mask = _as_mask(marks)
    mask, names = _from_lists(marks, labels) if mask is None else _mask_names(marks, mask, labels)
    if len(set(names)) < len(names):
        raise MlcllError(f"the labels must be distinct, got {listed(names)}")
    if len(mask) != n_rows:
        raise MlcllError(f"X has {n_rows} rows but C has {len(mask)}: inconsistent numbers of samples")
    if not mask.any():
        raise MlcllError("no row of C has a complementary label")
    if len(names) >= MIN_LABELS and mask.all(1).any():
        raise MlcllError(f"row {mask.all(1).argmax()} of C rules out every label")
    return mask, np.array(names, dtype=None if len(set(map(type, names))) == 1 else object)
