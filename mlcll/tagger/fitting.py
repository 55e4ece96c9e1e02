"""From a table with a column of complementary labels to features and evidence."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlcll.core.errors import file_error, listed
from mlcll.core.tables import MIN_LABELS, check_size
from mlcll.tabular.cells import name_key
from mlcll.tabular.frame import KINDS, Cells, Frame
from mlcll.tabular.label_column import LabelColumn, split_labels
from mlcll.tabular.recipe import Recipe
from mlcll.tabular.sheet import open_sheet


@dataclass(frozen=True)
class Layout:
    """What the user says about the file's columns."""

    not_labels: str
    id: str | None = None
    ignore: Sequence[str] = ()
    number: Sequence[str] = ()
    category: Sequence[str] = ()
    text: Sequence[str] = ()
    labels: Sequence[str] = ()
    label_separator: str | None = None
    decimal: str | None = None
    encoder: str = ""

    @property
    def aside(self) -> list[str]:
        return [self.not_labels, *filter(None, [self.id]), *self.ignore]


@dataclass(frozen=True)
class TrainingData:
    layout: Layout
    frame: Frame
    mask: np.ndarray
    labels: tuple[str, ...]
    unnamed_columns: int

    def describe_columns(self, recipe: Recipe) -> Iterator[tuple[str, str]]:
        for column, step in zip(self.frame.columns, recipe.steps, strict=True):
            missing = column.count_missing()
            filled = "imputed with the median" if column.kind == "number" else "left blank"
            yield column.name, step.describe() + f"; {missing} missing, {filled}" * bool(missing)
        if self.layout.id:
            yield self.layout.id, "id"
        yield from ((name, "ignored") for name in self.layout.ignore)
        if self.unnamed_columns:
            yield "(no name)", f"{self.unnamed_columns} ignored"
        marks = f"{self.mask.sum()} marks on {self.mask.any(1).sum()} rows"
        yield self.layout.not_labels, f"{marks}; {len(self.labels)} labels: {listed(self.labels)}"


def _listed_labels(layout: Layout, marks: Sequence[str]) -> list[str]:
    """`--labels a,b` is two labels, unless a separator was named or some row names `a,b`."""
    names = [name for given in layout.labels for name in split_labels(given, layout.label_separator)]
    if layout.label_separator or not any("," in name for name in names):
        return names
    in_rows = {name_key(name) for cell in set(marks) for name in split_labels(cell, None)}
    return [part for name in names for part in ([name] if name_key(name) in in_rows else split_labels(name, ","))]


def read_training_data(table: Any, layout: Layout) -> TrainingData:
    sheet = open_sheet(table, [layout.not_labels, *filter(None, [layout.id])])
    kinds = {name: kind for kind in KINDS for name in sheet.expand(getattr(layout, kind))}
    layout = dataclasses.replace(layout, ignore=sheet.expand(layout.ignore))
    cells, path = Cells.read(sheet), sheet.path
    marks = cells[layout.not_labels]
    column = LabelColumn(path, cells.lines, marks, layout.label_separator, _listed_labels(layout, marks))
    labels = column.names()
    check_size(path, len(cells.lines), len(cells.by_column), len(labels))
    mask = column.matrix(labels)
    if not mask.any():
        raise file_error(path, f"no row has a label in the column {layout.not_labels!r}")
    if len(labels) < MIN_LABELS:
        raise file_error(
            path, f"names only {listed(labels)}; {MIN_LABELS} labels are needed, so list the rest with --labels"
        )
    if mask.all(1).any():
        cause = "the row rules out every label; if other labels exist, list them with --labels"
        raise file_error(path, cause, cells.lines[mask.all(1).argmax()])
    frame = cells.frame(layout.aside, kinds, layout.decimal, layout.encoder)
    return TrainingData(layout, frame, mask, labels, cells.sheet.names.count(""))
