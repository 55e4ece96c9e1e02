"""From the ids in a file of answers to a table's rows, whatever a spreadsheet or a labelling tool made of them."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import bdtrc

from mlcll.core.files import SPREADSHEET_DIGITS
from mlcll.evidence.answer_file import AnswerFile
from mlcll.tables.cells import id_key, tidy

UNKNOWN = -1
AMBIGUOUS = -2
_WITH_EXPONENT = re.compile(r"[1-9](?:[.,]\d+)?e\+?\d\d")
# Long ids count as rounded if, without rounding, so many would end in zeros with less than this probability.
_CHANCE = 1e-3


def _is_long(key: str) -> bool:
    return len(key) > SPREADSHEET_DIGITS and key.isascii() and key.isdecimal()


def _ends_in_zeros(key: str) -> bool:
    return _is_long(key) and not key[SPREADSHEET_DIGITS:].strip("0")


class RowFinder:
    """Finds the first row that has a given id.

    Args:
        ids: The n rows' ids.
        items: (n,), equal for rows that are the same item.
        texts: Columns of n texts, for an export that kept a row's text and not its id.
    """

    def __init__(self, ids: Sequence[str], items: np.ndarray, texts: Sequence[Sequence[str]] = ()) -> None:
        self._ids = ids
        self._items = items
        self._texts = texts
        self._exact = self._index(enumerate(text.strip() for text in ids))

    def _index(self, keys: Iterable[tuple[int, Any]]) -> dict[Any, int]:
        """Map each key to its first row, or to AMBIGUOUS if different items share it."""
        rows: dict[Any, int] = {}
        for row, key in keys:
            first = rows.setdefault(key, row)
            if first not in (row, AMBIGUOUS) and self._items[first] != self._items[row]:
                rows[key] = AMBIGUOUS
        return rows

    @cached_property
    def _loose(self) -> dict[str, int]:
        return self._index(enumerate(map(id_key, self._ids)))

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return self._index(pair for column in self._texts for pair in enumerate(column))

    def find(self, text: str) -> int:
        """Return the row with this id, or UNKNOWN or AMBIGUOUS. An exact match is preferred to a loose one."""
        row = self._exact.get(text.strip())
        return self._loose.get(id_key(text), UNKNOWN) if row is None else row

    def _rounded(self, keys: set[str]) -> dict[str, Decimal]:
        """Return the ids that a spreadsheet has rounded, each as a number with as many digits as it kept."""
        cut = set(filter(_ends_in_zeros, keys))
        long = list(filter(_is_long, keys))
        if cut and cut <= self._loose.keys():
            usual = np.mean([_ends_in_zeros(key) for key in self._loose if _is_long(key)])
            cut = cut if bdtrc(len(cut) - 1, len(long), usual) < _CHANCE else set()
        rounded = {key: Context(SPREADSHEET_DIGITS).create_decimal(key) for key in cut}
        shortened = (key for key in keys if _WITH_EXPONENT.fullmatch(key) and key not in self._loose)
        return rounded | {key: Decimal(key.replace(",", ".")) for key in shortened}

    def _rows_of_rounded(self, rounded: dict[str, Decimal]) -> dict[str, set[int]]:
        """Return the rows that each rounded id could mean.

        Excel drops the later digits, and other programs round. Whichever explains more ids is used, or both in a
        tie.
        """
        numbers = [(row, key) for row, key in enumerate(map(id_key, self._ids)) if key.isascii() and key.isdecimal()]
        # A trailing zero is not written before an exponent, so the longest such id shows how many digits were kept.
        digits = min(SPREADSHEET_DIGITS, max(len(value.as_tuple().digits) for value in rounded.values()))
        ways = []
        for context in (Context(digits, ROUND_DOWN), Context(digits, ROUND_HALF_UP)):
            index = self._index((row, context.create_decimal(key)) for row, key in numbers)
            ways.append({key: index.get(context.plus(value), UNKNOWN) for key, value in rounded.items()})
        unknown = [list(way.values()).count(UNKNOWN) for way in ways]
        rows = defaultdict(set)
        for way in (way for way, count in zip(ways, unknown, strict=True) if count == min(unknown)):
            for key, row in way.items():
                rows[key].add(row)
        return rows

    def with_table_ids(self, file: AnswerFile) -> AnswerFile:
        """Return `file` with the table's id wherever it has a rounded id, or a row's text in place of an id."""
        parts: dict[str, Any] = {"answers": file.answers, "skips": file.skips, "sets": file.sets}
        rounded = self._rounded({id_key(judgement.id) for part in parts.values() for judgement in part})
        if not rounded and not file.texts:
            return file
        rows_of = self._rows_of_rounded(rounded) if rounded else {}

        def mended(judgement: Any) -> Any:
            if judgement.place in file.texts and self.find(judgement.id) < 0:
                if (row := self._by_text.get(tidy(file.texts[judgement.place]), UNKNOWN)) < 0:
                    rows = "no row" if row == UNKNOWN else "several different rows"
                    raise file.error(
                        judgement.place, f"the task has no id, and its text is that of {rows} of the table"
                    )
                return judgement._replace(id=self._ids[row])
            row, *others = rows_of.get(id_key(judgement.id), [UNKNOWN])
            if others or row == AMBIGUOUS:
                raise file.error(
                    judgement.place,
                    f"a spreadsheet has rounded the id {judgement.id.strip()!r}, and it could mean several rows; "
                    "restore the ids from an earlier copy, and keep their column as text",
                )
            return judgement if row == UNKNOWN else judgement._replace(id=self._ids[row])

        parts = {name: list(map(mended, part)) for name, part in parts.items()}
        return dataclasses.replace(file, **parts)
