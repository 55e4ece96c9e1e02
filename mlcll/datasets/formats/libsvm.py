"""LIBSVM multi-label files: `1,4 3:0.5 7:2` is a row with labels 1 and 4."""

import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mlcll.core.errors import file_error
from mlcll.core.sparse_rows import SparseRows
from mlcll.core.tables import FLOAT32_MAX, MAX_FEATURES, SupervisedTable, as_matrix, check_size
from mlcll.datasets.cache import cached
from mlcll.datasets.formats import FileOptions
from mlcll.tables.text import read_lines

ENDINGS = ("svm", "libsvm", "svmlight", "txt")
OPTIONS = ("encoding",)
_COUNT_HEADER = re.compile(r"(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})")
_PAIRS = re.compile(r"(?:\d+:[^\s:]+(?:\s+|$))*")


def _parse(line: str) -> tuple[list[int], list[int], list[float]]:
    """Return a line's labels, its feature indices and its feature values."""
    first_pair = re.search(r"[^\s:]*:", line)
    split = first_pair.start() if first_pair else len(line)
    try:
        labels = [float(label) for label in line[:split].replace(",", " ").split()]
        tokens = line[split:].replace(":", " ").split()
        columns = list(map(int, tokens[::2]))
        values = list(map(float, tokens[1::2]))
        if not _PAIRS.fullmatch(line, split) or not all(label.is_integer() for label in labels):
            raise ValueError
    except ValueError:
        raise ValueError("expected whole-number labels, then index:value pairs") from None
    if columns and max(columns) > MAX_FEATURES:
        raise ValueError(f"feature {max(columns):,} is beyond the limit of {MAX_FEATURES:,} feature columns")
    if len(set(columns)) < len(columns):
        raise ValueError("the row names a feature twice")
    if not math.hypot(*values) <= FLOAT32_MAX and any(abs(value) > FLOAT32_MAX for value in values):
        raise ValueError("a value is infinite or too large")
    return [int(label) for label in labels], columns, values


def read_libsvm(paths: Sequence[Path], encoding: str | None = None) -> SupervisedTable:
    """Read files that belong together, such as train and test, with one index base and width."""
    features = SparseRows()
    label_rows = SparseRows()
    label_columns: dict[int, int] = {}
    declared_width = 0
    for path in paths:
        first_row = len(features)
        declared_rows = None
        for number, text in enumerate(read_lines(path, encoding), 1):
            if not (line := text.partition("#")[0].strip()):
                continue
            if len(features) == first_row and (header := _COUNT_HEADER.fullmatch(line)):
                declared_rows, declared_width, n_labels = map(int, header.groups())
                check_size(f"{path}, line {number}", declared_rows, declared_width, n_labels)
                continue
            try:
                labels, columns, values = _parse(line)
            except ValueError as error:
                raise file_error(path, str(error), number) from None
            features.append(columns, values)
            positions = [label_columns.setdefault(label, len(label_columns)) for label in labels]
            label_rows.append(positions, [1.0] * len(positions))
        n_rows = len(features) - first_row
        if not n_rows or declared_rows not in (None, n_rows):
            raise file_error(path, f"has {n_rows} rows; expected {declared_rows or 'at least one'}")
    if not features.columns:
        raise file_error(paths[0], "has no index:value pairs")
    check_size(paths[0], len(features), 0, len(label_columns))
    indices = np.asarray(features.columns)
    if indices.min() > 0:
        indices -= 1
    names = sorted(label_columns)
    truth = label_rows.matrix(len(names))[:, [label_columns[name] for name in names]].astype(bool).toarray()
    matrix = features.matrix(max(int(indices.max()) + 1, declared_width))
    is_in_last_file = np.arange(len(truth)) >= first_row if len(paths) > 1 else None
    return SupervisedTable(as_matrix(matrix), truth, tuple(map(str, names)), is_in_last_file)


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    """Return one table for all the files."""
    return [cached(paths, ("libsvm", options.encoding), partial(read_libsvm, paths, options.encoding))]
