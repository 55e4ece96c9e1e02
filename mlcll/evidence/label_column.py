"""A column that lists label names, such as `billing; outage`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.tables import check_size
from mlcll.evidence.label_cells import (
    PATH_JOINT,
    bit_vectors,
    find_combination,
    known_choices,
    listed_names,
    path_names,
    split_labels,
)
from mlcll.tables.cells import is_missing, name_key, tidy, without_point_zero

_EMPTY_SET = "none"
_NESTED_LIST = re.compile(r"[\[,]\s*\[")
_CODE = re.compile(r"\d+\.\d+")


class LabelIndex:
    """Finds a label in any spelling. 4.0 finds 4, and the reverse, unless both are labels."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = labels
        keys = list(map(name_key, labels))
        self._exact = {key: j for j, key in enumerate(keys)}
        self._whole = {without_point_zero(key): j for j, key in enumerate(keys)}

    def find(self, name: str) -> int | None:
        """Return the label's position, or None."""
        key = name_key(name)
        return self._exact.get(key, self._whole.get(without_point_zero(key)))

    def unknown(self, name: str) -> str:
        """Return the message for a name that is not found."""
        return f"unknown label {tidy(name)!r}; the labels are {listed(self.labels)}"


def distinct_labels(given: Sequence[str], used: Counter[str]) -> tuple[str, ...]:
    """Return the distinct labels, sorted. Each is spelt as in `given`, or else as most often in `used`."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    index = LabelIndex(given)
    keys = set(map(name_key, [*given, *used]))
    # Among codes such as 38.9, 250 and 250.0 are two; among whole numbers, 4.0 is pandas' way to write 4.
    has_codes = any(_CODE.fullmatch(without_point_zero(key)) for key in keys)
    for name, count in used.items():
        if has_codes or index.find(name) is None:
            spellings[name_key(name) if has_codes else without_point_zero(name_key(name))][tidy(name)] += count
    chosen = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
    chosen |= {name_key(name): tidy(name) for name in given}
    return tuple(chosen[key] for key in sorted(chosen))


@dataclass(frozen=True)
class LabelRules:
    """What is known before a column of labels is read."""

    separator: str | None = None
    known: Sequence[str] = ()  # labels even if they look missing or combined; and the order of a 0/1 vector
    is_order_assumed: bool = False  # nobody gave `known` for this column's vectors
    numbers_vectors: bool = False  # with no `known`, a vector's places are the labels 0, 1, ...
    is_whole_set: bool = False  # so `none` is the usual way to say that a row has no label
    separator_flag: str = "--label-separator"


class LabelColumn:
    """The labels that n cells name. `error(row, cause)` makes the error for a bad cell."""

    def __init__(self, cells: Sequence[str], rules: LabelRules, error: Callable[[int, str], MlcllError]) -> None:
        self._cells = cells
        self._rules = rules
        self._row_error = error
        self._counts = Counter(cells)
        self._known = LabelIndex(rules.known)
        self._longest_known = max((len(name) + 1 for name in rules.known), default=0)  # with a last full stop
        self._names_in = {cell: self._split(cell) for cell in self._counts}
        # `[old]` is no list if `[old]; [new]` shows that it is a label.
        names = {name for names_in_cell in self._names_in.values() for name in names_in_cell}
        self._names_in |= {cell: [tidy(cell)] for cell in self._counts if cell.strip() in names and "\n" not in cell}
        self._shorten_paths()
        self.vector_order: Sequence[str] = ()
        if vectors := bit_vectors(self._names_in.values()):
            self._read_vectors(vectors)
        elif rules.separator is None:
            self._check_combinations()

    @classmethod
    def of(cls, cells: Any, name: str, rules: LabelRules) -> "LabelColumn":
        """Read the column `name` of a `Cells`."""
        if cells.sheet.has(f"{name}.status"):
            raise cells.error(0, f"the column {name!r} holds each person's response apart; only --true-labels reads it")
        return cls(cells[name], rules, cells.error)

    def _error(self, cell: str, cause: str) -> MlcllError:
        return self._row_error(self._cells.index(cell), cause)

    def _split(self, cell: str) -> list[str]:
        if self._known.find(cell) is not None and "\n" not in cell.strip():
            return [tidy(cell)]
        try:
            names = split_labels(cell, self._rules.separator)
        except MlcllError as error:
            raise self._error(cell, str(error)) from None
        if is_missing(cell) or (len(names) == 1 and is_missing(names[0]) and listed_names(cell) is None):
            if names and not (self._rules.is_whole_set and name_key(cell) == _EMPTY_SET):
                warn(str(self._error(cell, f"{names[0]!r} was read as no label in {self._counts[cell]} rows")))
            return []
        return names if listed_names(cell) is not None else self._rejoined(cell, names)

    def _is_known(self, name: str) -> bool:
        return self._known.find(name) is not None

    def _rejoined(self, cell: str, names: list[str]) -> list[str]:
        """Return the cell's `names`, with those joined again that are one label which holds the separator."""
        if self._rules.known:
            choices = known_choices(cell, self._rules.separator, self._is_known, self._longest_known)
            if all(map(self._is_known, choices)) or (self._rules.separator and len(choices) < len(names)):
                return choices
        if cell.count("(") != cell.count(")"):
            return names
        for name in names:
            if name.count("(") > name.count(")") and not self._is_known(name):
                advice = "list the labels with --label-file or --labels, so that each is found whole"
                raise self._error(cell, f"{name!r} is only the start of a label that holds the separator; {advice}")
        return names

    def _shorten_paths(self) -> None:
        """Shorten the paths of labels in a tree, which Label Studio writes as lists within a list."""
        cells = [cell for cell in self._names_in if "{" in cell and _NESTED_LIST.search(cell)]
        paths = {name: tuple(name.split(PATH_JOINT)) for cell in cells for name in self._names_in[cell]}
        short = path_names(paths.values())
        for cell in cells:
            names = self._names_in[cell]
            self._names_in[cell] = [short[paths[name]] if self._known.find(name) is None else name for name in names]

    def _read_vectors(self, vectors: list[list[bool]]) -> None:
        """Replace each cell's vector of zeros and ones by the labels that it stands for."""
        rules = self._rules
        cell, width = next((cell, len(bits)) for cell, bits in zip(self._names_in, vectors, strict=True) if bits)
        order = rules.known or [str(j) for j in range(width) if rules.numbers_vectors]
        if re.fullmatch(r"\d+", cell.strip()) and (rules.separator or self._known.find(cell) is not None):
            return  # labels such as 100 and 101
        for cell, bits in zip(list(self._names_in), vectors, strict=True):
            if bits and len(bits) != len(order):
                advice = f"there are {len(order)} labels" if order else "name its labels, in order, with --labels"
                if cell.strip().isdecimal():
                    advice += f"; if it is one label, give {rules.separator_flag} ';'"
                raise self._error(cell, f"{cell[:60]!r} is a vector of {len(bits)} zeros and ones, but {advice}")
            self._names_in[cell] = [name for name, bit in zip(order, bits, strict=False) if bit]
        if rules.is_order_assumed:
            warn(str(self._error(cell, f"vectors of 0 and 1 were read in the order {listed(order)}")))
        self.vector_order = order

    def _check_combinations(self) -> None:
        """Warn or raise if a name seems to be several labels, joined by a separator that was not given."""
        lists = {cell for cell in self._names_in if listed_names(cell) is not None}
        sure = [*self._rules.known, *(name for cell in lists for name in self._names_in[cell])]
        index = LabelIndex(sure)
        cell_of = {
            name: cell for cell, names in reversed(self._names_in.items()) for name in names if index.find(name) is None
        }
        shows_separator = bool(lists) or any(len(names) > 1 for names in self._names_in.values())
        n_rows = sum(count for cell, count in self._counts.items() if self._names_in[cell])
        if combination := find_combination(list(reversed(cell_of)), sure, n_rows, shows_separator):
            flag = self._rules.separator_flag
            advice = f"give {flag} {combination.joint!r} if several, or {flag} ';' if one"
            if combination.joint == "," and flag.startswith("--"):
                advice += ". If some labels hold commas themselves, list them all with --label-file"
            error = self._error(
                cell_of[combination.name], f"{combination.name!r} could be one label or several; {advice}"
            )
            if combination.is_likely:
                raise error
            warn(f"{error}. It was read as one")

    @property
    def filled(self) -> np.ndarray:
        """An (n,) mask of the cells that say anything. `none` and `[]` do: they say that there is no label."""
        says = {
            cell: bool(names) or name_key(cell) == _EMPTY_SET or not is_missing(cell)
            for cell, names in self._names_in.items()
        }
        return np.fromiter(map(says.__getitem__, self._cells), bool, len(self._cells))

    @property
    def used(self) -> Counter[str]:
        """The number of rows that have each name, as it is spelt."""
        used: Counter[str] = Counter()
        for cell, names in self._names_in.items():
            for name in names:
                used[name] += self._counts[cell]
        return used

    def lists(self) -> list[list[str]]:
        """Return each cell's names."""
        return [self._names_in[cell] for cell in self._cells]

    def names(self) -> tuple[str, ...]:
        """Return every label: in the order of the vectors, or else sorted."""
        return tuple(self.vector_order) or distinct_labels(self._rules.known, self.used)

    def matrix(self, labels: Sequence[str]) -> sparse.csr_array:
        """Return an (n, K) boolean matrix of which cell names which of these labels."""
        check_size("the table", len(self._cells), 0, len(labels))
        index = LabelIndex(labels)
        columns = []
        for cell, names in self._names_in.items():
            positions = list(map(index.find, names))
            if None in positions:
                raise self._error(cell, index.unknown(names[positions.index(None)]))
            columns.append(sorted(set(positions)))  # type: ignore[type-var]
        return incidence_matrix(columns, len(labels))[_positions(self._cells, self._names_in)]


def incidence_matrix(rows: Sequence[Sequence[Any]], width: int) -> sparse.csr_array:
    """Return a boolean matrix from each row's sorted list of true columns."""
    columns = np.fromiter(chain.from_iterable(rows), np.int32)
    parts = np.ones(len(columns), dtype=bool), columns, np.cumsum([0, *map(len, rows)])
    return sparse.csr_array(parts, shape=(len(rows), width))


def _positions(cells: Sequence[str], distinct: Iterable[str]) -> np.ndarray:
    position = {cell: j for j, cell in enumerate(distinct)}
    return np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))
