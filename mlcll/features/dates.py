"""Telling a column of dates from one of text, by their shape, so that the language does not matter."""

import re
from collections.abc import Collection

import regex

_YEAR_OR_TIME = re.compile(r"(?<!\d)(?:(?:19|20)\d\d|\d?\d:\d\d)(?!\d)")
_NUMBER = re.compile(r"\d+")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:-\p{L}+)?")
_ZONE_NAME = re.compile(r"\([^()]*\)$|\b[a-z]+/[a-z_]+$")  # (Central European Time), or Europe/Berlin
_SHORT_WORD = 4  # letters, as in "at", "PM", "CEST" or the "th" of "4th"
_MOST_LONG_WORDS = 2  # a weekday and a month
_MOST_WORDS = 6
_MOST_VOCABULARY = 40  # the months, the weekdays and those short words
_LONGEST_DATE = 80  # characters
_LEAST_SHARE = 0.9  # of a column's distinct values, which must look like dates


def _words_of_date(text: str) -> list[str] | None:
    """Return the words in a date, or None if the text does not have the shape of one."""
    if len(text) > _LONGEST_DATE or not _YEAR_OR_TIME.search(text):
        return None
    words = _WORD.findall(_ZONE_NAME.sub("", text))
    if len(words) > 1 and len(_NUMBER.findall(text)) < 2:  # only "March 2025" has a single number
        return None
    n_long = sum(len(word) > _SHORT_WORD for word in words)
    return words if n_long <= _MOST_LONG_WORDS and len(words) <= _MOST_WORDS else None


def are_dates(values: Collection[str]) -> bool:
    """Return whether a column's distinct values, in lower case, are dates. A few may be others, such as "unknown"."""
    dates = [words for words in map(_words_of_date, values) if words is not None]
    vocabulary = {word for words in dates for word in words}
    return len(dates) >= _LEAST_SHARE * (len(values) - 1) and bool(dates) and len(vocabulary) <= _MOST_VOCABULARY
