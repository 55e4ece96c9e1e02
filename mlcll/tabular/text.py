"""Opening files as people save them: compressed or not, in any common encoding."""

import bz2
import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlcll.core.errors import file_error

_BLOCK = 1 << 20
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_DECODED_ACCENT = re.compile("[\x80-\udc7f\udd00-\U0010ffff]")
# What Western text never holds: unassigned bytes, a word of accents only, DOS or Mac accents.
_NOT_WESTERN = re.compile("[\udc81\udc8d\udc8f\udc90\udc9d]|[\udca1-\udcff]{4}|[a-z][\udc82\udc83\udc87-\udc8b\udc8e]")


@contextmanager
def open_binary(path: Path) -> Iterator[Any]:
    """The file's bytes, decompressed if it is gzip or bzip2."""
    try:
        with open(path, "rb") as file:
            magic = file.read(10)
            file.seek(0)
            if magic.startswith(b"\x1f\x8b"):
                yield gzip.GzipFile(fileobj=file)
            else:
                yield bz2.BZ2File(file) if re.match(b"BZh[1-9]1AY&SY", magic) else file
    except (OSError, EOFError, zlib.error) as error:
        raise file_error(path, f"cannot be read ({getattr(error, 'strerror', None) or error})") from error


def _is_utf8(file: Any) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block := file.read(_BLOCK):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _require_windows_1252(path: Path) -> None:
    """Any bytes decode as Windows-1252, so look for signs that the file is something else."""
    has_utf8, first_other = False, None
    for number, line in enumerate(_decoded_lines(path, "utf-8"), 1):
        if _NOT_WESTERN.search(line):
            raise file_error(path, "the encoding is not UTF-8, UTF-16 or Windows-1252; save as UTF-8", number)
        if _ESCAPED_BYTE.search(line):
            first_other = first_other or number
        elif _DECODED_ACCENT.search(line):
            has_utf8 = True
    if has_utf8:
        raise file_error(path, "this line is not UTF-8 though others are; save it all as UTF-8", first_other)


def _encoding(path: Path) -> str:
    with open_binary(path) as file:
        head = file.read(4096)
        for bom, name in _BOMS:
            if head.startswith(bom):
                return name
        for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
            if high_bytes.count(0) > len(head) / 8:
                return name
        file.seek(0)
        if _is_utf8(file):
            return "utf-8"
    _require_windows_1252(path)
    return "cp1252"


def _decoded_lines(path: Path, encoding: str) -> Iterator[str]:
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    with open_binary(path) as file, io.TextIOWrapper(file, encoding, errors) as text:
        try:
            yield from text
        except UnicodeError as error:
            raise file_error(path, f"is not valid {encoding.upper()} text; it may be cut short") from error


def read_lines(path: Path) -> Iterator[str]:
    """Lines of text that end in a plain newline, with no BOM."""
    for line in _decoded_lines(path, _encoding(path)):
        yield line.lstrip("\ufeff")
