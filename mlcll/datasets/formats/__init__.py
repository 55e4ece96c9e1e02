"""One module for each kind of labelled file. Each has `ENDINGS` and `read(paths, options)`.

`read` returns a table for each file. It may instead return one table for several files, whose `is_test` is true for
the rows of the last file. `OPTIONS` names the settings that the module reads, if not all. A format without an ending
of its own has `recognises(path, options)`, where the path may be a folder.

Every format in tables/formats is read by table.py, so a new kind of table needs nothing here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FileOptions:
    """The settings of `dataset=file`."""

    format: str | None = None
    labels: Any = None
    xml: str | None = None
    ignore: Sequence[str] = ()
    label_separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    text: Sequence[str] = ()
    image: str | None = None  # a table's column of pictures, or the folder of COCO's
