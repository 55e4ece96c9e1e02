"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any
from xml.etree import ElementTree

from mlcll.core.errors import MlcllError, file_error
from mlcll.tables.cells import cell_text
from mlcll.tables.formats import RawRows, Row
from mlcll.tables.text import InputFile

ENDINGS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
MAGIC = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
# calamine reads such a cell as empty. A formula whose stored value is the empty text has t="str".
_FORMULA_WITHOUT_VALUE = re.compile(
    rb'<c (?![^>]*t="str")[^>]*?r="([A-Z]+)(\d+)"[^>]*>\s*<f[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>'
)
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_MOST_EMPTY_CELLS = 2_000_000
_EMPTY_TO_FILLED = 200

_Range = tuple[tuple[int, int], tuple[int, int]]  # the row and column of the first cell, and of the last


def _sheet_xml(content: bytes, name: str) -> bytes:
    """Return a worksheet's XML, or no bytes unless the workbook is .xlsx."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return b""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return b""
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        link = next(
            link_id
            for sheet in sheets
            if sheet.get("name") == name
            for attribute, link_id in sheet.items()
            if attribute.endswith("}id")
        )
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(relation.attrib["Target"] for relation in links if relation.get("Id") == link)
        return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("@"), letters, 0)


def _refuse_stray_cells(file: InputFile, height: int, width: int, most_filled: int) -> None:
    if height * width > max(_MOST_EMPTY_CELLS, _EMPTY_TO_FILLED * most_filled):
        cause = f"reaches to row {height} and column {width}, but is nearly all empty; delete the stray cells"
        raise file_error(file.path, cause)


def _extent(xml: bytes) -> tuple[int, int, int]:
    """Return the last row, the last column, and the number of filled cells."""
    cells = _FILLED_CELL.findall(xml)
    columns = map(_column_number, {letters for letters, _ in cells})
    return max((int(line) for _, line in cells), default=0), max(columns, default=0), len(cells)


def _formulas_without_values(xml: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield the line, the column and a message for each formula whose result was never stored."""
    if b"<f" not in xml:
        return
    for letters, line in _FORMULA_WITHOUT_VALUE.findall(xml):
        cause = "is a formula with no stored value; open the workbook in a spreadsheet program and save it"
        yield int(line), _column_number(letters) - 1, f"cell {(letters + line).decode()} {cause}"


def _sheet_and_merges(book: Any, name: str) -> tuple[Any, list[_Range]]:
    """Return a worksheet and its merged ranges, which calamine cannot read from OpenDocument."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _values(sheet: Any, merged_ranges: list[_Range]) -> list[list[Any]]:
    rows = sheet.to_python(skip_empty_area=False)
    # A merged cell belongs to every row that it spans, unless that row is only there to make another taller.
    merges = [
        (rows[top][column], row, column)
        for (top, column), (bottom, _) in merged_ranges
        for row in rows[top + 1 : bottom + 1]
        if column < len(row) and any(value != "" for value in row)
    ]
    for value, row, column in merges:
        row[column] = value
    return rows


def _rows(values: list[list[Any]]) -> Iterator[Row]:
    return enumerate(([*map(cell_text, row)] for row in values), 1)


def grids(file: InputFile) -> Iterator[RawRows]:
    """Yield a table for each visible worksheet."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    content = file.read()
    if not re.match(MAGIC, content) and b"<" in content[:8]:
        raise file_error(file.path, "is a web page or XML; open it in a spreadsheet program and save it as xlsx or CSV")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for about in book.sheets_metadata:
            if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
                # calamine makes room for every cell up to the farthest, so where it can be, that is looked up first.
                xml = _sheet_xml(content, about.name)
                _refuse_stray_cells(file, *_extent(xml))
                sheet, merged_ranges = _sheet_and_merges(book, about.name)
                _refuse_stray_cells(file, sheet.total_height + 1, sheet.total_width + 1, len(content))
                values = _values(sheet, merged_ranges)
                unreadable = list(_formulas_without_values(xml))
                yield RawRows(partial(_rows, values), unreadable=unreadable, is_separate=True)
    except MlcllError:
        raise
    except Exception as error:  # calamine, zip and XML each raise their own
        raise file_error(file.path, f"is not a readable workbook ({error})") from error
