"""An output may replace an earlier output of its own kind, and no other file."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from mlcll.core.files import require_own_kind

_SCORE = re.compile(r"-?\d+(\.\d{1,6}|(\.\d+)?e-0\d)")
_LINES_READ = 10


def _is_report(head: str) -> bool:
    return head.startswith("<!doctype html>") and "<title>Evaluation of " in head


def _is_predictions(head: str) -> bool:
    """Return whether a file starts like a table of predictions: `labels`, and then a column of scores for each."""
    try:
        names, *lines = islice(csv.reader(io.StringIO(head, newline="")), _LINES_READ)
    except csv.Error:
        return False
    start = names.index("labels") + 1 if "labels" in names[:2] else len(names)
    tags = start - 1
    if lines and all(cells[start : start + 1] in (["yes"], ["no"]) for cells in lines):  # the column `review`
        start += 1
    labels = [name.removeprefix("'").removesuffix(" (label)") for name in names[start:]]
    return bool(labels and lines) and all(
        len(cells) == len(names)
        and all(map(_SCORE.fullmatch, cells[start:]))
        and (not cells[tags] or any(label in cells[tags] for label in labels))
        for cells in lines
    )


def require_report(path: Path) -> None:
    require_own_kind(path, "evaluation report", _is_report)


def require_predictions(path: Path) -> None:
    require_own_kind(path, "table of predictions", _is_predictions)
