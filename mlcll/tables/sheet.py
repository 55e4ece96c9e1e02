"""Any table as a header and a stream of rows of text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from mlcll.core.errors import file_error, listed
from mlcll.tables.cells import (
    JoinedCells,
    StoredNumber,
    cell_text,
    column_key,
    is_missing,
    is_number,
    read_number,
    tidy,
)
from mlcll.tables.formats import HEADER_WITHIN, RawRows, reader_for
from mlcll.tables.formats import Row as Row
from mlcll.tables.survey_headers import extra_header_lines
from mlcll.tables.text import InputFile, file_ending

_MAGIC_BYTES = 64
_LONGEST_NAME = 1000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def _is_blank(cells: list[str]) -> bool:
    if cells and cells[0][:1].isalnum():
        return False
    if len(cells) == 1 and cells[0].strip() in ("```", "```csv", "```tsv"):
        return True
    # Dashes alone are a rule under the header, or a row of units with none to give.
    return not any(cell.strip().strip("\x1a\0-") for cell in cells)


def _is_total(cells: list[str]) -> bool:
    first, *rest = (cell.strip() for cell in cells if cell.strip())
    return bool(rest and _TOTAL.fullmatch(first)) and all(map(is_number, rest))


@dataclass(frozen=True)
class Sheet:
    """A table's header, and a way to read its rows."""

    path: object  # what messages call the table
    names: tuple[str, ...]  # empty for a column with no header, and for the later columns of a list
    header_line: int | None  # None where the format declares the names
    grid: RawRows
    extra_headers: Sequence[int] = ()  # the lines of a survey's further header rows
    lists: Sequence[Sequence[int]] = ()  # repeated columns, as in Jira's exports, whose cells are joined in the first

    @property
    def encoding(self) -> str:
        """The encoding that was used, if it is worth telling: empty for UTF-8 and for binary formats."""
        return self.grid.encoding

    @property
    def folder(self) -> Path:
        """Where the relative paths in its cells start."""
        return self.path.parent if isinstance(self.path, Path) else Path()

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[column_key(name)].append(position)
        return positions

    def has(self, name: str) -> bool:
        """Return whether there is such a column, in any spelling."""
        return column_key(name) in self._positions

    def expand(self, names: Iterable[str]) -> list[str]:
        """Return the columns that a person means: `a,b` is two columns, unless one has that very name."""
        return [part for name in names for part in ([name] if self.has(name) else name.split(","))]

    def columns(self, name: str) -> list[int]:
        """Return the positions of all the columns with this name, and raise if there is none."""
        positions = self._positions.get(column_key(name))
        if not positions:
            cause = f"has no column {name!r}; its columns are {listed(filter(None, self.names))}"
            if self.encoding:
                cause += f" (read as {self.encoding})"
            raise file_error(self.path, cause, self.header_line)
        return positions

    def column(self, name: str) -> int:
        """Return the position of a column, and raise unless exactly one has this name."""
        position, *others = self.columns(name)
        if others:
            raise file_error(self.path, f"has two columns named {name!r}", self.header_line)
        return position

    def readable_column(self, name: str) -> int:
        """Return the position of a column, and raise if any of its cells cannot be read."""
        position = self.column(name)
        for line, column, cause in self.grid.unreadable:
            if column == position and line > (self.header_line or 0):
                raise file_error(self.path, cause, line)
        return position

    def rows(self) -> Iterator[Row]:
        """Yield the data rows, each as wide as the header."""
        return map(self._with_lists, self._rows_as_written()) if self.lists else self._rows_as_written()

    def _with_lists(self, row: Row) -> Row:
        line, cells = row
        cells = list(cells)
        for columns in self.lists:
            cells[columns[0]] = JoinedCells("\n".join(cells[j] for j in columns if not is_missing(cells[j])))
        return line, cells

    def _rows_as_written(self) -> Iterator[Row]:
        if self.header_line is None:  # written by a program, so every row is data
            yield from self.grid.rows()
            return
        width = len(self.names)
        header = list(self.names)
        for first, *others in self.lists:
            for j in others:
                header[j] = header[first]
        previous: Row | None = None
        for line, cells in self.grid.rows():
            if line <= self.header_line or line in self.extra_headers or _is_blank(cells):
                continue
            if len(cells) != width:
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise file_error(self.path, f"the row has {len(cells)} cells but the header has {width}", line)
                cells = cells[:width]
            if width > 1 and cells[0].strip() == self.names[0] and list(map(tidy, cells)) == header:
                continue  # the header again, where two exports were joined
            previous = line, cells
            yield previous
        if previous and _is_total(previous[1]):
            raise file_error(self.path, "the last row looks like a row of totals; delete it", previous[0])

    def decimal_sign(self, columns: Sequence[int], declared: str | None) -> str:
        """Return a point or a comma, judged by the first number in `columns` that can be read only one way."""
        if declared or not columns:
            return declared or "."
        doubtful = None
        for line, cells in self.rows():
            for cell in (cells[j] for j in columns if "." in cells[j] or "," in cells[j]):
                signs = (
                    []
                    if isinstance(cell, StoredNumber)
                    else [sign for sign in ".," if read_number(cell, sign) is not None]
                )
                if len(signs) == 1:
                    return signs[0]
                if signs and not is_missing(cell) and ("," in cell or self.grid.favours_decimal_comma):
                    doubtful = doubtful or (line, cell)
        if doubtful:
            cause = f"{doubtful[1]!r} could have a decimal or a thousands separator; give --decimal . or --decimal ,"
            raise file_error(self.path, cause, doubtful[0])
        return "."


def with_named_index(frame: Any) -> Any:
    """Return the DataFrame with its index as a column too, if the index has a name."""
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(names) if names else frame


def _frame_rows(frame: Any) -> Iterator[Row]:
    """Yield a DataFrame's rows, numbered as in its CSV file, where the header is line 1."""
    return enumerate(([*map(cell_text, cells)] for cells in frame.itertuples(index=False, name=None)), 2)


def _declared(path: object, grid: RawRows) -> Sheet:
    """Return the sheet for a format that declares its column names, and so has no header row."""
    return Sheet(path, tuple(tidy(str(name)) for name in grid.names or ()), None, grid)


def _headers(path: object, grid: RawRows, keys: set[str]) -> Iterator[tuple[tuple[int, int], Sheet]]:
    """Yield a sheet for each row that could be the header, after its score.

    The score is the number of wanted columns that the row names, and then its width.
    """
    if grid.names is not None:
        yield (len(keys.intersection(map(column_key, grid.names))), len(grid.names)), _declared(path, grid)
        return
    rows = [row for row in grid.top or islice(grid.rows(), HEADER_WITHIN) if not _is_blank(row[1])]
    widths = Counter(len(cells) for _, cells in rows)
    for line, cells in rows:
        names = [tidy(cell[:_LONGEST_NAME]) for cell in cells]
        n_wanted = len(keys.intersection(map(column_key, names)))
        is_usual = 2 * widths[len(cells)] >= len(rows)
        while names and not names[-1]:
            names.pop()
        yield (n_wanted, sum(map(bool, names)) if n_wanted or is_usual else 0), Sheet(path, tuple(names), line, grid)


def _best_sheet(file: InputFile, ending: str, wanted: Sequence[str], likely: Sequence[str]) -> Sheet:
    """Return the way of reading the file, and the header row, with the best score."""
    keys = set(map(column_key, [*wanted, *likely]))
    head = b"PAR1\x15" if file.is_folder else file.read(_MAGIC_BYTES)
    best: tuple[tuple[int, int], Sheet] | None = None
    for grid in reader_for(head, ending).grids(file) if head else ():
        for candidate in _headers(file.path, grid, keys):
            if best is None or candidate[0] > best[0]:
                best = candidate
        if best and grid.is_separate and all(map(best[1].has, wanted)):
            break
    if best is None:
        raise file_error(file.path, "the folder holds no Parquet file" if file.is_folder else "the file is empty")
    return best[1]


def _hold_a_list(sheet: Sheet, columns: Sequence[int]) -> bool:
    """Return whether columns of one name hold a list of names, which repeats no item and varies in length."""
    has_short_list = has_name = False
    for _, cells in sheet.rows():
        items = [cells[j] for j in columns if not is_missing(cells[j])]
        if len(set(items)) < len(items):
            return False
        has_short_list |= len(items) < len(columns)
        has_name = has_name or not all(map(is_number, items))
    return has_short_list and has_name


def _with_lists_joined(sheet: Sheet) -> Sheet:
    """Join columns of one name if they hold a list. Any others stay, and are refused if they are used."""
    repeated = (sheet.columns(name) for name, count in Counter(sheet.names).items() if name and count > 1)
    lists = [columns for columns in repeated if _hold_a_list(sheet, columns)]
    later_columns = {j for columns in lists for j in columns[1:]}
    names = tuple("" if j in later_columns else name for j, name in enumerate(sheet.names))
    return replace(sheet, names=names, lists=lists)


def _without_extra_headers(sheet: Sheet) -> Sheet:
    if sheet.header_line is None:
        return sheet
    top = sheet.grid.top or islice(sheet.grid.rows(), HEADER_WITHIN)
    rows_below = (row for row in top if row[0] > sheet.header_line and not _is_blank(row[1]))
    return replace(sheet, extra_headers=extra_header_lines(sheet.names, rows_below))


def open_sheet(
    table: Any,
    wanted: Sequence[str],
    encoding: str | None = None,
    ending: str | None = None,
    *,
    likely: Sequence[str] = (),
    to_rewrite: bool = False,
) -> Sheet:
    """Find a table's format, delimiter and header.

    Args:
        table: A DataFrame, a path, an `InputFile`, or `-` for standard input.
        wanted: Columns that it must have.
        encoding: Overrules the detected encoding of a text file.
        ending: Stands in for the ending of the file's name.
        likely: Columns that it may have, which help to find the header and the delimiter.
        to_rewrite: Keep every row and column as it was written, as the file is to be saved again.
    """
    if hasattr(table, "itertuples"):
        whole = with_named_index(table)
        index_names = [str(name) for name in whole if name not in table.columns]
        sheet = _declared("DataFrame", RawRows(partial(_frame_rows, whole), list(whole), index_names=index_names))
    else:
        file = table if isinstance(table, InputFile) else InputFile(table, encoding)
        sheet = _best_sheet(file, ending or file_ending(Path(file.path)), wanted, likely)
    if not to_rewrite:
        sheet = _with_lists_joined(_without_extra_headers(sheet))
    for name in wanted:
        sheet.readable_column(name)
    return sheet
