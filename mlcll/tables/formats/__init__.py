"""A module per kind of table file.

Each has `ENDINGS`, such as `("csv",)`, and `grids(file)`, which gives each way to read an `InputFile`. It may have
`MAGIC`, a regular expression for the file's first bytes, which counts for more than the ending.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

Row = tuple[int, list[str]]  # the line that a row starts on, and its cells

HEADER_WITHIN = 50  # the header is looked for in this many rows, since a title and notes may come first
_DEFAULT_ENDING = "csv"


@dataclass(frozen=True)
class RawRows:
    """One way to read a file as rows of text: one worksheet, say, or one delimiter."""

    rows: Callable[[], Iterator[Row]]
    names: Sequence[str] | None = None  # where the format declares them; otherwise the header is among the rows
    top: Sequence[Row] | None = None  # where to look for the header, if not in the first of `rows`
    encoding: str = ""
    delimiter: str = ""
    is_separate: bool = False  # a table of its own, so the first that has the wanted columns is the one
    unreadable: Sequence[tuple[int, int, str]] = ()  # line, column and cause: a fault only if that column is used
    index_names: Sequence[str] = ()  # of `names`: pandas' index, which is a feature only if it is given a kind

    @property
    def favours_decimal_comma(self) -> bool:
        return self.delimiter == ";"


def _modules() -> list[Any]:
    return [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]


def readers() -> dict[str, Any]:
    """Return the module that reads each file ending."""
    return {ending: module for module in _modules() for ending in module.ENDINGS}


def reader_for(head: bytes, ending: str) -> Any:
    """Return the module that reads a file with these first bytes and this ending."""
    for module in _modules():
        if hasattr(module, "MAGIC") and re.match(module.MAGIC, head):
            return module
    by_ending = readers()
    if ending.startswith("xls") and b"<" not in head[:8]:  # many systems export text under a workbook's name
        return by_ending[_DEFAULT_ENDING]
    return by_ending.get(ending, by_ending[_DEFAULT_ENDING])
