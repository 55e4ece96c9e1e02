"""A table of labels and their descriptions."""

from mlcll.core.errors import file_error
from mlcll.evidence.answers import unguarded
from mlcll.tables.cells import column_key, is_missing, name_key, tidy
from mlcll.tables.sheet import Sheet


def read_label_file(sheet: Sheet) -> dict[str, str]:
    """Each label's description. A label without one is described by its own name."""
    names, others = sheet.column("label"), [name for name in sheet.names if name and column_key(name) != "label"]
    texts = sheet.readable_column("description") if others else None
    described: dict[str, tuple[str, str]] = {}
    for line, cells in sheet.rows():
        label, text = tidy(unguarded(cells[names])), "" if texts is None else tidy(unguarded(cells[texts]))
        if not label:
            raise file_error(sheet.path, "the row has no label", line)
        text = label.replace("_", " ") if is_missing(text) else text
        if described.setdefault(name_key(label), (label, text))[1] != text:
            raise file_error(sheet.path, f"the label {label!r} has a second, different description", line)
    if not described:
        raise file_error(sheet.path, "has a header but no labels")
    return dict(described.values())
