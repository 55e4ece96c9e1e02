"""Files that are no table, known by their first bytes, so that nobody is told to name their encoding."""

import re
from collections.abc import Iterator

from mlcll.core.errors import file_error
from mlcll.tables.formats import RawRows
from mlcll.tables.text import InputFile

ENDINGS = ()
_SAVE_AS_TABLE = "save it as CSV or Parquet"
_CAUSES = {
    rb"SQLite format 3\x00": (
        "is a SQLite database. Export a table or a query from it: "
        'sqlite3 -header -csv DATABASE "SELECT * FROM my_table" > table.csv'
    ),
    rb"(?s:.{8})DUCK[\x00-\xff]\x00\x00\x00": (
        "is a DuckDB database. Export a table or a query from it: COPY my_table TO 'table.parquet'"
    ),
    rb"\x00\x01\x00\x00Standard (?:Jet|ACE) DB": "is an Access database. Export a table from it as xlsx or CSV",
    rb"PGDMP\x01": "is a dump of a PostgreSQL database. Restore it, and export a table from it as CSV",
    rb"ARROW1\x00\x00|\xff\xff\xff\xff(?s:..)\x00\x00": f"is an Arrow or Feather file; {_SAVE_AS_TABLE}",
    rb"\x80[\x04\x05]\x95": f"is a Python pickle, which could run code if it were opened; {_SAVE_AS_TABLE}",
    rb"\$FL[23]@\(#\)|<stata_dta>|(?:RDX[23]\n)?X\n\x00\x00\x00": f"is a file of SPSS, Stata or R; {_SAVE_AS_TABLE}",
    rb"%PDF-\d": f"is a PDF document; find the table that it was made from, and {_SAVE_AS_TABLE}",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ\x00|7z\xbc\xaf\x27\x1c|Rar!\x1a": "is compressed, but not by gzip or bzip2; unpack it",
}
MAGIC = b"|".join(_CAUSES)
_LONGEST_MAGIC = 32


def grids(file: InputFile) -> Iterator[RawRows]:
    """Raise an error that says what the file is and how to get a table from it."""
    head = file.read(_LONGEST_MAGIC)
    raise file_error(file.path, next(cause for magic, cause in _CAUSES.items() if re.match(magic, head)))
