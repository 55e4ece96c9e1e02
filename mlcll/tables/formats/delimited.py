"""CSV and TSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice

from mlcll.core.errors import file_error
from mlcll.tables.formats import HEADER_WITHIN, RawRows, Row
from mlcll.tables.text import InputFile

ENDINGS = ("csv", "tsv", "tab")
# The first wins a tie, and a table of one column is least likely to hold a tab.
_DELIMITERS = ("\t", ",", ";", "|")
_LONGEST_CELL = 1 << 30
_WHOLLY_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# A cell of this many lines that each have a row's delimiters is hardly prose.
_SWALLOWED_LINES = 3


def _refuse_swallowed_rows(path: object, cells: list[str], delimiter: str, line: int) -> None:
    """Raise if a stray quote seems to have pulled several rows into one cell."""
    for column, cell in enumerate(cells):
        counts = [text.count(delimiter) for text in cell.split("\n")]
        like_rows = counts[1:-1].count(len(cells) - 1)
        # A stray quote also takes the rest of its own row, and the start of the row that closes it.
        ends_fit = counts[0] >= len(cells) - 1 - column and counts[-1] >= column
        if len(cells) > 1 and ends_fit and like_rows >= max(_SWALLOWED_LINES, 0.9 * (len(counts) - 2)):
            cause = f"a quoted cell holds {like_rows} lines that look like rows"
            raise file_error(path, f"{cause}; remove the quote if it is stray, or else save the table as xlsx", line)


def _quoted_rows(path: object, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if reader.line_num > start + _SWALLOWED_LINES and strict:
                _refuse_swallowed_rows(path, cells, delimiter, start)
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise file_error(path, f"a quote is not closed, or text follows it ({error})", start) from None


def _unquoted(cell: str) -> str:
    cell = cell.lstrip(" ").rstrip("\n")
    quoted = _WHOLLY_QUOTED.fullmatch(cell) if cell.startswith('"') else None
    return quoted[1].replace('""', '"') if quoted else cell


def _has_a_row_a_line(file: InputFile) -> bool:
    """Return whether all lines below the title have as many tabs, so that no quote hides a tab or a line end."""
    top = list(islice(file.lines(), HEADER_WITHIN))
    tabs = [line.rstrip().count("\t") for line in top]
    header = tabs.index(max(tabs))
    usual = max(tabs)
    if not usual or any(_unquoted(cell).startswith('"') for line in top[: header + 1] for cell in line.split("\t")):
        return False  # that widest line is no header
    lines = (line for line in islice(file.lines(), header, None) if not line.isspace())
    return all(line.rstrip().count("\t") <= usual <= line.count("\t") for line in lines)


def grids(file: InputFile) -> Iterator[RawRows]:
    """Yield one way of reading the file for each delimiter."""
    is_plain = cache(partial(_has_a_row_a_line, file))

    def rows(delimiter: str) -> Iterator[Row]:
        if delimiter == "\t" and is_plain():  # most programs write TSV with no quoting, so a quote is just text
            return enumerate(([*map(_unquoted, line.split("\t"))] for line in file.lines()), 1)
        return _quoted_rows(file.path, file.lines(), delimiter, strict=True)

    first_lines = list(islice(file.lines(), 4 * HEADER_WITHIN))
    for delimiter in _DELIMITERS:
        top = list(islice(_quoted_rows(file.path, first_lines, delimiter, strict=False), HEADER_WITHIN))
        yield RawRows(partial(rows, delimiter), top=top, encoding=file.encoding, delimiter=delimiter)
