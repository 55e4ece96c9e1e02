"""A column that lists label names, such as `billing; outage`."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.core.tables import check_size
from mlcll.tabular.cells import is_missing, name_key, tidy


def split_labels(cell: str, separator: str | None) -> list[str]:
    if separator == "":
        raise MlcllError("the label separator must not be empty")
    parts = cell.split(separator) if separator else re.split("[;|]", cell)
    return [name for name in map(tidy, parts) if name]


class LabelColumn:
    """Cells of label names. `known` names are labels even if they look like a missing value."""

    def __init__(
        self, path: object, lines: Sequence[int], cells: Sequence[str], separator: str | None, known: Sequence[str] = ()
    ) -> None:
        self._path, self._lines, self._cells, self._known = path, lines, cells, known
        self._counts = Counter(cells)
        self._names_in = {cell: split_labels(cell, separator) for cell in self._counts}
        known_keys = set(map(name_key, known))
        for cell, names in self._names_in.items():
            if len(names) == 1 and is_missing(names[0]) and name_key(names[0]) not in known_keys:
                warn(f"{path}: {names[0]!r} was read as no label in {self._counts[cell]} rows")
                names.clear()
        if separator is None:
            self._refuse_comma_lists(known_keys)

    def _error(self, cell: str, cause: str) -> MlcllError:
        return file_error(self._path, cause, self._lines[self._cells.index(cell)])

    def _refuse_comma_lists(self, known_keys: set[str]) -> None:
        keys = {name_key(name) for names in self._names_in.values() for name in names} | known_keys
        pieces = Counter(name_key(part) for key in keys for part in key.split(","))
        for cell, names in self._names_in.items():
            for name in (name for name in names if "," in name and name_key(name) not in known_keys):
                if all(pieces[name_key(part)] > 1 for part in name.split(",")):
                    raise self._error(cell, f"{name!r} could be one label or several; name the label separator")

    def names(self) -> tuple[str, ...]:
        """Every label, sorted, in its commonest spelling."""
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, names in self._names_in.items():
            for name in names:
                spellings[name_key(name)][name] += self._counts[cell]
        chosen = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
        chosen |= {name_key(name): tidy(name) for name in self._known}
        return tuple(chosen[key] for key in sorted(chosen))

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        check_size(self._path, len(self._cells), 0, len(names))
        position = {name_key(name): j for j, name in enumerate(names)}
        columns = {}
        for cell, named in self._names_in.items():
            for name in named:
                if name_key(name) not in position:
                    raise self._error(cell, f"unknown label {name!r}; the labels are {listed(names)}")
            columns[cell] = [position[name_key(name)] for name in named]
        matrix = np.zeros((len(self._cells), len(names)), dtype=bool)
        for row, cell in zip(matrix, self._cells, strict=True):
            row[columns[cell]] = True
        return matrix
