"""Complementary labels as Python callers hold them: a mask, a label a row, or a list of labels a row."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.tables import MIN_LABELS, check_size
from mlcll.evidence.label_cells import bit_vectors, find_combination, split_labels
from mlcll.tables.cells import tidy

_ACCEPTED = "C is an (n, K) mask with 1 where the row does NOT have the label and 0 elsewhere, or each row's labels"


def _is_absent(label: Any) -> bool:
    return label is None or str(label) in ("<NA>", "") or bool(label != label)


def _is_list(cell: Any) -> bool:
    return isinstance(cell, Iterable) and not isinstance(cell, str | bytes)


def _row_labels(cell: Any) -> list[Any]:
    labels = cell if _is_list(cell) else [cell]
    return [label.item() if isinstance(label, np.generic) else label for label in labels if not _is_absent(label)]


def _parsed(rows: list[Any], known: list[Any]) -> list[Any]:
    """Return the rows with each text split into labels as a table's cell is, unless it is a known label."""
    texts = [text for text in dict.fromkeys(row for row in rows if isinstance(row, str)) if text not in known]
    lists = {text: split_labels(text, None) for text in texts}
    if vectors := bit_vectors(lists.values()):
        if any(text.isdecimal() for text in texts):  # labels such as "100" and "101"
            return rows
        width = max(map(len, vectors))
        by_text = {text: bits or [False] * width for text, bits in zip(texts, vectors, strict=True)}
        return [[False] * width if _is_absent(row) else by_text.get(row, row) for row in rows]
    shows_separator = any(len(names) > 1 for names in lists.values())
    spelt = {str(label): label for label in known}
    unsure = dict.fromkeys(name for names in lists.values() for name in names if name not in spelt)
    if combination := find_combination(unsure, spelt, len(rows), shows_separator):
        doubt = f"{combination.name!r} in C could be one label or several; split it into a list, or name it in `labels`"
        if combination.is_likely:
            raise MlcllError(doubt)
        warn(doubt)
    # A text that is one label keeps its exact spelling, as `classes_` must match it.
    read = {text: [spelt.get(name, name) for name in names] for text, names in lists.items() if names != [tidy(text)]}
    return [read.get(row, row) if isinstance(row, str) else row for row in rows]


def _rows(marks: Any, known: list[Any]) -> Any:
    """Return a matrix as it is, and anything else as a list with one item for each row."""
    if sparse.issparse(marks):
        return marks
    if not isinstance(marks, list | tuple):
        array = np.asarray(marks)
        if array.ndim == 0:
            raise MlcllError(f"{_ACCEPTED}; got {type(marks).__name__}")
        if array.ndim > 1 and array.shape[1] != 1:
            return array
        marks = (array[:, 0] if array.ndim > 1 else array).tolist()
    return _parsed(list(marks), known)


def _as_mask(rows: Any) -> np.ndarray | None:
    """Return the rows as a boolean mask, or None if they are lists of labels.

    A mask has three or more columns of 0 and 1, and a gap counts as 0. No list of distinct labels looks like that.
    """
    if isinstance(rows, list) and (width := max((len(row) for row in rows if _is_list(row)), default=0)):
        rows = [[0] * width if not _is_list(row) and _is_absent(row) else row for row in rows]
    try:
        array = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
    except ValueError:  # lists of unequal length
        return None
    if array.ndim != 2 or array.shape[1] < MIN_LABELS or array.dtype.kind not in "biufO":
        return None
    if array.dtype == bool:
        return array
    if array.dtype == object:
        values = [np.nan if not _is_list(value) and _is_absent(value) else value for value in array.flat]
        if not all(isinstance(value, int | float | np.number | np.bool_) for value in values):
            return None
        array = np.array(values, dtype=float).reshape(array.shape)
    valid = ((array == 0) | (array == 1) | (array != array)).all(1)
    if valid.all():
        return array == 1
    if sparse.issparse(rows) or any(len(set(row)) < len(row) for row in array[:1000].tolist()):
        row = int(valid.argmin())
        cause = f"row {row} holds a value other than 0 and 1: {listed(array[row], 10)}"
        raise MlcllError(f"{_ACCEPTED}; this looks like a mask, but {cause}. If -1 is a mark, pass `C == -1`")
    return None


def _from_lists(marks: Any, labels: Sequence[Any] | np.ndarray | None) -> tuple[np.ndarray, list[Any]]:
    """Return the mask and its labels, from a list of labels for each row."""
    rows = list(map(_row_labels, marks.toarray() if sparse.issparse(marks) else marks))
    if any(_is_list(label) for row in rows for label in row):
        raise MlcllError(f"{_ACCEPTED}; this one holds lists within lists")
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
    """Return the mask and its labels. A DataFrame's columns are put in the order of `labels`."""
    columns = list(getattr(marks, "columns", ()))
    columns = columns if len(columns) == mask.shape[1] else list(range(mask.shape[1]))
    names = columns if labels is None else _row_labels(labels)
    if len(names) != len(columns):
        raise MlcllError(f"C has {len(columns)} columns for {len(names)} labels")
    if hasattr(marks, "columns") and names != columns and set(names) == set(columns):
        mask = mask[:, [columns.index(name) for name in names]]
    return mask, names


def read_marks(marks: Any, n_rows: int, labels: Sequence[Any] | np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, K) mask of complementary labels, and the label of each of its columns."""
    if not isinstance(marks, Iterable) and not hasattr(marks, "__array__"):
        raise MlcllError(f"fit requires y to be passed, but the target y is {marks!r}; give the complementary labels")
    rows = _rows(marks, [] if labels is None else _row_labels(labels))
    mask = _as_mask(rows)
    mask, names = _from_lists(rows, labels) if mask is None else _mask_names(marks, mask, labels)
    if len(set(names)) < len(names):
        raise MlcllError(f"the labels must be distinct, got {listed(names)}")
    if len(mask) != n_rows:
        raise MlcllError(f"X has {n_rows} rows but C has {len(mask)}: inconsistent numbers of samples")
    if not mask.any():
        raise MlcllError("no row of C has a complementary label")
    return mask, np.array(names, dtype=None if len(set(map(type, names))) == 1 else object)
