"""Writing files safely."""

import csv
import io
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from mlcll.core.errors import MlcllError, file_error

SPREADSHEET_DIGITS = 15  # a spreadsheet keeps this many digits of a number, and turns the rest into zeros
MODEL_IN_FOLDER = "tagger.mlcll"
_REPLACE_TRIES = 20
_REPLACE_PAUSE = 0.05
_HEAD_BYTES = 4_000_000  # enough for ten lines of predictions, with any number of labels


def is_stream(path: Path) -> bool:
    """Tell whether the path is `-`, a pipe or a device such as /dev/null, which cannot be reread or replaced."""
    return str(path) == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def model_file_in(path: Path) -> Path:
    """Return the model file inside an exported folder, or the path itself if it is not a folder."""
    return path / MODEL_IN_FOLDER if os.path.isdir(path) else path


def is_model_head(head: str) -> bool:
    """Return whether this is how a model file starts: as a zip file whose first member is its document."""
    return head.startswith("PK") and "model.json" in head[:50]


def _unwritable(path: Path, error: OSError) -> MlcllError:
    in_the_way = next((parent for parent in path.parents if os.path.isfile(parent)), None)
    cause = f"{in_the_way} is a file, not a folder" if in_the_way else error.strerror or error
    return file_error(path, f"cannot be written ({cause})")


def _partial_file(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.partial"


def replace_file(source: Path, target: Path) -> None:
    """Move `source` over `target`, and retry for a second if that is refused.

    Windows refuses while anything has the target open, as another job or a virus scanner may for a moment.
    """
    for _ in range(_REPLACE_TRIES):
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(_REPLACE_PAUSE)
    os.replace(source, target)


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_file(target.parent)
    try:
        with open(partial, "wb") as file:
            with suppress(OSError):  # there is no earlier file, or the file system has no permissions
                shutil.copymode(target, partial)
                if hasattr(os, "chown"):
                    os.chown(partial, -1, target.stat().st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace_file(partial, target)
    finally:
        with suppress(OSError):  # on Windows, it has taken on a target's read-only mode
            partial.unlink(missing_ok=True)


@contextmanager
def _output(path: Path) -> Iterator[IO[bytes]]:
    if str(path) == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with open(path, "wb") if is_stream(path) else _replacing(Path(os.path.realpath(path))) as file:
            yield file


@contextmanager
def atomic_file(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """A file that takes the place of `path` only once it is complete.

    It keeps the permissions of the file that it replaces, and writes through a symbolic link. `-` is standard output.
    """
    try:
        with _output(path) as file:
            if "b" in mode:
                yield file
                return
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            try:
                yield text
            finally:
                text.detach()  # flushes, and leaves standard output open
    except BrokenPipeError:
        raise  # the reader has had enough, which is no fault of the file's
    except OSError as error:
        raise _unwritable(path, error) from error


def write_text(path: Path, text: str) -> None:
    """Write the text as UTF-8, atomically."""
    with atomic_file(path) as file:
        file.write(text)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")):
        return text if text[0] == "-" and text[1:].isdecimal() else "'" + text
    return text


def spreadsheet_id(text: str) -> str:
    """Put an apostrophe before an id that a spreadsheet would round as a number or run as a formula."""
    return "'" + text if len(text) > SPREADSHEET_DIGITS and text.isdecimal() else spreadsheet_text(text)


def write_csv(path: Path, rows: Iterable[Sequence[object]], is_for_excel: bool = False) -> int:
    """Write the rows atomically, and return their number, the header included."""
    count = 0
    with atomic_file(path) as file:
        if is_for_excel:
            rows = list(rows)
            if not all(str(cell).isascii() for row in rows for cell in row):
                file.write("\ufeff")  # without a byte-order mark, Excel garbles UTF-8
        writer = csv.writer(file)
        for count, row in enumerate(rows, 1):  # noqa: B007
            writer.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])
    return count


def require_own_kind(out: Path, kind: str, is_of_kind: Callable[[str], bool]) -> None:
    """Refuse to replace a file that is not of this `kind`. `is_of_kind` is given the start of the file's text."""
    if is_stream(out) or not os.path.isfile(out):
        return
    try:
        with open(out, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise _unwritable(out, error) from error
    if head and not is_of_kind(head.decode(errors="replace")):
        raise file_error(out, f"exists and is no {kind} from mlcll, so it is not replaced; choose another name")


def protect(out: Path, *inputs: object) -> None:
    """Before any work is done, refuse an output that is a folder, is one of the inputs or cannot be written."""
    if is_stream(out):
        return
    if os.path.isdir(out):
        raise file_error(out, "is a folder; give --out a file name")
    paths = (model_file_in(Path(path)) for path in inputs if isinstance(path, str | os.PathLike))
    if os.path.exists(out) and any(os.path.exists(path) and out.samefile(path) for path in paths):
        raise file_error(out, "is also an input, and --out would replace it")
    target = Path(os.path.realpath(out))
    try:
        with suppress(FileNotFoundError):
            target.stat()  # fails on a name that is too long, or a loop of links
        trial = _partial_file(next(folder for folder in target.parents if folder.exists()))
        trial.touch()
        trial.unlink()
    except OSError as error:
        raise _unwritable(out, error) from error
