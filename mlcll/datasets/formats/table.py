"""A fully labelled table, in any format that `mlcll fit` reads."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, file_error, require_choice, warn
from mlcll.core.tables import SupervisedTable, compact
from mlcll.datasets.cache import cached
from mlcll.datasets.formats import FileOptions
from mlcll.evidence.label_column import LabelColumn, LabelRules
from mlcll.features.cells import Cells
from mlcll.features.picture_rows import Pictures
from mlcll.tables.cells import name_key
from mlcll.tables.formats import readers
from mlcll.tables.sheet import Sheet, open_sheet

ENDINGS = tuple(readers())
OPTIONS = ("labels", "ignore", "label_separator", "decimal", "encoding", "text", "image")
_TRUTH = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "-1", "-1.0", "false", "no"), False
)


def _indicator(cells: Cells, name: str) -> list[bool]:
    for row, cell in enumerate(cells[name]):
        if name_key(cell) not in _TRUTH:
            raise cells.error(row, f"{cell!r} in the label column {name!r} is not 0 or 1")
    return [_TRUTH[name_key(cell)] for cell in cells[name]]


def _names(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, Sequence) and not isinstance(value, str) else [str(value)]


def labelled_table(sheets: Sequence[Sheet], options: FileOptions) -> SupervisedTable:
    """Return the sheets as one table.

    `options.labels` is one column of label lists, several 0/1 columns, or n or -n for the first or last n columns.
    """
    for sheet in sheets:
        if sheet.encoding and not options.encoding:
            warn(f"{sheet.path} was read as {sheet.encoding}; dataset.encoding overrules that")
    cells = Cells.read(*sheets, ignored=_names(options.ignore))
    label_columns, truth, label_names = _read_labels(cells, options)
    is_in_last_file = cells.file_of_row == len(sheets) - 1 if len(sheets) > 1 else None
    return SupervisedTable(_read_features(cells, label_columns, options), truth, label_names, is_in_last_file)


def _read_labels(cells: Cells, options: FileOptions) -> tuple[list[str], np.ndarray, tuple[str, ...]]:
    """Return the columns that hold the labels, the (n, K) true labels, and their names."""
    labels = options.labels
    if isinstance(labels, int):
        names = list(filter(None, cells.sheet.names))
        named = names[:labels] if labels >= 0 else names[labels:]
    else:
        named = _names(labels)
    if not named:
        raise file_error(cells.sheet.path, "dataset.labels names no column")
    if isinstance(labels, str):
        rules = LabelRules(
            options.label_separator, numbers_vectors=True, is_whole_set=True, separator_flag="dataset.label_separator"
        )
        column = LabelColumn.of(cells, labels, rules)
        label_names = column.names()
        truth = column.matrix(label_names).toarray()
    else:
        label_names = tuple(named)
        truth = np.array([_indicator(cells, name) for name in named]).T
    return named, truth, label_names


def _read_features(cells: Cells, label_columns: Sequence[str], options: FileOptions) -> Any:
    """Return pictures, or a matrix if all the features are numbers, or else a `Frame`."""
    if options.image:
        if options.text:
            raise MlcllError("with dataset.image the pictures are the only features, so dataset.text has no effect")
        return Pictures.of(options.image, cells.paths(options.image), cells.error)
    not_features = [*label_columns, *_names(options.ignore)]
    frame = cells.frame(not_features, dict.fromkeys(_names(options.text), "text"), options.decimal)
    if any(column.kind != "number" for column in frame.columns):
        return frame
    in_file_order = sorted(frame.columns, key=lambda column: cells.sheet.column(column.name))
    return compact(np.column_stack([column.values for column in in_file_order]))


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    """Return one table for all the files."""
    if options.decimal is not None:
        require_choice("dataset.decimal", options.decimal, ".,")
    options = replace(options, labels="labels" if options.labels is None else options.labels)
    wanted = [] if isinstance(options.labels, int) else _names(options.labels)

    def parse() -> SupervisedTable:
        sheets = [
            open_sheet(path, wanted, options.encoding, options.format, likely=_names(options.ignore)) for path in paths
        ]
        return labelled_table(sheets, options)

    return [parse() if options.image else cached(paths, ("table", options), parse)]
