"""A user's feature columns: typed, but not yet turned into numbers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcll.core.errors import file_error
from mlcll.tabular.cells import is_missing, is_number, is_too_large, name_key, read_number, tidy
from mlcll.tabular.encoder import Encoder
from mlcll.tabular.sheet import Row, Sheet
from mlcll.tabular.words import words_in

KINDS = ("number", "category", "text")
_TEXT_KINDS = ("text", "embedding")
_TYPING_SAMPLE, _TYPING_LENGTH = 2000, 500
_WITH_UNIT = re.compile(r"[+-]?[\d.,]+ [^\W\d]{1,5}")


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # one of KINDS, or "embedding"
    values: np.ndarray  # floats with NaN, strings with "" for missing, or one vector a row
    encoder: Encoder | None = None

    def with_texts(self, texts: Sequence[str]) -> "Column":
        """This text or embedding column, holding other texts."""
        clean = list(map(tidy, texts))
        return replace(self, values=self.encoder.encode(clean) if self.encoder else np.array(clean, dtype=object))

    def blank(self, n_rows: int) -> "Column":
        """This column with `n_rows` missing cells."""
        missing = {"number": np.nan, "category": "", "text": ""}.get(self.kind, 0)
        return replace(self, values=np.full((n_rows, *self.values.shape[1:]), missing, dtype=self.values.dtype))

    def count_missing(self) -> int:
        if self.kind == "embedding":
            return int((~self.values.any(1)).sum())
        return int((np.isnan(self.values) if self.kind == "number" else self.values == "").sum())


@dataclass(frozen=True)
class Frame:
    """Typed columns of n rows. Under an encoder a text comes twice by one name: as "text", then as "embedding"."""

    columns: tuple[Column, ...]
    is_described: bool = False  # the rows are label descriptions, so nothing is imputed

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0].values), len(self.columns)

    def __getitem__(self, rows: np.ndarray) -> "Frame":
        return replace(self, columns=tuple(replace(column, values=column.values[rows]) for column in self.columns))

    def described(self, texts: Sequence[str]) -> "Frame":
        """K rows whose text columns hold the K label descriptions. Their other cells give features of zero."""
        columns = (c.with_texts(texts) if c.kind in _TEXT_KINDS else c.blank(len(texts)) for c in self.columns)
        return Frame(tuple(columns), is_described=True)

    def with_texts(self, name: str, texts: Sequence[str]) -> "Frame":
        """The same n rows with n other texts in the column `name`."""
        return replace(self, columns=tuple(c.with_texts(texts) if c.name == name else c for c in self.columns))


@dataclass(frozen=True)
class Cells:
    """Rows of a sheet, held column by column."""

    sheet: Sheet
    lines: list[int]
    by_column: list[list[str]]

    @classmethod
    def collect(cls, sheet: Sheet, rows: Iterable[Row]) -> "Cells":
        cells = cls(sheet, [], [[] for _ in sheet.names])
        for line, row in rows:
            cells.lines.append(line)
            for column, cell in zip(cells.by_column, row, strict=True):
                column.append(cell)
        return cells

    @classmethod
    def read(cls, sheet: Sheet) -> "Cells":
        cells = cls.collect(sheet, sheet.rows())
        if not cells.lines:
            raise file_error(sheet.path, "has a header but no rows")
        return cells

    def __getitem__(self, name: str) -> list[str]:
        return self.by_column[self.sheet.column(name)]

    def numbers(self, name: str, decimal: str) -> np.ndarray:
        values = np.empty(len(self.lines))
        for row, cell in enumerate(self[name]):
            value = read_number(cell, decimal)
            if value is None or is_too_large(value):
                fault = f"not a number with the decimal sign {decimal!r}" if value is None else "infinite or too large"
                raise file_error(self.sheet.path, f"{cell!r} in column {name!r} is {fault}", self.lines[row])
            values[row] = value
        return values

    def column(self, name: str, kind: str, decimal: str, encoder: str = "") -> Column:
        if kind == "number":
            return Column(name, kind, self.numbers(name, decimal))
        clean = _category_key if kind == "category" else tidy
        texts = ["" if is_missing(cell) else clean(cell) for cell in self[name]]
        if kind == "embedding":
            return Column(name, kind, Encoder(encoder).encode(texts), Encoder(encoder))
        return Column(name, kind, np.array(texts, dtype=object))

    def guess_kind(self, name: str) -> str:
        present = [cell for cell in self[name] if not is_missing(cell)]
        sample = present[:: max(1, len(present) // _TYPING_SAMPLE)]
        # A few bad cells leave a column numeric, so that they are reported and not learned as categories.
        if 3 * sum(map(is_number, sample)) >= 2 * len(sample):
            return "number"
        distinct = set(map(name_key, sample))
        if len(distinct) > len(sample) / 2 and all(_WITH_UNIT.fullmatch(value) for value in distinct):
            return "number"
        words = np.mean([_count_words(value[:_TYPING_LENGTH]) for value in distinct])
        varied = len(distinct) > min(50, len(sample) / 2)
        return "text" if words >= 4 or (words >= 1.5 and varied) else "category"

    def frame(self, aside: Sequence[str], kinds: Mapping[str, str], decimal: str | None, encoder: str) -> Frame:
        """Every named column but those set `aside`, of the given or guessed kind, in order of name."""
        sheet = self.sheet
        skipped = set(map(sheet.column, aside))
        given = {sheet.column(name): kind for name, kind in kinds.items()}
        used = {j: name for j, name in enumerate(sheet.names) if name and j not in skipped}
        if not used:
            raise file_error(sheet.path, "has no feature columns", sheet.header_line)
        kind_of = {j: given.get(j) or self.guess_kind(name) for j, name in used.items()}
        sign = sheet.decimal_sign([j for j in used if kind_of[j] == "number"], decimal)
        order = sorted(used, key=lambda j: name_key(used[j]))
        read_as = {j: _TEXT_KINDS if encoder and kind_of[j] == "text" else (kind_of[j],) for j in used}
        return Frame(tuple(self.column(used[j], kind, sign, encoder) for j in order for kind in read_as[j]))


def _count_words(text: str) -> int:
    # Only in a script without spaces does a token hold several words: a date or an address is one.
    return sum(1 if token.isascii() else max(len(words_in(token)), 1) for token in text.split())


def _category_key(cell: str) -> str:
    # A spreadsheet may save the category 12 as 12.0.
    key = name_key(cell)
    return key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key
