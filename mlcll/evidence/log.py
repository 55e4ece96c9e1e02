"""The answer log: a CSV file that only grows, and that one process holds at a time."""

import codecs
import csv
import io
import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from mlcll.core.errors import file_error, warn
from mlcll.core.files import atomic_file, spreadsheet_id, write_csv
from mlcll.evidence.answers import LOG_COLUMN, LOG_VERSION
from mlcll.tables.cells import column_key, id_key
from mlcll.tables.sheet import open_sheet

ANSWER_COLUMNS = ("id", "label", "answer")
_DETAILS = "one_in", "source", "time", "request", "withdraws", "fingerprint", "revision", "parts", "added"
_COLUMNS = (*ANSWER_COLUMNS, *_DETAILS, LOG_COLUMN)
_HEADER_START = ",".join(ANSWER_COLUMNS).encode()
_HEADER_END = f",{LOG_COLUMN}".encode()


def _line(cells: Sequence[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().encode()


def _cells(line: bytes) -> list[str]:
    return next(csv.reader([line.decode(errors="replace")]), [])


def _identity(line: Mapping[str, str]) -> tuple[str, ...]:
    """Return a key for a line that stays the same when a spreadsheet saves the file again."""
    return tuple(id_key(line.get(name, "")) for name in _COLUMNS[:-1])


class AnswerLog:
    """An open log. Opening it takes the lock, starts the file if there is none, and mends a cut-off last line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_new = False
        self._writing = threading.Lock()
        self._known: list[dict[str, str]] = []  # every line that the file has held since the first write
        self._header: list[str] = []
        self._time = datetime.now(UTC)  # of the last lines
        self._stamp: tuple[int, ...] = ()  # of the file as it was last left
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
        """Return the header, or None if the file is not laid out as mlcll writes it."""
        with open(self.path, "rb") as file:
            header = file.readline().rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
        return _cells(header) if header.startswith(_HEADER_START) and header.endswith(_HEADER_END) else None

    def _mend(self) -> None:
        """Finish a last line that only lacks its line break, or remove one that a crash cut short."""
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

    def _file_stamp(self) -> tuple[int, ...]:
        status = self.path.stat() if self.path.exists() else None
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status else (-1,)

    def _read(self) -> tuple[list[str], list[dict[str, str]]]:
        """Return the columns that the file should have, and its lines."""
        if not self.path.exists() or not self.path.stat().st_size:
            return self._header or list(_COLUMNS), []
        sheet = open_sheet(self.path, ANSWER_COLUMNS, to_rewrite=True)
        log_columns = {column_key(name): name for name in _COLUMNS}
        names = list[str]()
        for name in sheet.names:  # an unnamed or repeated column keeps its cells too
            name = log_columns.get(column_key(name), name)
            names.append(f"{name} {len(names) + 1}".strip() if not name or name in names else name)
        columns = [*_COLUMNS[:-1], *(name for name in names if name not in _COLUMNS), LOG_COLUMN]
        return columns, [dict(zip(names, cells, strict=True)) for _, cells in sheet.rows()]

    def _take_stock(self) -> None:
        """Give the file the log's columns, and put back any lines that it has lost, as to an older copy."""
        if not self._is_csv:
            raise file_error(self.path, "cannot be the log; name a CSV file first: --answers LOG.csv OTHER_FILES")
        columns, lines = self._read()
        present = Counter(map(_identity, lines))
        lost = []
        for line in self._known:
            identity = _identity(line)
            present[identity] -= 1
            if present[identity] < 0:
                lost.append(line)
        lines += lost
        if lost or not self.path.exists() or self._columns() != columns:
            with atomic_file(self.path.resolve(), "wb") as file:
                file.write(_line(columns))
                file.writelines(_line([*(line.get(name, "") for name in columns[:-1]), LOG_VERSION]) for line in lines)
        if lost:
            warn(f"{self.path}: another program removed {len(lost)} of its lines, which were put back")
        self._header = columns
        self._known = lines

    def _write(self, content: memoryview) -> None:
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

    def append(self, lines: Sequence[Mapping[str, object]]) -> None:
        """Write these lines to disk.

        When this returns, they and all earlier lines are on disk. If it raises, none of these lines is.
        """
        # A later answer replaces an earlier one, so times must rise however coarse the clock is.
        self._time = max(datetime.now(UTC), self._time + timedelta(microseconds=1))
        stamp = {"time": self._time.isoformat(timespec="microseconds"), LOG_COLUMN: LOG_VERSION}
        added = [{name: spreadsheet_id(str(cell)) for name, cell in {**line, **stamp}.items()} for line in lines]
        with self._writing:
            if not self._lock.is_locked:
                raise file_error(self.path, "the log is closed")
            try:
                has_changed = self._file_stamp() != self._stamp
                if has_changed:
                    self._take_stock()
                if added or has_changed:
                    rows = ([line.get(name, "") for name in self._header] for line in added)
                    self._write(memoryview(b"".join(map(_line, rows))))
                    self._stamp = self._file_stamp()
            except OSError as error:
                raise file_error(self.path, f"cannot be written ({error.strerror or error})") from error
            self._known += added

    def close(self) -> None:
        try:
            if self._known and self._lock.is_locked:
                self.append([])
        finally:
            self._lock.release()
