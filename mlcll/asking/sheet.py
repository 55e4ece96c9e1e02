"""Questions as a spreadsheet. Filled in, it is a file of answers."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlcll.asking.rows import Question
from mlcll.core.errors import MlcllError, file_error
from mlcll.core.files import atomic_file, spreadsheet_id, write_csv
from mlcll.evidence.answers import LOG_COLUMN, read_answers
from mlcll.tables.cells import column_key
from mlcll.tables.sheet import open_sheet

# The running number comes first, so that a byte-order mark never sticks to a name that a script looks for.
_BEFORE = ("number", "id", "label", "description")
_AFTER = ("answer", "one_in")
_TAKEN = set(map(column_key, (*_BEFORE, *_AFTER, "source", "revision", "request", LOG_COLUMN)))
_LONGEST_CELL = 32_000  # a spreadsheet's cell holds 32,767 characters
_WIDEST_COLUMN = 70  # characters
_LINE_POINTS = 15  # the height of a line of text
_MOST_LINES = 27  # a spreadsheet's row can be 409 points high


def require_sheet(out: Path) -> None:
    """Refuse a format that is not written, and a sheet that someone has begun to fill in."""
    if out.suffix.lower() not in (".csv", ".xlsx") and str(out) != "-":
        raise file_error(out, "a sheet's name must end in .csv or .xlsx")
    try:
        answers = read_answers([out], "id")[0].answers if out.is_file() else []
        if out.is_file() and not answers:
            open_sheet(out, [*_BEFORE, *_AFTER])  # raises for an empty log, which lacks some of these columns
    except MlcllError:
        raise file_error(out, "exists, and is no empty sheet; give --out a new name") from None
    if answers:
        raise file_error(out, f"holds {len(answers)} answers; add it to --answers, and give --out a new name")


def _table(questions: Sequence[Question], shared: dict[str, str]) -> list[list[str]]:
    """Return the header and a line for each question. `shared` holds columns with the same value on every line."""
    names = [f"{name} (row)" if column_key(name) in _TAKEN else name for name in questions[0].cells]
    rows = [[*_BEFORE, *names, *_AFTER, *shared]]
    for number, question in enumerate(questions, 1):
        cells = (cell if len(cell) <= _LONGEST_CELL else cell[:_LONGEST_CELL] + "…" for cell in question.cells.values())
        subject = question.id, question.label, question.description
        rows.append([str(number), *subject, *cells, "", str(question.one_in or ""), *shared.values()])
    return rows


def _write_cells(sheet: Any, rows: list[list[str]], widths: Sequence[int], answer_column: int) -> None:
    """Fill an openpyxl worksheet, whose lines and columns count from 1, and make each line high enough to read."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment, Font

    wrapped = Alignment(wrap_text=True, vertical="top")
    previous_id = None
    for number, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            cell = sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub(" ", text) or None)
            # Type and format say "text", so that no cell is taken for a formula or a date.
            cell.data_type = "s"
            cell.number_format = "@"
            cell.alignment = wrapped
        # A row's cells stand on each of its lines, so that sorting loses nothing. Their repeats are greyed out.
        row_id = row[_BEFORE.index("id")]
        n_to_read = len(_BEFORE) if row_id == previous_id else len(row)
        previous_id = row_id
        for column in range(n_to_read + 1, answer_column):
            sheet.cell(number, column).font = Font(color="BBBBBB")
        to_read = zip(row[:n_to_read], widths, strict=False)
        n_lines = max(len(text) // width + text.count("\n") + 1 for text, width in to_read)
        sheet.row_dimensions[number].height = _LINE_POINTS * min(n_lines, _MOST_LINES)


def _write_workbook(out: Path, rows: list[list[str]]) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Font, PatternFill
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet = book.active
    sheet.title = "questions"
    sheet.freeze_panes = "A2"
    answer_column = rows[0].index("answer") + 1
    columns = zip(*rows, strict=True)
    widths = [min(max(*map(len, column), 8) + 2, _WIDEST_COLUMN) for column in columns]
    _write_cells(sheet, rows, widths, answer_column)
    for column, width in enumerate(widths, 1):
        sheet.column_dimensions[get_column_letter(column)].width = width
        sheet.cell(1, column).font = Font(bold=True)
    letter = get_column_letter(answer_column)
    for cell in sheet[letter]:
        cell.fill = PatternFill("solid", fgColor="FFF8DC")
    sheet.add_data_validation(
        DataValidation("list", '"yes,no,skip"', allow_blank=True, sqref=f"{letter}2:{letter}{len(rows)}")
    )
    sheet.auto_filter.ref = sheet.dimensions
    # It is saved in memory first: a zip file whose write fails complains again when it is garbage-collected.
    content = io.BytesIO()
    with atomic_file(out, "wb") as file:
        book.save(content)
        file.write(content.getvalue())


def write_sheet(
    out: Path, questions: Sequence[Question], is_by_label: bool, source: str = "", revision: int = 0
) -> None:
    """Write a line for each question: in their own order, or label by label."""
    shared = {name: str(value) for name, value in (("source", source), ("revision", revision)) if value}
    rows = _table(sorted(questions, key=lambda question: question.label) if is_by_label else questions, shared)
    if out.suffix.lower() == ".xlsx":
        _write_workbook(out, rows)
        return
    for row in rows:
        row[_BEFORE.index("id")] = spreadsheet_id(row[_BEFORE.index("id")])
    write_csv(out, rows, is_for_excel=True)
