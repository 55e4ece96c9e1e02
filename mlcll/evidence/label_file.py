"""The label file: each label with its description, its keywords, its earlier names, its group and its parent."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.core.structure import NONE, Structure
from mlcll.tables.cells import column_key, is_missing, name_key, tidy, unguarded
from mlcll.tables.sheet import Sheet

_OPTIONAL_COLUMNS = "keywords", "formerly", "retired", "one of", "parent"
_ROLES = "label", "description", *_OPTIONAL_COLUMNS
_OTHER_HEADERS = {
    "keyword": "keywords",
    "key words": "keywords",
    "key word": "keywords",
    "retire": "retired",
    "parents": "parent",
}
_LIKE_A_HEADER = 0.85
_RETIRED = {"yes": True, "y": True, "x": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_COMMA = re.compile(r"(?<!\d),|,(?!\d)|\u3001")  # but not that of 1,000


class Label(NamedTuple):
    name: str
    description: str = ""
    keywords: tuple[str, ...] = ()
    formerly: tuple[str, ...] = ()
    is_retired: bool = False
    one_of: str = ""  # labels with the same value exclude each other
    parent: str = ""  # the label that this one implies, by its name of today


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


def _name(cell: str) -> str:
    return "" if is_missing(tidy(cell)) else tidy(cell)


def _parent_key(key: str, labels: Mapping[str, Label], error: Callable[[str, str], MlcllError]) -> str:
    """Return the key of a label's parent, which its cell may call by an earlier name, or "" if it has none."""
    parent = labels[key].parent
    if not parent or name_key(parent) in labels:
        return name_key(parent)
    heirs = [heir for heir, label in labels.items() if name_key(parent) in map(name_key, label.formerly)]
    if len(heirs) > 1:
        raise error(
            key, f"the parent {parent!r} has been split; name one of {listed(labels[heir].name for heir in heirs)}"
        )
    if not heirs:
        raise error(
            key,
            f"the parent {parent!r} is not a label of this file. The column `parent` names one label that this one "
            "implies: add a line for it, or rename the column if it means something else",
        )
    return "" if heirs == [key] else heirs[0]  # a label that was merged with its parent is its own heir


def _with_todays_parents(labels: Mapping[str, Label], error: Callable[[str, str], MlcllError]) -> list[Label]:
    """Return the labels, each under its nearest ancestor that is not retired. Refuse what no row could satisfy."""
    parents = {key: _parent_key(key, labels, error) for key in labels}
    resolved = []
    for key, label in labels.items():
        line = [key]
        while parent := parents[line[-1]]:
            if parent in line:
                cycle = " → ".join(labels[member].name for member in (*line[line.index(parent) :], parent))
                raise error(parent, f"the parents form a cycle: {cycle}")
            line.append(parent)
        ancestors = [labels[member] for member in line[1:] if not labels[member].is_retired]
        for ancestor in ancestors:
            if label.one_of and name_key(ancestor.one_of) == name_key(label.one_of) and not label.is_retired:
                cause = f"{label.name!r} implies {ancestor.name!r}, so the two cannot both be one of {label.one_of!r}"
                raise error(key, cause)
        resolved.append(label._replace(parent=ancestors[0].name if ancestors else ""))
    return resolved


def read_label_file(sheet: Sheet) -> list[Label]:
    """Return the file's labels. A label without a description is described by its name."""
    columns = _columns(sheet)
    labels = dict[str, Label]()
    lines = dict[str, int]()
    for line, cells in sheet.rows():
        name, text, keywords, formerly, retired, one_of, parent = (
            "" if j is None else unguarded(cells[j]) for j in columns
        )
        if not (name := tidy(name)):
            raise file_error(sheet.path, "the row has no label", line)
        if not is_missing(retired) and name_key(retired) not in _RETIRED:
            raise file_error(sheet.path, f"retired is {retired!r}; write yes, or leave it empty", line)
        text = name.replace("_", " ") if is_missing(tidy(text)) else tidy(text)
        is_retired = _RETIRED.get(name_key(retired), False)
        label = Label(
            name, text, listed_keywords(keywords), split_names(formerly), is_retired, _name(one_of), _name(parent)
        )
        lines.setdefault(name_key(name), line)
        if labels.setdefault(name_key(name), label)[1:] != label[1:]:
            raise file_error(sheet.path, f"the label {name!r} has a second, different description", line)
    if all(label.is_retired for label in labels.values()):
        raise file_error(sheet.path, "has only retired labels" if labels else "has a header but no labels")
    return _with_todays_parents(labels, lambda key, cause: file_error(sheet.path, cause, lines[key]))


def structure_of(labels: Sequence[Label], is_exclusive: bool) -> Structure | None:
    """Return the structure among today's labels. `is_exclusive` makes one group of each level of the tree."""
    numbers = {name_key(label.name): number for number, label in enumerate(labels)}
    parents = [numbers.get(name_key(label.parent), NONE) if label.parent else NONE for label in labels]
    if is_exclusive:
        tree = Structure.of(parents, [""] * len(labels))
        levels = [f"level {depth + 1}" for depth in tree.depths] if tree else ["labels"] * len(labels)
        return Structure.of(parents, levels)
    spellings = {name_key(label.one_of): label.one_of for label in reversed(labels)}
    return Structure.of(parents, [spellings[name_key(label.one_of)] for label in labels])
