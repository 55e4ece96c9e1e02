"""The label file: each label with its description, its keywords and its earlier names."""

import difflib
import re
from typing import NamedTuple

from mlcll.core.errors import file_error, warn
from mlcll.tables.cells import column_key, is_missing, name_key, tidy, unguarded
from mlcll.tables.sheet import Sheet

_OPTIONAL_COLUMNS = "keywords", "formerly", "retired"
_ROLES = "label", "description", *_OPTIONAL_COLUMNS
_OTHER_HEADERS = {"keyword": "keywords", "key words": "keywords", "key word": "keywords", "retire": "retired"}
_LIKE_A_HEADER = 0.85
_RETIRED = {"yes": True, "y": True, "x": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_COMMA = re.compile(r"(?<!\d),|,(?!\d)|\u3001")  # but not that of 1,000


class Label(NamedTuple):
    name: str
    description: str = ""
    keywords: tuple[str, ...] = ()
    formerly: tuple[str, ...] = ()
    is_retired: bool = False


def split_names(cell: str) -> tuple[str, ...]:
    """Return the names between a cell's semicolons and line ends."""
    return () if is_missing(cell) else tuple(filter(None, map(tidy, cell.replace("\n", ";").split(";"))))


def listed_keywords(cell: str) -> tuple[str, ...]:
    """Return a cell's keywords. Commas separate them if the cell has no semicolon or line end."""
    return split_names(cell if ";" in cell or "\n" in cell.strip() else _COMMA.sub(";", tidy(cell)))


def column_roles(sheet: Sheet) -> list[str]:
    """Return the role of each column, such as "keywords", or an empty string for a column that is not read."""
    keys = list(map(column_key, sheet.names))
    roles = [role if (role := _OTHER_HEADERS.get(key, key)) not in keys else key for key in keys]
    return [role if role in _ROLES else "" for role in roles]


def _columns(sheet: Sheet) -> list[int | None]:
    """Return the position of the column for each of `_ROLES`, or None where there is none."""
    roles = column_roles(sheet)
    unread = [name for name, role in zip(sheet.names, roles, strict=True) if name and not role]
    for name in unread:
        if near := difflib.get_close_matches(column_key(name), set(_OPTIONAL_COLUMNS) - set(roles), 1, _LIKE_A_HEADER):
            warn(f"{sheet.path}: the column {name!r} is not read; did you mean {near[0]!r}?")
    names = {"label": "label"}
    if unread:  # one of them may be the descriptions under another name, so that column is required
        names["description"] = "description"
    names.update(zip(roles, sheet.names, strict=True))
    return [sheet.readable_column(names[role]) if role in names else None for role in _ROLES]


def read_label_file(sheet: Sheet) -> list[Label]:
    """Return the file's labels. A label without a description is described by its name."""
    columns = _columns(sheet)
    labels = dict[str, Label]()
    for line, cells in sheet.rows():
        name, text, keywords, formerly, retired = ("" if j is None else unguarded(cells[j]) for j in columns)
        if not (name := tidy(name)):
            raise file_error(sheet.path, "the row has no label", line)
        if not is_missing(retired) and name_key(retired) not in _RETIRED:
            raise file_error(sheet.path, f"retired is {retired!r}; write yes, or leave it empty", line)
        text = name.replace("_", " ") if is_missing(tidy(text)) else tidy(text)
        is_retired = _RETIRED.get(name_key(retired), False)
        label = Label(name, text, listed_keywords(keywords), split_names(formerly), is_retired)
        if labels.setdefault(name_key(name), label)[1:] != label[1:]:
            raise file_error(sheet.path, f"the label {name!r} has a second, different description", line)
    if all(label.is_retired for label in labels.values()):
        raise file_error(sheet.path, "has only retired labels" if labels else "has a header but no labels")
    return list(labels.values())
