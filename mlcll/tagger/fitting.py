"""From a table with a column of complementary labels to a fitted tagger."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mlcll.data.cells import name_key
from mlcll.data.frame import Cells, Frame
from mlcll.data.label_column import LabelColumn, split_labels
from mlcll.data.readers.sheet import open_sheet
from mlcll.data.recipe import Recipe
from mlcll.data.tables import MIN_LABELS, ComplementaryTable, check_size
from mlcll.errors import file_error, listed
from mlcll.methods.base import Method
from mlcll.methods.floor import floor_scorer
from mlcll.tagger.model_file import Tagger


@dataclass(frozen=True)
class Layout:
    """What the user says about the file's columns."""

    not_labels: str
    id_column: str | None = None
    ignore: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    labels: Sequence[str] = ()
    label_separator: str | None = None
    decimal: str | None = None
    encoder: str = ""

    @property
    def aside(self) -> list[str]:
        return [self.not_labels, *filter(None, [self.id_column]), *self.ignore]


@dataclass(frozen=True)
class TrainingData:
    layout: Layout
    frame: Frame
    recipe: Recipe
    mask: np.ndarray
    labels: tuple[str, ...]
    unnamed_columns: int

    def describe_columns(self) -> Iterator[tuple[str, str]]:
        for column, step in zip(self.frame.columns, self.recipe.steps, strict=True):
            missing = column.count_missing()
            filled = "imputed with the median" if column.kind == "number" else "left blank"
            yield column.name, step.describe() + f"; {missing} missing, {filled}" * bool(missing)
        if self.layout.id_column:
            yield self.layout.id_column, "id"
        yield from ((name, "ignored") for name in self.layout.ignore)
        if self.unnamed_columns:
            yield "(no name)", f"{self.unnamed_columns} ignored"
        marks = f"{self.mask.sum()} marks on {self.mask.any(1).sum()} rows"
        yield self.layout.not_labels, f"{marks}; {len(self.labels)} labels: {listed(self.labels)}"

    def fit(self, name: str, method: Method, seed: int) -> Tagger:
        scorer = method.fit(ComplementaryTable(self.recipe.transform(self.frame), self.mask), seed)
        layout = self.layout
        return Tagger(
            name, self.labels, layout.id_column, layout.label_separator, self.recipe, scorer, floor_scorer(self.mask)
        )


def _listed_labels(layout: Layout, marks: Sequence[str]) -> list[str]:
    """`--labels a,b` is two labels, unless a separator was named or some row names `a,b`."""
    names = [name for given in layout.labels for name in split_labels(given, layout.label_separator)]
    if layout.label_separator or not any("," in name for name in names):
        return names
    in_rows = {name_key(name) for cell in set(marks) for name in split_labels(cell, None)}
    return [part for name in names for part in ([name] if name_key(name) in in_rows else split_labels(name, ","))]


def read_training_data(path: Path, layout: Layout) -> TrainingData:
    sheet = open_sheet(path, [layout.not_labels, *filter(None, [layout.id_column])])
    kinds = {name: kind for names, kind in layout.kinds.items() for name in sheet.expand([names])}
    layout = dataclasses.replace(layout, ignore=sheet.expand(layout.ignore), kinds=kinds)
    cells = Cells.read(sheet)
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
    frame = cells.frame(layout.aside, layout.kinds, layout.decimal, layout.encoder)
    return TrainingData(layout, frame, Recipe.fit(frame), mask, labels, cells.sheet.names.count(""))
