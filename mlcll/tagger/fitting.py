"""From a table with a column of complementary labels to a fitted tagger."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mlcll.data.frame import Cells, Frame
from mlcll.data.label_column import LabelColumn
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


def read_training_data(path: Path, layout: Layout) -> TrainingData:
    cells = Cells.read(open_sheet(path, [*layout.aside, *layout.kinds]))
    column = LabelColumn(path, cells.lines, cells[layout.not_labels], layout.label_separator, layout.labels)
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
