"""Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mlcll.core.errors import file_error
from mlcll.tabular.cells import cell_text
from mlcll.tabular.formats import Grid, Row
from mlcll.tabular.text import InputFile

ENDINGS = ("parquet", "pq")
MAGIC = rb"PAR1\x15"
_BATCH_ROWS = 5000
_UNNAMED_INDEX = "__index_level_"  # as pandas stores it


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    import pyarrow.parquet

    with file.open() as content:
        try:
            yield pyarrow.parquet.ParquetFile(content)
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:
            raise file_error(file.path, f"is not a readable Parquet file ({error})") from error


def _texts(column: Any) -> list[str]:
    if column.type == "float":  # through text, or a 32-bit 0.1 becomes 0.10000000149
        column = column.cast("string").cast("double")
    return list(map(cell_text, column.to_pylist()))


def _rows(file: InputFile) -> Iterator[Row]:
    with _opened(file) as table:
        batches = table.iter_batches(_BATCH_ROWS)
        yield from enumerate((list(row) for own in batches for row in zip(*map(_texts, own.columns), strict=True)), 1)


def grids(file: InputFile) -> Iterator[Grid]:
    """The one table. A row's "line" is its number, from 1."""
    with _opened(file) as table:
        names = ["" if name.startswith(_UNNAMED_INDEX) else name for name in table.schema_arrow.names]
    yield Grid(partial(_rows, file), names)
