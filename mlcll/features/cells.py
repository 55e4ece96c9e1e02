"""A table's cells as text, and reading them into the typed columns of a Frame."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.features.dates import are_dates
from mlcll.features.frame import Column, Frame
from mlcll.features.pictures import DEFAULT_IMAGE_ENCODER, PictureEncoder
from mlcll.features.quoted_mail import own_words
from mlcll.features.text_encoder import TextEncoder
from mlcll.features.words import words_in
from mlcll.tables.cells import (
    category_key,
    column_key,
    is_missing,
    is_number,
    is_too_large,
    name_key,
    read_number,
    read_vector,
    tidy,
)
from mlcll.tables.sheet import Row, Sheet

_TYPING_SAMPLE = 2000
_TYPING_LENGTH = 500
_VECTOR_SAMPLE = 50
_WITH_UNIT = re.compile(r"[+-]?[\d.,]+ [^\W\d]{1,5}")
_WORDS_OF_TEXT = 4  # a column whose values have this many words on average is text
_WORDS_OF_VARIED_TEXT = 1.5  # and so many are enough if it has many distinct values
_MOST_CATEGORIES = 50


@dataclass(frozen=True)
class Cells:
    """The n rows of one or more sheets with the same columns, held column by column in the first one's order."""

    sheets: tuple[Sheet, ...]
    sizes: tuple[int, ...]  # each sheet's rows
    lines: list[int]
    by_column: list[list[str]]

    @classmethod
    def collect(cls, sheet: Sheet, rows: Iterable[Row]) -> "Cells":
        """Hold the given rows of one sheet."""
        lines = []
        flat = []
        width = len(sheet.names)
        for line, row in rows:
            lines.append(line)
            flat += row
        return cls((sheet,), (len(lines),), lines, [flat[j::width] for j in range(width)])

    @classmethod
    def read(cls, first: Sheet, *others: Sheet, ignored: Sequence[str] = ()) -> "Cells":
        """Read every sheet into the first one's columns. A sheet need not have the columns that are `ignored`."""
        ignored_keys = set(map(column_key, ignored))
        cells = cls.collect(first, first.rows())
        sizes = list(cells.sizes)
        for sheet in others:
            extra = [name for name in sheet.names if name and not first.has(name)]
            unexpected = [
                name for name in extra if name not in sheet.grid.index_names and column_key(name) not in ignored_keys
            ]
            if unexpected:
                warn(f"{sheet.path}: left out the columns that {first.path} lacks: {listed(map(repr, unexpected))}")
            more = cls.collect(sheet, sheet.rows())
            for name, column in zip(first.names, cells.by_column, strict=True):
                is_optional = name in first.grid.index_names or column_key(name) in ignored_keys
                if not name or (is_optional and not sheet.has(name)):
                    column += [""] * len(more.lines)
                else:
                    column += more.by_column[sheet.columns(name)[0] if is_optional else sheet.column(name)]
            cells.lines.extend(more.lines)
            sizes += more.sizes
        if not cells.lines:
            raise file_error(first.path, "has a header but no rows")
        return replace(cells, sheets=(first, *others), sizes=tuple(sizes))

    @property
    def sheet(self) -> Sheet:
        """The first sheet."""
        return self.sheets[0]

    @property
    def file_of_row(self) -> np.ndarray:
        """For each of the n rows, its sheet's index in `sheets`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def error(self, row: int, cause: str) -> MlcllError:
        """Return an error that names the row's file and line."""
        return file_error(self.sheets[self.file_of_row[row]].path, cause, self.lines[row])

    def __getitem__(self, name: str) -> list[str]:
        # Every sheet is asked, so that any of them can refuse a column that it cannot read.
        positions = [sheet.readable_column(name) for sheet in self.sheets]
        return self.by_column[positions[0]]

    def _numbers(self, name: str, decimals: Sequence[str]) -> np.ndarray:
        cells = self[name]
        if set(decimals) == {"."} and "_" not in "".join(cells):
            with suppress(ValueError):  # most columns hold plain numbers only
                values = np.fromiter(map(float, cells), float, len(cells))
                if not is_too_large(values).any():
                    return values
        values = np.empty(len(cells))
        for row, (cell, decimal) in enumerate(zip(cells, np.repeat(decimals, self.sizes).tolist(), strict=True)):
            value = read_number(cell, decimal)
            if value is None or is_too_large(value):
                fault = f"not a number with the decimal sign {decimal!r}" if value is None else "infinite or too large"
                raise self.error(row, f"{cell!r} in column {name!r} is {fault}")
            values[row] = value
        return values

    def _vectors(self, name: str, width: int) -> np.ndarray:
        """Return (n, width), with NaN for what is missing. With a `width` of 0, the first vector sets the width."""
        rows = [read_vector(cell) for cell in self[name]]
        width = width or next((len(row) for row in rows if row is not None and len(row)), 1)
        for row, values in enumerate(rows):
            if values is None or len(values) not in (0, width) or is_too_large(values).any():
                raise self.error(row, f"{self[name][row]!r:.60} in column {name!r} is not {width} finite numbers")
        return np.array([row if row is not None and len(row) else np.full(width, np.nan) for row in rows], np.float32)

    def paths(self, name: str) -> list[Path | None]:
        """Return the files that a column names, each relative to its table's folder, and None for an empty cell."""
        folders = (self.sheets[file].folder for file in self.file_of_row)
        # A table made on Windows has backslashes.
        file_names = (None if is_missing(cell) else cell.strip().replace("\\", "/") for cell in self[name])
        return [
            folder / file_name if file_name else None for folder, file_name in zip(folders, file_names, strict=True)
        ]

    def column(self, name: str, kind: str, decimals: Sequence[str], encoder: Any = None, width: int = 0) -> Column:
        """Read one column as `kind`. `decimals` holds each sheet's decimal sign."""
        if kind == "number":
            return Column(name, kind, self._numbers(name, decimals))
        if kind == "vector":
            return Column(name, kind, self._vectors(name, width))
        if kind == "image":
            return Column(name, kind, encoder.encode(self.paths(name), self.error), encoder)
        if kind == "category":
            keys = {cell: "" if is_missing(cell) else category_key(cell) for cell in set(self[name])}
            return Column(name, kind, np.array(list(map(keys.__getitem__, self[name])), dtype=object))
        texts = ["" if is_missing(cell) else tidy(cell) for cell in self[name]]
        if kind == "embedding":
            return Column(name, kind, encoder.encode(texts), encoder)
        unquoted = list(map(own_words, self[name]))
        if not any(unquoted):
            return Column(name, kind, np.array(texts, dtype=object))
        messages = [tidy(message) if message else text for message, text in zip(unquoted, texts, strict=True)]
        return Column(name, kind, np.array(texts, dtype=object), own_words=np.array(messages, dtype=object))

    def guess_kind(self, name: str) -> str:
        """Return "number", "vector", "category" or "text", by what a sample of the column's cells look like."""
        present = [cell for cell in self[name] if not is_missing(cell)]
        sample = present[:: max(1, len(present) // _TYPING_SAMPLE)]
        # A few bad cells leave a column numeric, so that they are reported and not learned as categories.
        if 3 * sum(map(is_number, sample)) >= 2 * len(sample):
            return "number"
        if _are_vectors(sample[:_VECTOR_SAMPLE]):
            return "vector"
        distinct = set(map(name_key, sample))
        if len(distinct) > len(sample) / 2 and all(_WITH_UNIT.fullmatch(value) for value in distinct):
            return "number"
        if are_dates(distinct):
            return "category"
        words = np.mean([_count_words(value[:_TYPING_LENGTH]) for value in distinct])
        is_varied = len(distinct) > min(_MOST_CATEGORIES, len(sample) / 2)
        return "text" if words >= (_WORDS_OF_VARIED_TEXT if is_varied else _WORDS_OF_TEXT) else "category"

    def _feature_kinds(self, aside: Sequence[str], kinds: Mapping[str, str]) -> dict[str, str]:
        """Return the kind of every named column but those set `aside`, as given in `kinds` or else guessed."""
        sheet = self.sheet
        only_later = {name for name in aside if not sheet.has(name) and any(later.has(name) for later in self.sheets)}
        skipped = {position for name in aside if name not in only_later for position in sheet.columns(name)}
        given = {sheet.column(name): kind for name, kind in kinds.items()}
        skipped |= set(map(sheet.column, sheet.grid.index_names)) - given.keys()
        used = {position: name for position, name in enumerate(sheet.names) if name and position not in skipped}
        if not used:
            raise file_error(sheet.path, "has no feature columns", sheet.header_line)
        kind_of = {}
        for position, name in used.items():
            kind_of[name] = given.get(position) or self.guess_kind(name)
            if given.get(position) == "number" and self.guess_kind(name) == "vector":
                kind_of[name] = "vector"
        return kind_of

    def frame(
        self,
        aside: Sequence[str],
        kinds: Mapping[str, str],
        decimal: str | None,
        encoder: TextEncoder | None = None,
        image_encoder: str = "",
        defers: bool = False,
    ) -> Frame:
        """Read every named column but those set `aside`, as its given or guessed kind, in order of name.

        If it `defers`, the texts' vectors are zeros until a `Backlog` fills them in.
        """
        kind_of = self._feature_kinds(aside, kinds)
        numeric = [name for name, kind in kind_of.items() if kind == "number"]
        signs = [sheet.decimal_sign(list(map(sheet.column, numeric)), decimal) for sheet in self.sheets]
        picture_encoder = PictureEncoder(image_encoder or DEFAULT_IMAGE_ENCODER)
        columns = []
        for name in sorted(kind_of, key=name_key):
            kind = kind_of[name]
            columns.append(self.column(name, kind, signs, picture_encoder if kind == "image" else None))
            if kind != "text" or not encoder:
                continue
            if defers:
                zeros = np.zeros((len(self.lines), len(encoder.fingerprint)), np.float32)
                columns.append(Column(name, "embedding", zeros, encoder))
            else:
                columns.append(self.column(name, "embedding", signs, encoder))
        return Frame(tuple(columns))


def _are_vectors(cells: Sequence[str]) -> bool:
    """Return whether most cells are vectors. Lists of whole numbers that differ in length are ids instead."""
    lists = [numbers for numbers in map(read_vector, cells) if numbers is not None and len(numbers)]
    have_one_width = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
    have_fractions = any((numbers % 1 > 0).any() for numbers in lists)
    return (have_one_width or have_fractions) and 3 * len(lists) >= 2 * len(cells)


def _count_words(text: str) -> int:
    # Only in a script without spaces does a token hold several words: a path or an address is one.
    return sum(1 if token.isascii() else max(len(words_in(token)), 1) for token in text.split())
