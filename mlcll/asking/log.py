"""The answer log: a CSV file that only grows, and that one process holds at a time."""

import codecs
import csv
import io
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from mlcll.core.errors import file_error, warn
from mlcll.core.files import atomic_file, spreadsheet_text, write_csv
from mlcll.tabular.answers import LOG_COLUMN, LOG_VERSION
from mlcll.tabular.cells import column_key
from mlcll.tabular.sheet import open_sheet

ANSWER_COLUMNS = ("id", "label", "answer")
_COLUMNS = (*ANSWER_COLUMNS, "one_in", "time", "request", LOG_COLUMN)
_HEADER_START, _HEADER_END = ",".join(_COLUMNS[:-1]).encode(), f",{LOG_COLUMN}".encode()


def _line(cells: Sequence[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().encode()


def _cells(line: bytes) -> list[str]:
    return next(csv.reader([line.decode(errors="replace")]), [])


class AnswerLog:
    """Opening takes the lock, starts the file if there is none, and mends a torn last line."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_new = path, False
        if path.is_dir():
            raise file_error(path, "is a folder; give --answers a file name for the log")
        real = path.resolve()
        self._lock = FileLock(real.with_name(f".{real.name}.lock"), timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise file_error(path, "is in use by another `mlcll ask`; stop that one, or give another log") from None
        except OSError as error:
            raise file_error(path, f"cannot be written ({error.strerror or error})") from error
        try:
            if path.exists() and path.stat().st_size:
                self._mend()
            elif self._is_csv:
                self.is_new = True
                write_csv(real, [ANSWER_COLUMNS])  # plain until we write to it, so that answers can be pasted in
        except BaseException:
            self.close()
            raise

    @property
    def _is_csv(self) -> bool:
        return self.path.suffix.lower() in (".csv", ".log", ".txt", "")

    def _columns(self) -> list[str] | None:
        """The header, if the file is laid out as we write it."""
        with open(self.path, "rb") as file:
            header = file.readline().rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
        return _cells(header) if header.startswith(_HEADER_START) and header.endswith(_HEADER_END) else None

    def _mend(self) -> None:
        if (columns := self._columns()) is None:
            return
        content = self.path.read_bytes()
        if tail := content[content.rfind(b"\n") + 1 :]:
            with open(self.path, "ab") as file:
                if len(_cells(tail)) >= len(columns):
                    file.write(b"\n")
                else:  # it was never acknowledged
                    file.truncate(len(content) - len(tail))
                    warn(f"{self.path}: its last line was cut short and is removed: {tail.decode(errors='replace')!r}")

    def make_writable(self) -> list[str]:
        """Give a plain or re-saved table of answers the log's columns, keeping all that it holds. Returns them."""
        if not self._is_csv:
            raise file_error(self.path, "cannot be the log; name a CSV file first: --answers LOG.csv OTHER_FILES")
        if columns := self._columns():
            return columns
        sheet = open_sheet(self.path, ANSWER_COLUMNS)
        keys = list(map(column_key, sheet.names))
        own = [keys.index(key) if (key := column_key(name)) in keys else None for name in _COLUMNS]
        others = [j for j in range(len(keys)) if j not in own]
        columns = [*_COLUMNS[:-1], *(sheet.names[j] for j in others), LOG_COLUMN]
        with atomic_file(self.path.resolve(), "wb") as file:
            file.write(_line(columns))
            for _, cells in sheet.rows():
                file.write(_line([*("" if j is None else cells[j] for j in [*own[:-1], *others]), LOG_VERSION]))
        return columns

    def append(self, lines: Sequence[Mapping[str, object]]) -> None:
        """The lines are on disk when this returns. If it raises, the file is as it was."""
        if not self._lock.is_locked:
            raise file_error(self.path, "the log is closed")
        stamp = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), LOG_COLUMN: LOG_VERSION}
        try:
            columns = self.make_writable()
            cells = ([spreadsheet_text(str({**line, **stamp}.get(name, ""))) for name in columns] for line in lines)
            content = memoryview(b"".join(map(_line, cells)))
            # Opened each time, so that a file which an editor has replaced is still the one written to.
            with open(self.path, "a+b", buffering=0) as file:
                size = file.seek(-1, os.SEEK_END) + 1
                try:
                    if file.read(1) != b"\n":
                        file.write(b"\r\n")
                    while content:
                        content = content[file.write(content) :]
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(size)
                    raise
        except OSError as error:
            raise file_error(self.path, f"cannot be written ({error.strerror or error})") from error

    def close(self) -> None:
        self._lock.release()
