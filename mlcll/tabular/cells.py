"""What one cell of a user's table means: a name, a number or nothing."""

import math
import re
import unicodedata
from functools import lru_cache

from mlcll.core.tables import FLOAT32_MAX

_MISSING = frozenset(
    {"", "?", "-", "--", "na", "n/a", "nan", "null", "none", "<na>", "\\n", "\u2013", "\u2014"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_INVISIBLE = dict.fromkeys(map(ord, "\0\x1a\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_DECORATION = re.compile("[$\u20ac\u00a3\u00a5]|(?<=\\d)[ '\u2019](?=\\d{3}(?!\\d))")
_NUMBER = {
    sign: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{other}\d{{3}})+)(?:\{sign}\d*)?|\{sign}\d+)(?:e[+-]?\d+)?"
        r"|[+-]?inf(?:inity)?"
    )
    for sign, other in (".,", ",.")
}


def tidy(text: str) -> str:
    """The text without stray spaces, invisible characters or variant forms of letters."""
    return " ".join(unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).split())


@lru_cache(maxsize=1 << 16)
def name_key(text: str) -> str:
    """Equal for two spellings of one label or category."""
    key = tidy(text).casefold()
    return key.removesuffix(".") or key


def column_key(text: str) -> str:
    """Equal for `not_about` and `Not About`."""
    return name_key(text).replace("_", " ")


def is_missing(text: str) -> bool:
    return len(text) < 20 and name_key(text) in _MISSING


def read_number(text: str, decimal: str) -> float | None:
    """The cell's value with the given decimal sign: NaN if it is missing, None if it is no number."""
    if decimal == "." and "_" not in text:
        try:
            return float(text)
        except ValueError:
            pass
    if is_missing(text):
        return math.nan
    text = _DECORATION.sub("", tidy(text)).lower().replace("\u2212", "-").replace("\u221e", "inf").strip()
    scale = 1.0
    if text.endswith("%"):
        text, scale = text[:-1].strip(), 0.01
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):
        text, scale = negative[1] or negative[2], -scale
    if not _NUMBER[decimal].fullmatch(text):
        return None
    return scale * float(text.replace("," if decimal == "." else ".", "").replace(",", "."))


def is_number(text: str) -> bool:
    """With either decimal sign."""
    return any(read_number(text, sign) is not None for sign in ".,")


def is_too_large(value: float) -> bool:
    return abs(value) > FLOAT32_MAX
