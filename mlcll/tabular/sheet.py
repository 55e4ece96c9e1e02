"""CSV, TSV and .xlsx files as a header and a stream of rows of text."""

import csv
import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, file_error, listed
from mlcll.tabular.cells import column_key, is_missing, is_number, read_number, tidy
from mlcll.tabular.text import open_binary, read_lines

Row = tuple[int, list[str]]  # the line that a row starts on, and its cells

_DELIMITERS = (",", ";", "\t", "|")
_WORKBOOK = "xlsx"
_HEADER_WITHIN = 50
_LONGEST_CELL = 1 << 30
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def _text_rows(path: Path, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise file_error(path, f"a quote is not closed, or text follows it ({error})", start) from None


def _workbook_rows(path: Path, index: int) -> Iterator[Row]:
    import openpyxl

    with open_binary(path) as file:
        content = io.BytesIO(file.read())
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
        for sheet in sheets[index : index + 1]:
            sheet.reset_dimensions()  # some programs write a wrong size
            for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
                yield number, ["" if cell is None else str(cell) for cell in cells]
    except Exception as error:  # zip, XML and openpyxl each raise their own
        raise file_error(path, f"is not a readable .xlsx workbook ({error})") from error


def _is_blank(cells: list[str]) -> bool:
    if len(cells) == 1 and cells[0].strip() in ("```", "```csv", "```tsv"):
        return True
    # Dashes alone are a rule under the header, or a row of units with none to give.
    return not any(cell.strip().strip("\x1a\0-") for cell in cells)


@dataclass(frozen=True)
class Sheet:
    """A table's header, and a way to read its rows."""

    path: object  # what messages call the table
    names: tuple[str, ...]  # empty for a column with no header
    header_line: int
    delimiter: str
    source: Callable[[], Iterator[Row]]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[column_key(name)].append(position)
        return positions

    def expand(self, names: Iterable[str]) -> list[str]:
        """Column names as people type them: `a,b` is two columns, unless one has that very name."""
        return [part for name in names for part in ([name] if column_key(name) in self._positions else name.split(","))]

    def column(self, name: str) -> int:
        positions = self._positions.get(column_key(name))
        if not positions:
            cause = f"has no column {name!r}; its columns are {listed(filter(None, self.names))}"
            raise file_error(self.path, cause, self.header_line)
        if len(positions) > 1:
            raise file_error(self.path, f"has two columns named {name!r}", self.header_line)
        return positions[0]

    def rows(self) -> Iterator[Row]:
        """The data rows, each as wide as the header."""
        width, is_workbook = len(self.names), self.delimiter == _WORKBOOK
        previous: Row | None = None
        for line, cells in self.source():
            if line <= self.header_line or _is_blank(cells):
                continue
            if (len(cells) < width and not is_workbook) or "".join(cells[width:]).strip():
                cause = f"the row has {len(cells)} cells but the header has {width}"
                raise file_error(self.path, cause, line)
            cells = cells[:width] + [""] * (width - len(cells))
            if width > 1 and cells[0].strip() == self.names[0] and tuple(map(tidy, cells)) == self.names:
                continue  # the header again, where two exports were joined
            yield (previous := (line, cells))
        if previous and _is_total(previous[1]):
            raise file_error(self.path, "the last row looks like a row of totals; delete it", previous[0])

    def decimal_sign(self, columns: Sequence[int], declared: str | None) -> str:
        """Point or comma, from the first number in `columns` that can be read only one way."""
        if self.delimiter == _WORKBOOK or declared or not columns:
            return "." if self.delimiter == _WORKBOOK else declared or "."
        doubtful = None
        for line, cells in self.rows():
            for cell in (cells[j] for j in columns if "." in cells[j] or "," in cells[j]):
                signs = [sign for sign in ".," if read_number(cell, sign) is not None]
                if len(signs) == 1:
                    return signs[0]
                if signs and not is_missing(cell) and ("," in cell or self.delimiter == ";"):
                    doubtful = doubtful or (line, cell)
        if doubtful:
            cause = f"{doubtful[1]!r} could have a decimal or a thousands separator; give --decimal . or --decimal ,"
            raise file_error(self.path, cause, doubtful[0])
        return "."


def _is_total(cells: list[str]) -> bool:
    first, *rest = (cell.strip() for cell in cells if cell.strip())
    return bool(rest and _TOTAL.fullmatch(first)) and all(map(is_number, rest))


def _first_rows(path: Path) -> Iterator[tuple[str, int, list[Row]]]:
    """The top of the file under each way of reading it."""
    with open_binary(path) as file:
        magic = file.read(4)
    if magic == b"\xd0\xcf\x11\xe0":
        raise file_error(path, "is an old or password-protected Excel file; save it as .xlsx or CSV")
    if magic == b"PK\x03\x04":
        for index in range(10):
            yield _WORKBOOK, index, list(islice(_workbook_rows(path, index), _HEADER_WITHIN))
    else:
        lines = list(islice(read_lines(path), 4 * _HEADER_WITHIN))
        for delimiter in _DELIMITERS:
            yield delimiter, 0, list(islice(_text_rows(path, lines, delimiter, False), _HEADER_WITHIN))


def _rows(path: Path, delimiter: str, worksheet: int) -> Iterator[Row]:
    if delimiter == _WORKBOOK:
        return _workbook_rows(path, worksheet)
    return _text_rows(path, read_lines(path), delimiter, strict=True)


def _frame_rows(frame: Any) -> Iterator[Row]:
    """Lines count as in the frame's CSV file, where the header is line 1."""
    for line, cells in enumerate(frame.astype(object).where(frame.notna(), "").itertuples(index=False), 2):
        yield line, list(map(str, cells))


def open_sheet(table: Any, wanted: Sequence[str]) -> Sheet:
    """`table` is a path or a DataFrame that must have the `wanted` columns."""
    if hasattr(table, "itertuples"):
        sheet = Sheet("DataFrame", tuple(tidy(str(name)) for name in table), 1, _WORKBOOK, partial(_frame_rows, table))
    else:
        sheet = _find_header(Path(table), wanted)
    for name in wanted:
        sheet.column(name)
    return sheet


def _find_header(path: Path, wanted: Sequence[str]) -> Sheet:
    """Find the delimiter and the header: the row that names the most wanted columns, then the widest."""
    keys = set(map(column_key, wanted))
    best: tuple[tuple[int, int], Sheet] | None = None
    for delimiter, worksheet, rows in _first_rows(path):
        rows = [row for row in rows if not _is_blank(row[1])]
        widths = Counter(len(cells) for _, cells in rows)
        for line, cells in rows:
            names = [tidy(cell[:1000]) for cell in cells]
            found = len(keys.intersection(map(column_key, names)))
            is_usual = 2 * widths[len(cells)] >= len(rows)
            merit = (found, sum(map(bool, names)) if found or is_usual else 0)
            if best is None or merit > best[0]:
                while names and not names[-1]:
                    names.pop()
                best = merit, Sheet(path, tuple(names), line, delimiter, partial(_rows, path, delimiter, worksheet))
        if best and best[0][0] == len(keys) and delimiter == _WORKBOOK:
            break
    if best is None:
        raise MlcllError(f"{path}: the file is empty")
    return best[1]
