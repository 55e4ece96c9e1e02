"""JSON Lines, or one JSON list of objects. The keys are the columns."""

import json
from collections.abc import Iterator
from typing import Any

from mlcll.core.errors import file_error
from mlcll.tables.cells import cell_text
from mlcll.tables.formats import RawRows, Row
from mlcll.tables.text import InputFile

ENDINGS = ("jsonl", "ndjson", "json")
MAGIC = rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"'


def _parsed(file: InputFile, text: str, line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        cause = f"is not valid JSON ({getattr(error, 'msg', error)}); expected one object a line, or one list of them"
        raise file_error(file.path, cause, line + getattr(error, "lineno", 1) - 1) from None


def is_one_list(file: InputFile) -> bool:
    """Return whether the file is one JSON list, and not one object on each line."""
    return next((line.lstrip() for line in file.lines() if line.strip()), "").startswith("[")


def values(file: InputFile) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value after its line number, or after its position if the file is one list."""
    if is_one_list(file):
        return enumerate(_parsed(file, "".join(file.lines()), 1), 1)
    numbered = ((number, line.strip("\x1a \t\n")) for number, line in enumerate(file.lines(), 1))
    return ((number, _parsed(file, line, number)) for number, line in numbered if line)


def grids(file: InputFile) -> Iterator[RawRows]:
    """Yield the file's one table. A key that an object lacks is an empty cell."""
    names: dict[str, Any] = {}
    for line, record in values(file):
        if not isinstance(record, dict):
            raise file_error(file.path, f"expected a JSON object, got {json.dumps(record)[:40]}", line)
        names |= record

    def rows() -> Iterator[Row]:
        return ((line, [cell_text(record.get(name)) for name in names]) for line, record in values(file))

    if names:
        yield RawRows(rows, list(names), encoding=file.encoding)
