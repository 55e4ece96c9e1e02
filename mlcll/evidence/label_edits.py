"""Changing the label file for the page: what a person would type there."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mlcll.core.errors import MlcllError, file_error, require_choice
from mlcll.core.files import spreadsheet_text
from mlcll.evidence.label_column import LabelIndex
from mlcll.evidence.label_file import column_roles, listed_keywords, split_names
from mlcll.tables.cells import is_missing, name_key, tidy, unguarded
from mlcll.tables.editing import replace_rows
from mlcll.tables.sheet import open_sheet

# The fewest and the most labels that each action is given, and the same for the new names.
_ACTIONS = {
    "add": ((0, 0), (1, 1)),
    "describe": ((1, 1), (0, 0)),
    "retire": ((1, 1), (0, 0)),
    "restore": ((1, 1), (0, 0)),
    "rename": ((1, 1), (1, 1)),
    "merge": ((2, 100), (1, 1)),
    "split": ((1, 1), (2, 100)),
}
_LONGEST_NAME = 200
Cells = dict[str | int, str]  # a row's cells, by their column's role, or by its position if it has no role


class LabelEdit(NamedTuple):
    action: str
    labels: Sequence[str] = ()
    names: Sequence[str] = ()
    descriptions: Sequence[str] = ()  # for the first of the new names, or for the label; empty keeps what there is


def check_edit(edit: LabelEdit, taken: Sequence[str]) -> None:
    """Raise if the edit is malformed, or uses one of the names that other labels have or had, `taken`."""
    require_choice("action", edit.action, _ACTIONS)
    for given, (fewest, most), what in zip(
        (edit.labels, edit.names), _ACTIONS[edit.action], ("labels", "new names"), strict=True
    ):
        if not fewest <= len(set(map(name_key, given))) == len(given) <= most:
            amount = f"{fewest} or more different" if most > fewest else str(fewest)
            raise MlcllError(f"to {edit.action}, give {amount} {what}")
    for name in edit.names:
        if is_missing(name) or len(name) > _LONGEST_NAME or set(name) & set(";|"):
            raise MlcllError(f"{name[:80]!r} cannot be a label: give up to {_LONGEST_NAME} characters, without ; or |")
        if LabelIndex(taken).find(name) is not None and LabelIndex(edit.labels).find(name) is None:
            raise MlcllError(f"{name!r} is, or was, the name of another label; choose a new one")


def _joined(texts: Iterable[str], joint: str) -> str:
    return spreadsheet_text(joint.join(dict.fromkeys(filter(str.strip, texts))))


def _merged(old: Sequence[Cells]) -> Cells:
    """Return one row that holds what all of these rows held."""
    merged = dict(old[0])
    for column in (column for column in merged if len({row[column] for row in old}) > 1):
        cells = [unguarded(row[column]) for row in old]
        if column == "keywords":
            merged[column] = _joined((keyword for cell in cells for keyword in listed_keywords(cell)), ";")
        elif column in ("one of", "parent"):  # what held for only one of the labels does not hold for them together
            merged[column] = ""
        elif column != "retired":
            merged[column] = _joined(cells, "; ")
    return merged


def _successors(edit: LabelEdit, old: Sequence[Cells], others: LabelIndex) -> list[Cells]:
    """Return the rows that replace the `old` ones. `others` are the labels that the edit is not about."""
    names = [spreadsheet_text(tidy(name)) for name in edit.names]
    texts = [spreadsheet_text(tidy(text)) for text in edit.descriptions]
    texts += [""] * (1 + len(names))
    if edit.action == "describe":
        return [old[0] | {"description": texts[0]}]
    if edit.action in ("retire", "restore"):
        return [old[0] | {"retired": "yes" if edit.action == "retire" else ""}]
    if edit.action == "rename" and name_key(edit.names[0]) == name_key(edit.labels[0]):
        return [old[0] | {"label": names[0]}]
    inherited = _merged(old) if old else {}
    earlier = (name for row in old for name in split_names(unguarded(row.get("formerly", ""))))
    latest = (unguarded(row["label"]) for row in old)
    inherited["formerly"] = _joined([*(name for name in earlier if others.find(name) is None), *latest], ";")
    if edit.action == "split":  # the whole's description would not tell the parts apart
        inherited["description"] = ""
    return [
        inherited | {"label": name} | ({"description": text} if text else {})
        for name, text in zip(names, texts, strict=False)
    ]


def edit_label_file(path: Path, edit: LabelEdit, taken: Sequence[str], encoding: str | None) -> None:
    """Apply an edit to the label file, changing only the cells that it is about."""
    check_edit(edit, taken)
    if path.suffix.lower() not in (".csv", ".tsv"):
        raise file_error(path, "only a CSV file of labels can be changed here; edit this one, and start again")
    sheet = open_sheet(path, ["label"], encoding, to_rewrite=True)
    columns: list[str | int] = [role or place for place, role in enumerate(column_roles(sheet))]
    rows = {line: dict(zip(columns, cells, strict=True)) for line, cells in sheet.rows()}
    names = {line: unguarded(row["label"]) for line, row in rows.items()}
    index = LabelIndex(list(names.values()))
    edited = LabelIndex(edit.labels)
    if unknown := [label for label in edit.labels if index.find(label) is None]:
        raise file_error(path, index.unknown(unknown[0]))
    lines = [line for line, name in names.items() if edited.find(name) is not None]
    old = [rows[list(rows)[index.find(label) or 0]] for label in edit.labels]
    new = _successors(edit, old, LabelIndex([name for line, name in names.items() if line not in lines]))
    added = list(dict.fromkeys(str(role) for row in new for role, cell in row.items() if cell and role not in columns))
    cells = [[row.get(column, "") for column in (*columns, *added)] for row in new]
    replace_rows(sheet, lines, cells, added, encoding)
