"""A fully labelled CSV or .xlsx file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mlcll.core.errors import file_error, require_choice
from mlcll.core.tables import SupervisedTable, compact
from mlcll.datasets.cache import cached
from mlcll.datasets.formats import FileOptions
from mlcll.tabular.cells import name_key
from mlcll.tabular.frame import Cells
from mlcll.tabular.label_column import LabelColumn
from mlcll.tabular.sheet import open_sheet

ENDINGS = ("csv", "tsv", "xlsx")
_TRUTH = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "-1", "-1.0", "false", "no"), False
)


def _indicator(cells: Cells, name: str) -> list[bool]:
    for line, cell in zip(cells.lines, cells[name], strict=True):
        if name_key(cell) not in _TRUTH:
            raise file_error(cells.sheet.path, f"{cell!r} in the label column {name!r} is not 0 or 1", line)
    return [_TRUTH[name_key(cell)] for cell in cells[name]]


def read_labelled_sheet(
    path: Path,
    labels: str | int | Sequence[str] | None,
    ignore: Sequence[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
) -> SupervisedTable:
    """`labels` is one column of label lists, several 0/1 columns, or n or -n for the first or last n."""
    if labels is None:
        labels = "labels"
    named = [labels] if isinstance(labels, str) else [] if isinstance(labels, int) else list(map(str, labels))
    cells = Cells.read(open_sheet(path, [*named, *ignore]))
    if isinstance(labels, int):
        names = list(filter(None, cells.sheet.names))
        named = names[:labels] if labels >= 0 else names[labels:]
    if not named:
        raise file_error(path, "dataset.labels names no column")
    if isinstance(labels, str):
        column = LabelColumn(path, cells.lines, cells[labels], separator)
        label_names = column.names()
        truth = column.matrix(label_names)
    else:
        label_names, truth = tuple(named), np.array([_indicator(cells, name) for name in named]).T
    frame = cells.frame([*named, *ignore], {}, decimal, encoder="")
    if any(column.kind != "number" for column in frame.columns):
        return SupervisedTable(frame, truth, label_names)
    in_file_order = sorted(frame.columns, key=lambda column: cells.sheet.column(column.name))
    return SupervisedTable(compact(np.column_stack([c.values for c in in_file_order])), truth, label_names)


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    if options.decimal is not None:
        require_choice("dataset.decimal", options.decimal, ".,")
    ignore = [options.ignore] if isinstance(options.ignore, str) else list(map(str, options.ignore))
    settings = options.labels, ignore, options.label_separator, options.decimal
    return [cached([path], ("csv", settings), partial(read_labelled_sheet, path, *settings)) for path in paths]
