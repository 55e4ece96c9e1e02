"""fastText's lines: `__label__billing __label__login charged twice and locked out`."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from mlcll.core.errors import file_error
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.formats import FileOptions
from mlcll.datasets.formats.table import labelled_table
from mlcll.tables.formats import RawRows, Row
from mlcll.tables.sheet import Sheet
from mlcll.tables.text import InputFile, file_ending

ENDINGS = ("fasttext", "ft")
OPTIONS = ("encoding",)
_OTHER_ENDINGS = ("txt", "train", "valid", "test")
_PREFIX = "__label__"
_COLUMNS = ("text", "labels")
_LABEL_WITHIN = 100  # a file is fastText's only if it has a label within this many lines


def recognises(path: Path, options: FileOptions) -> bool:
    """Return whether the file has an ending that fastText's files usually have, and a label near its top."""
    if path.is_dir() or file_ending(path) not in _OTHER_ENDINGS:
        return False
    return any(_PREFIX in line for line in islice(InputFile(path, options.encoding).lines(), _LABEL_WITHIN))


def _rows(file: InputFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if tokens := line.split():  # a label may stand anywhere in the line
            labels = [token.removeprefix(_PREFIX) for token in tokens if token.startswith(_PREFIX)]
            if "" in labels:
                raise file_error(file.path, f"{_PREFIX} has no name after it", number)
            yield number, [" ".join(token for token in tokens if not token.startswith(_PREFIX)), json.dumps(labels)]


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    """Return one table for all the files."""
    files = [InputFile(path, options.encoding) for path in paths]
    sheets = [Sheet(file.path, _COLUMNS, None, RawRows(partial(_rows, file), encoding=file.encoding)) for file in files]
    return [labelled_table(sheets, FileOptions(labels="labels", text=["text"], encoding=options.encoding))]
