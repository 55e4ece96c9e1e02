"""Changing some rows of a user's CSV file, and leaving the rest of it as it was."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from mlcll.core.errors import file_error
from mlcll.core.files import atomic_file
from mlcll.tables.cells import tidy
from mlcll.tables.sheet import Sheet

_BOM = "\ufeff"


def _written(rows: Sequence[Sequence[str]], delimiter: str, ending: str) -> str:
    texts = [io.StringIO() for _ in rows]
    for text, row in zip(texts, rows, strict=True):
        csv.writer(text, delimiter=delimiter).writerow(row)  # its own line ending makes it quote both kinds
    return "".join(text.getvalue().removesuffix("\r\n") + ending for text in texts)


def _encoded(text: str, before: str, sheet: Sheet, declared: str | None) -> bytes:
    """Encode the new text as the file was encoded.

    If it has new letters beyond ASCII, and its encoding was only detected, it becomes UTF-8.
    """
    is_unicode = sheet.encoding.lower().startswith("utf") or not (sheet.encoding or before.isascii())
    if not (declared or is_unicode or "".join(set(text) - set(before)).isascii()):
        return text.encode("utf-8-sig")  # Excel needs the byte-order mark
    try:
        return text.encode(sheet.encoding or "utf-8")
    except UnicodeEncodeError as error:
        raise file_error(sheet.path, f"cannot hold {error.object[error.start]!r} in the encoding {declared}") from None


def replace_rows(
    sheet: Sheet, lines: Sequence[int], rows: Sequence[Sequence[str]], added: Sequence[str], encoding: str | None
) -> None:
    """Put `rows` where the first of `lines` is, or else at the end, and remove those. `added` are new columns."""
    path = Path(str(sheet.path))
    width = len(sheet.names)
    delimiter = sheet.grid.delimiter
    before = path.read_bytes().decode(sheet.encoding or "utf-8")
    texts = list(io.StringIO(before.removeprefix(_BOM), newline=""))
    ending = texts[0][len(texts[0].rstrip("\r\n")) :] or "\n"
    is_plain_list = width == 1 and path.suffix.lower() == ".csv"  # so it has no delimiter yet
    delimiter = "," if is_plain_list and added else delimiter
    grid = list(sheet.grid.rows())
    data_lines = {line for line, _ in sheet.rows()}
    parts = []
    place = lines[0] if lines else max(data_lines)
    next_starts = [*(line for line, _ in grid[1:]), len(texts) + 1]  # a row may take several lines
    for (line, cells), end in zip(grid, next_starts, strict=True):
        text = "".join(texts[line - 1 : end - 1]).rstrip("\r\n") + ending
        if line in lines:
            text = ""
        elif added and tuple(map(tidy, cells[:width])) == sheet.names:
            text = _written([[*cells[:width], *added]], delimiter, ending)
        elif added and line in data_lines and is_plain_list:
            text = _written([[cells[0], *[""] * len(added)]], delimiter, ending)
        elif added and line in data_lines:
            text = text.removesuffix(ending) + delimiter * (width + len(added) - len(cells)) + ending
        parts.append(text)
        if line == place:
            parts.append(_written(rows, delimiter, ending))
    bom = _BOM if before.startswith(_BOM) else ""
    content = _encoded(bom + "".join(parts), before, sheet, encoding)
    with atomic_file(path, "wb") as file:
        file.write(content)
