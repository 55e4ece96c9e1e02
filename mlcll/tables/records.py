"""Rows that a program holds: texts, or records that map column names to values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, RecordSource, file_error, listed
from mlcll.tables.cells import cell_text, column_key
from mlcll.tables.formats import RawRows, readers
from mlcll.tables.sheet import Sheet
from mlcll.tables.text import file_ending

SOURCE = RecordSource("the input")


def _is_meant_as_path(text: str) -> bool:
    """Return whether a string looks like a path, even of no file, so that a mistyped name is not tagged."""
    if text == "-" or os.path.exists(text):
        return True
    has_ending = "." in text[-12:] and "\0" not in text and file_ending(Path(text)) in readers()
    return has_ending or (len(text.split()) == 1 and ("/" in text or "\\" in text))


def as_records(table: Any) -> list[Any] | None:
    """Return the input as a list of texts or records, or None if it is a DataFrame or a file."""
    if isinstance(table, os.PathLike) or hasattr(table, "itertuples"):
        return None
    if isinstance(table, str):
        return None if _is_meant_as_path(table) else [table]
    if isinstance(table, Mapping):
        if table and all(
            isinstance(field, Iterable) and not isinstance(field, str | bytes) for field in table.values()
        ):
            raise MlcllError("this dict may hold columns or one record; make it a DataFrame, or put it in a list")
        return [table]
    if isinstance(table, bytes) or not isinstance(table, Iterable):
        raise MlcllError(f"give a path, a DataFrame, texts or records, not {type(table).__name__}")
    return list(table)


def values_of(record: Mapping[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the record's values for those of the `names` that it has, in any spelling."""
    if all(name in record for name in names):
        return {name: record[name] for name in names}
    by_key = {column_key(str(key)): value for key, value in record.items()}
    return {
        name: record[name] if name in record else by_key[key] for name in names if (key := column_key(name)) in by_key
    }


def record_sheet(records: Sequence[Any], wanted: Sequence[str], id_column: str | None, takes_text: bool) -> Sheet:
    """Return the records as a table.

    Each must have the `wanted` columns, and may have the id. With `takes_text`, a plain text is a record too.
    """
    names = [*wanted, *filter(None, [id_column])]
    rows = []
    for number, record in enumerate(records, 1):
        if isinstance(record, Mapping):
            rows.append(values_of(record, names))
            if missing := [name for name in wanted if name not in rows[-1]]:
                raise file_error(SOURCE, f"has no {missing[0]!r}; give None for a missing value", number)
        elif takes_text and (isinstance(record, str) or not cell_text(record)):
            rows.append({wanted[0]: record})
        else:
            kinds = "a text or a dict" if takes_text else f"a dict, as the model reads {listed(wanted)}"
            raise file_error(SOURCE, f"is a {type(record).__name__}, and must be {kinds}", number)
    if not any(id_column in row for row in rows):
        names = list(wanted)
    cells = [[cell_text(row.get(name)) for name in names] for row in rows]
    return Sheet(SOURCE, tuple(names), None, RawRows(lambda: enumerate(cells, 1), names))
