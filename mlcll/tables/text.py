"""A user's file as bytes or as lines of text."""

import bz2
import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, file_error
from mlcll.core.files import is_stream

# The encoding is judged from this much of a file, so that memory stays flat however long it is.
_ENCODING_BYTES = 16 << 20
# Cells of plain ASCII and colour codes say nothing of the encoding, and would drown the few words that do.
_ALIKE_IN_ALL = re.compile(rb"[,;\t\n][\t\n\r -~]*[,;\t\n]|\x1b(?:\(B\x1b)?\[")
_ENCODING_ADVICE = "name its encoding with --encoding (dataset.encoding for a dataset), or save it as UTF-8"


@contextmanager
def open_binary(path: Path, name: object = None) -> Iterator[Any]:
    """Open a file's bytes, decompressed if it is gzip or bzip2. Messages call it `name`, if that is given."""
    try:
        with open(path, "rb") as file:
            magic = file.read(10)
            file.seek(0)
            if magic.startswith(b"\x1f\x8b"):
                yield gzip.GzipFile(fileobj=file)
            else:
                yield bz2.BZ2File(file) if re.match(b"BZh[1-9]1AY&SY", magic) else file
    except (OSError, EOFError, zlib.error) as error:
        raise file_error(name or path, f"cannot be read ({getattr(error, 'strerror', None) or error})") from error


def file_ending(path: Path) -> str:
    """Return the ending that tells a file's format: `csv` for Tickets.CSV.gz."""
    return path.name.lower().removesuffix(".gz").removesuffix(".bz2").rpartition(".")[2]


def encoding_note(path: object, encoding: str) -> str:
    """Return the message that tells a user about a file that is not UTF-8."""
    return f"{path} was read as {encoding}; --encoding overrules that"


class InputFile:
    """A file that can be read many times, even if it is a pipe or `-`, standard input.

    Attributes:
        path: What messages call it.
    """

    def __init__(self, path: str | Path, encoding: str | None = None) -> None:
        self.path: str | Path = "standard input" if str(path) == "-" else Path(path)
        self._on_disk = self._copied(path) if is_stream(Path(path)) else Path(path)
        self._declared = encoding
        self.is_folder = self._on_disk.is_dir()

    def _copied(self, path: str | Path) -> Path:
        with (
            nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as stream,
            tempfile.NamedTemporaryFile(prefix="mlcll-", delete=False) as copy,
        ):
            weakref.finalize(self, Path(copy.name).unlink, missing_ok=True)
            shutil.copyfileobj(stream, copy)
        return Path(copy.name)

    def open(self) -> Any:
        """Return a context manager for the decompressed bytes."""
        return open_binary(self._on_disk, self.path)

    def read(self, size: int = -1) -> bytes:
        """Return the first `size` bytes, or all of them."""
        with self.open() as file:
            return file.read(size)

    @cached_property
    def encoding(self) -> str:
        """The declared encoding, or else chardet's verdict. Empty for UTF-8, which needs no mention."""
        import chardet

        name = self._declared or chardet.detect(
            _ALIKE_IN_ALL.sub(b". ", self.read(_ENCODING_BYTES)),
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=_ENCODING_BYTES,
        ).get("encoding")
        if not name:
            raise file_error(self.path, f"does not look like text; if it is, {_ENCODING_ADVICE}")
        try:
            "".encode(name)
        except (LookupError, ValueError):
            raise MlcllError(f"unknown encoding {name!r}; give a name such as utf-8, cp1250 or shift_jis") from None
        return "" if codecs.lookup(name).name in ("ascii", "utf-8", "utf-8-sig") else name

    def lines(self) -> Iterator[str]:
        """Yield the lines of text, each ending in a plain newline and without a byte-order mark."""
        number = 0
        with self.open() as file, io.TextIOWrapper(file, self.encoding or "UTF-8") as text:
            try:
                for number, line in enumerate(text, 1):  # noqa: B007
                    yield line.lstrip("\ufeff")
            except UnicodeError as error:
                ahead = error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
                cause = f"is not valid {text.encoding} text; {_ENCODING_ADVICE}"
                raise file_error(self.path, cause, number + ahead + 1) from error


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of a text file, which may be compressed and in any encoding."""
    return InputFile(path, encoding).lines()
