"""The extra header rows that survey tools write below the column names."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from mlcll.tables.formats import Row

_MOST_EXTRA_ROWS = 2
_QUALTRICS_IDS = re.compile(r'\{\s*["\']ImportId["\']\s*:')
_RESPONSE_ID = "responseid"


def _squeezed(text: str) -> str:
    return "".join(text.split()).casefold()


def _holds_questions(names: Sequence[str], cells: Sequence[str]) -> bool:
    """Return whether a row holds a survey's questions and no data.

    Qualtrics spells out each column's name, in the survey's language, and SurveyMonkey gives its kind of answer.
    """
    for name, cell in zip(names, map(str.strip, cells), strict=False):
        spells_out_name = " " in cell and " " not in name and _squeezed(name) in (_squeezed(cell), _RESPONSE_ID)
        if spells_out_name or cell in ("ResponseID", "Open-Ended Response"):
            return True
    return False


def extra_header_lines(names: Sequence[str], rows_below: Iterable[Row]) -> list[int]:
    """Return the line numbers of the further header rows among the rows below the column names."""
    rows = list(islice(rows_below, _MOST_EXTRA_ROWS))
    lines = [line for line, _ in rows]
    for count, (_, cells) in enumerate(rows, 1):
        if any(map(_QUALTRICS_IDS.match, cells)):
            return lines[:count]
    return lines[:1] if rows and _holds_questions(names, rows[0][1]) else []
