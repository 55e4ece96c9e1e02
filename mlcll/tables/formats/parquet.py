"""Parquet: a file, or a folder of them as Spark and Hive write it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from mlcll.core.errors import file_error
from mlcll.core.installs import needed_by
from mlcll.tables.cells import cell_text
from mlcll.tables.formats import RawRows, Row
from mlcll.tables.text import InputFile

ENDINGS = ("parquet", "pq")
MAGIC = rb"PAR1\x15"
_BATCH_ROWS = 5000
_UNNAMED_INDEX = "__index_level_"  # as pandas stores it


@contextmanager
def _opened(file: InputFile) -> Iterator[tuple[Any, Any]]:
    """Open the file or folder, and give its schema and a function that yields its batches of rows."""
    with needed_by(f"{file.path}: Parquet"):
        import pyarrow.parquet

    try:
        if file.is_folder:
            import pyarrow.dataset

            parts = pyarrow.dataset.dataset(file.path, format="parquet", partitioning="hive")
            yield parts.schema, partial(parts.to_batches, batch_size=_BATCH_ROWS)
        else:
            with file.open() as content:
                table = pyarrow.parquet.ParquetFile(content)
                yield table.schema_arrow, partial(table.iter_batches, _BATCH_ROWS)
    except (
        pyarrow.ArrowException,
        ValueError,
        OverflowError,
        OSError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        kind = "folder of Parquet files" if file.is_folder else "Parquet file"
        raise file_error(file.path, f"is not a readable {kind} ({error})") from error


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names of each column that has them.

    Hugging Face's datasets store a class as its number, and the names in the schema.
    """
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = {}
    for column, feature in features.items():
        while isinstance(feature, list) or "feature" in feature:  # a list of them, in any version's spelling
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        if feature.get("_type") == "ClassLabel":
            names[column] = feature["names"]
    return names


def _named(value: Any, classes: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(item, classes) for item in value]
    if not isinstance(value, int):
        return value
    if value >= len(classes):
        raise ValueError(f"it has the class {value}, but its schema names only {len(classes)} classes")
    return classes[value] if value >= 0 else None  # -1 is a row that has not been labelled


def _texts(column: Any, classes: list[str] | None) -> list[str]:
    if classes:
        return [cell_text(_named(value, classes)) for value in column.to_pylist()]
    if column.type == "float":  # through text, or a 32-bit 0.1 becomes 0.10000000149
        column = column.cast("string").cast("double")
    return list(map(cell_text, column.to_pylist()))


def _rows(file: InputFile, ranges: list[dict[str, Any]]) -> Iterator[Row]:
    with _opened(file) as (schema, batches):
        classes = list(map(_class_names(schema).get, schema.names))
        rows = (row for batch in batches() for row in zip(*map(_texts, batch.columns, classes), strict=True))
        counters = (map(str, count(index_range["start"], index_range["step"])) for index_range in ranges)
        yield from enumerate(([*row, *numbers] for row, *numbers in zip(rows, *counters, strict=False)), 1)


def grids(file: InputFile) -> Iterator[RawRows]:
    """Yield the file's one table. A row's "line" is its number, from 1."""
    with _opened(file) as (schema, _):
        names = ["" if name.startswith(_UNNAMED_INDEX) else name for name in schema.names]
        # pandas stores an index of evenly spaced numbers as its start and step alone, which a folder's order breaks.
        index = [] if file.is_folder else (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = [level for level in index if isinstance(level, dict) and level.get("name") not in (None, *names)]
    if names:
        index_names = [str(level["name"]) for level in ranges]
        yield RawRows(partial(_rows, file, ranges), [*names, *index_names], index_names=index_names)
