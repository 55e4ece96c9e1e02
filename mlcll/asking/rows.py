"""A table's rows and labels as a person meets them: by id and name, with the cells that they need to see."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mlcll.asking.choice import Item
from mlcll.asking.history import Cell
from mlcll.core.errors import MlcllError
from mlcll.core.repeats import first_copies
from mlcll.core.structure import NONE
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.fingerprints import fingerprint
from mlcll.evidence.label_column import LabelIndex
from mlcll.tagger.training_data import TrainingData

_SHOWN_AS = {"image": "picture", "text": "text", "embedding": "text", "number": "detail", "category": "detail"}
_FINGERPRINTED_DETAILS = 4  # columns in a row's fingerprint, if the table has no text and no picture
_ROWS_FOR_VARIETY = 2000  # rows on which a column's distinct values are counted


@dataclass(frozen=True)
class Question:
    """Does this row have this label?

    Attributes:
        id: The row's cell in the id column.
        label: The label's name.
        description: What the label file says of the label.
        cells: The row's feature cells by column, pictures and texts first. A picture's cell is its path.
        one_in: A spot check was drawn with the probability 1 / one_in. For a chosen question it is 0.
        one_of: The label's group, of which a row has one label at most. Empty if it is in none.
        parent: The label that this one implies, or an empty string.
    """

    id: str
    label: str
    description: str
    cells: dict[str, str]
    one_in: int = 0
    one_of: str = ""
    parent: str = ""

    @property
    def text(self) -> str:
        """The row's one feature cell, or a line `column: cell` for each of several."""
        if len(self.cells) == 1:
            return next(iter(self.cells.values()))
        return "\n".join(f"{name}: {cell}" for name, cell in self.cells.items())


class Rows:
    """Translates between a table's row and label numbers, and their names.

    Attributes:
        firsts: For each row, the first row with equal features.
        kinds: Each feature column's name, in the order shown, with "picture", "text" or "detail".
    """

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        # Embeddings are slow to compare, and need no comparing: equal texts have equal embeddings.
        self.firsts = first_copies(*(column.values for column in data.frame.columns if column.kind != "embedding"))
        self._finder = RowFinder(data.ids, self.firsts)
        self._labels = LabelIndex(data.labels)
        self._require_usable_ids()
        shown = {column.name: _SHOWN_AS[column.kind] for column in data.frame.columns if column.kind != "vector"}
        names = sorted(shown, key=data.cells.sheet.column)
        self.kinds = {name: kind for kind in ("picture", "text", "detail") for name in names if shown[name] == kind}
        self._cells = {name: data.cells[name] for name in names}
        self._pictures = {name: data.cells.paths(name) for name in names if shown[name] == "picture"}

    def _require_usable_ids(self) -> None:
        for row, row_id in enumerate(self._data.ids):
            if not row_id or "\n" in row_id or "\r" in row_id or self._finder.find(row_id) < 0:
                fault = "is shared by different rows" if row_id.isprintable() else "holds a line break"
                cause = f"the id {row_id!r} {fault}" if row_id else "the row has no id"
                raise self._data.cells.error(row, f"{cause}; answers find their rows by id")

    def locate(self, row_id: str, label: str) -> Cell | None:
        """Return the numbers of the row and the label, or None if either is unknown."""
        row = self._finder.find(row_id)
        number = self._labels.find(label)
        return None if row < 0 or number is None else (row, number)

    def require(self, row_id: str, label: str) -> Cell:
        if (cell := self.locate(row_id, label)) is None:
            raise MlcllError(f"there is no question about the id {row_id!r} and the label {label!r}")
        return cell

    def label_number(self, label: str) -> int:
        if (number := self._labels.find(label)) is None:
            raise MlcllError(self._labels.unknown(label))
        return number

    def cells(self, row: int) -> dict[str, str]:
        """Return the cells of the row that a person is shown, by column."""
        return {name: self._cells[name][row] for name in self.kinds}

    def question(self, item: Item) -> Question:
        data = self._data
        cells = self.cells(item.row)
        subject = data.ids[item.row], data.labels[item.label], data.descriptions[item.label]
        if not (structure := data.structure):
            return Question(*subject, cells, item.one_in)
        (group,) = structure.group_names_of(np.array([item.label]))
        parent = structure.parents[item.label]
        return Question(*subject, cells, item.one_in, group, "" if parent == NONE else data.labels[parent])

    @cached_property
    def _fingerprinted_columns(self) -> list[str]:
        """The columns that tell rows apart best: one text or picture, or else several details."""
        main = [name for name, kind in self.kinds.items() if kind != "detail"]
        ranked = sorted(main or self.kinds, key=lambda name: -len(set(self._cells[name][:_ROWS_FOR_VARIETY])))
        return ranked[: 1 if main else _FINGERPRINTED_DETAILS]

    def log_cells(self, row: int, label: int) -> dict[str, object]:
        """Return the cells by which a line of the log names this question."""
        data = self._data
        return {
            "id": data.ids[row],
            "label": data.labels[label],
            "fingerprint": fingerprint(self._cells[name][row] for name in self._fingerprinted_columns),
            "revision": data.lineage.revision or "",
        }

    def picture(self, row: int, column: str) -> Path | None:
        """Return the file that this cell of a picture column names, if there is such a cell."""
        paths = self._pictures.get(column, [])
        return paths[row] if 0 <= row < len(paths) else None
