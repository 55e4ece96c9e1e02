"""The label file: each label with its description, its keywords and its earlier names."""

from typing import NamedTuple

from mlcll.core.errors import file_error
from mlcll.evidence.answers import unguarded
from mlcll.tables.cells import column_key, is_missing, name_key, tidy
from mlcll.tables.sheet import Sheet

OPTIONAL_COLUMNS = "keywords", "formerly", "retired"
_RETIRED = {"yes": True, "y": True, "x": True, "true": True, "1": True, "no": False, "false": False, "0": False}


class Label(NamedTuple):
    name: str
    description: str = ""
    keywords: tuple[str, ...] = ()
    formerly: tuple[str, ...] = ()
    is_retired: bool = False


def _listed(cell: str) -> tuple[str, ...]:
    return () if is_missing(cell) else tuple(filter(None, map(tidy, cell.replace("\n", ";").split(";"))))


def read_label_file(sheet: Sheet) -> list[Label]:
    """A label without a description is described by its own name."""
    has_others = any(name and column_key(name) not in ("label", *OPTIONAL_COLUMNS) for name in sheet.names)
    columns = [sheet.column("label"), sheet.readable_column("description") if has_others else None]
    columns += [sheet.readable_column(name) if sheet.has(name) else None for name in OPTIONAL_COLUMNS]
    labels: dict[str, Label] = {}
    for line, cells in sheet.rows():
        name, text, keywords, formerly, retired = ("" if j is None else unguarded(cells[j]) for j in columns)
        if not (name := tidy(name)):
            raise file_error(sheet.path, "the row has no label", line)
        if not is_missing(retired) and name_key(retired) not in _RETIRED:
            raise file_error(sheet.path, f"retired is {retired!r}; write yes, or leave it empty", line)
        text = name.replace("_", " ") if is_missing(tidy(text)) else tidy(text)
        label = Label(name, text, _listed(keywords), _listed(formerly), _RETIRED.get(name_key(retired), False))
        if labels.setdefault(name_key(name), label)[1:] != label[1:]:
            raise file_error(sheet.path, f"the label {name!r} has a second, different description", line)
    if all(label.is_retired for label in labels.values()):
        raise file_error(sheet.path, "has only retired labels" if labels else "has a header but no labels")
    return list(labels.values())
