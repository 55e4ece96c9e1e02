"""Changing the label file for the page: what a person would type there."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mlcll.core.errors import MlcllError, file_error, require_choice
from mlcll.core.files import atomic_file, spreadsheet_text
from mlcll.evidence.answers import unguarded
from mlcll.evidence.label_column import LabelIndex
from mlcll.evidence.label_file import OPTIONAL_COLUMNS
from mlcll.tables.cells import column_key, is_missing, name_key, tidy
from mlcll.tables.sheet import open_sheet

# The fewest and the most labels that each action is given, and the same for the new names.
_ACTIONS = {
    "add": ((0, 0), (1, 1)),
    "describe": ((1, 1), (0, 0)),
    "retire": ((1, 1), (0, 0)),
    "rename": ((1, 1), (1, 1)),
    "merge": ((2, 100), (1, 1)),
    "split": ((1, 1), (2, 100)),
}
_OWN_COLUMNS = ("label", "description", *OPTIONAL_COLUMNS)
_LONGEST_NAME = 200


class LabelEdit(NamedTuple):
    action: str
    labels: Sequence[str] = ()
    names: Sequence[str] = ()
    descriptions: Sequence[str] = ()  # for the first of the new names, or for the label; empty keeps what there is


def _check(edit: LabelEdit, taken: Sequence[str]) -> None:
    require_choice("action", edit.action, _ACTIONS)
    for given, (fewest, most), what in zip(edit[1:3], _ACTIONS[edit.action], ("labels", "new names"), strict=True):
        if not fewest <= len(set(map(name_key, given))) == len(given) <= most:
            raise MlcllError(f"to {edit.action}, give {fewest}{' or more different' * (most > fewest)} {what}")
    for name in edit.names:
        if is_missing(name) or len(name) > _LONGEST_NAME or set(name) & set(";|"):
            raise MlcllError(f"{name[:80]!r} cannot be a label: give up to {_LONGEST_NAME} characters, without ; or |")
        if LabelIndex(taken).find(name) is not None and LabelIndex(edit.labels).find(name) is None:
            raise MlcllError(f"{name!r} is, or was, the name of another label; choose a new one")


def _successors(edit: LabelEdit, old: list[dict[str, str]]) -> list[dict[str, str]]:
    texts = [*map(tidy, edit.descriptions), *[""] * (1 + len(edit.names))]
    if edit.action in ("describe", "retire"):
        return [old[0] | ({"description": texts[0]} if edit.action == "describe" else {"retired": "yes"})]
    if edit.action == "rename" and name_key(edit.names[0]) == name_key(edit.labels[0]):
        return [old[0] | {"label": tidy(edit.names[0])}]
    inherited = {"formerly": ";".join(line["label"] for line in old)}
    if edit.action in ("rename", "merge"):
        for column, joint in (("description", "; "), ("keywords", ";")):
            inherited[column] = joint.join(filter(None, (line.get(column, "") for line in old)))
        inherited = old[0] | inherited
    return [
        inherited | {"label": tidy(name)} | ({"description": text} if text else {})
        for name, text in zip(edit.names, texts, strict=False)
    ]


def edit_label_file(path: Path, edit: LabelEdit, taken: Sequence[str], encoding: str | None) -> None:
    """Other lines and columns stay. `taken` are the names of today's labels and of earlier ones."""
    _check(edit, taken)
    if path.suffix.lower() != ".csv":
        raise file_error(path, "only a CSV file of labels can be changed here; edit this one, and start again")
    sheet = open_sheet(path, ["label"], encoding)
    names = [column_key(name) if column_key(name) in _OWN_COLUMNS else name for name in sheet.names]
    lines = [dict(zip(names, map(unguarded, cells), strict=True)) for _, cells in sheet.rows()]
    index, places = LabelIndex([line["label"] for line in lines]), list[int]()
    for label in edit.labels:
        if (place := index.find(label)) is None:
            raise file_error(path, index.unknown(label))
        places.append(place)
    new, first = _successors(edit, [lines[place] for place in places]), min(places, default=len(lines))
    gone = {name_key(lines[place]["label"]) for place in places}
    before, after = (
        [own for own in part if name_key(own["label"]) not in gone] for part in (lines[:first], lines[first:])
    )
    columns = list(dict.fromkeys([*names, *(name for line in new for name, cell in line.items() if cell)]))
    rows = [columns, *([spreadsheet_text(line.get(name, "")) for name in columns] for line in before + new + after)]
    with atomic_file(path, "wb") as file:
        # Excel needs the byte-order mark, and `--encoding` covers this file too.
        is_plain = all(cell.isascii() for row in rows for cell in row)
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        try:
            file.write(text.getvalue().encode(encoding or ("utf-8" if is_plain else "utf-8-sig")))
        except UnicodeEncodeError as error:
            raise file_error(path, f"cannot hold {error.object[error.start]!r} in the encoding {encoding}") from None
