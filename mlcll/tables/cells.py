"""What one cell of a user's table means: a name, a number or nothing."""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import regex

from mlcll.core.files import spreadsheet_id
from mlcll.core.tables import FLOAT32_MAX

_MISSING = frozenset(
    {"", "?", "-", "--", "na", "n/a", "nan", "null", "none", "<na>", "\\n", "\u2013", "\u2014"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_LONGEST_MISSING = 20  # with room for stray spaces
_INVISIBLE = re.compile("[\0\x1a\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]")
# Normalising sorts a letter's accents in quadratic time. No language needs over 30 (Unicode Standard Annex 15).
_EXCESS_ACCENTS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
_TOO_SHORT_TO_BE_SLOW = 1000
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))\.0")
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[ t]00:00:00")
# Python writes larger whole floats with an exponent.
_PLAIN_BELOW = 1e16
_DECORATION = re.compile("[$\u20ac\u00a3\u00a5]|(?<=\\d)[ '\u2019](?=\\d{3}(?!\\d))")
_NUMBER = {
    sign: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{other}\d{{3}})+)(?:\{sign}\d*)?|\{sign}\d+)(?:e[+-]?\d+)?"
        r"|[+-]?inf(?:inity)?"
    )
    for sign, other in (".,", ",.")
}


class StoredNumber(str):
    """A cell that its file held as a number, so that its decimal sign is a point whatever other cells use."""

    __slots__ = ()


class JoinedCells(str):
    """The cells of a row's repeated columns, one to a line."""

    __slots__ = ()


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return cell_text(value) or None


def cell_text(value: Any) -> str:
    """Return a typed value as a CSV file would hold it. Lists and objects become JSON; anything missing is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        return StoredNumber(int(value) if abs(float(value)) < _PLAIN_BELOW and value == int(value) else value)
    if isinstance(value, Decimal):
        return StoredNumber(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return json.dumps({str(key): member for key, member in value.items()}, ensure_ascii=False, default=_as_json)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return json.dumps(value, ensure_ascii=False, default=_as_json)
    text = "" if value is None else str(value)
    if isinstance(value, datetime.datetime):
        text = text.removesuffix(" 00:00:00")
    return "" if text in ("<NA>", "NaT") else text


def unguarded(cell: str) -> str:
    """Return the cell without the apostrophe that mlcll wrote to keep a spreadsheet from running or rounding it."""
    return cell[1:] if cell.startswith("'") and cell[1:] and spreadsheet_id(cell[1:]) == cell else cell


def normalised(text: str) -> str:
    """Return the text without invisible characters or variant forms of letters."""
    text = _INVISIBLE.sub("", text)
    if len(text) > _TOO_SHORT_TO_BE_SLOW:
        text = _EXCESS_ACCENTS.sub(r"\1", text)
    return unicodedata.normalize("NFKC", text)


def tidy(text: str) -> str:
    """Return the text without stray spaces, invisible characters or variant forms of letters."""
    if not (text.isascii() and text.isprintable()):
        return " ".join(normalised(text).split())
    return " ".join(text.split()) if "  " in text else text.strip()


@lru_cache(maxsize=1 << 16)
def name_key(text: str) -> str:
    """Return a key that all spellings of one label or category share."""
    key = tidy(text).casefold()
    return key.removesuffix(".") or key


def without_point_zero(key: str) -> str:
    """Return 4 for the 4.0 that pandas writes in a column with gaps. Codes such as 04.0 and 4.00 stay."""
    return key[:-2] if _WHOLE_NUMBER.fullmatch(key) else key


@lru_cache(maxsize=1 << 16)
def category_key(text: str) -> str:
    """Return a key that a category keeps when a spreadsheet saves it.

    12 and 12.0 have the same key, as do a date with and without midnight.
    """
    key = name_key(text)
    if midnight := _MIDNIGHT.fullmatch(key):
        return midnight[1]
    return key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key


def column_key(text: str) -> str:
    """Return a key that all spellings of a column's name share, such as `not_about` and `Not About`."""
    return name_key(text).replace("_", " ")


def is_missing(text: str) -> bool:
    """Return whether the cell is empty, or holds a usual sign of that, such as NA."""
    return len(text) < _LONGEST_MISSING and name_key(text) in _MISSING


def read_number(text: str, decimal: str) -> float | None:
    """Return the cell's value with the given decimal sign: NaN if it is missing, and None if it is no number."""
    if (decimal == "." and "_" not in text) or isinstance(text, StoredNumber):
        try:
            return float(text)
        except ValueError:
            pass
    if is_missing(text):
        return math.nan
    text = _DECORATION.sub("", tidy(text)).lower().replace("\u2212", "-").replace("\u221e", "inf").strip()
    scale = 1.0
    if text.endswith("%"):
        text = text[:-1].strip()
        scale = 0.01
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):
        text = negative[1] or negative[2]
        scale = -scale
    if not _NUMBER[decimal].fullmatch(text):
        return None
    return scale * float(text.replace("," if decimal == "." else ".", "").replace(",", "."))


def read_vector(text: str) -> np.ndarray | None:
    """Return the numbers in a list as JSON or NumPy write it.

    A missing cell gives an empty array, and a cell that is no such list gives None.
    """
    if is_missing(text := text.strip()):
        return np.zeros(0)
    if text.startswith("[") and text.endswith("]"):
        with suppress(ValueError):
            return np.array(text[1:-1].replace(",", " ").replace("null", "nan").split(), float)
    return None


def read_any_number(text: str) -> float | None:
    """Read a number as `read_number` does, with a decimal point if that fits, and else with a decimal comma."""
    number = read_number(text, ".")
    return read_number(text, ",") if number is None else number


def is_number(text: str) -> bool:
    """Return whether the cell is missing, or is a number with either decimal sign."""
    return read_any_number(text) is not None


def is_too_large(value: Any) -> Any:
    """Return whether a number, or each number of an array, is too large for a 32-bit feature."""
    return abs(value) > FLOAT32_MAX


def id_key(text: str) -> str:
    """Return a key that an id keeps when a spreadsheet saves it. 007, 7 and 7.0 have the same key."""
    key = name_key(text).removeprefix("'").removesuffix(".0")
    return (key.lstrip("0") or "0") if key.isdecimal() else key
