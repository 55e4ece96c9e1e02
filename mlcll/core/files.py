"""Writing files safely."""

import csv
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mlcll.core.errors import file_error


@contextmanager
def atomic_file(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """A file that takes the place of `path` only once it is complete."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, mode, **text) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise file_error(path, f"cannot be written ({error.strerror or error})") from error


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")):
        return text if text[0] == "-" and text[1:].isdecimal() else "'" + text
    return text


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> int:
    """Returns the number of rows, the header included."""
    count = 0
    with atomic_file(path) as file:
        writer = csv.writer(file)
        for count, row in enumerate(rows, 1):  # noqa: B007
            writer.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])
    return count


def protect(out: Path, *inputs: object) -> None:
    """Refuse an output that is a folder or one of the inputs."""
    if out.is_dir():
        raise file_error(out, "is a folder; give --out a file name")
    paths = (Path(path) for path in inputs if isinstance(path, str | os.PathLike))
    if out.exists() and any(path.exists() and out.samefile(path) for path in paths):
        raise file_error(out, "is also an input, and --out would replace it")
