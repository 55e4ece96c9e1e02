"""A session that outlasts changes to its labels."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mlcll.asking.consequences import consequences, consequences_of_undo, summary
from mlcll.asking.history import Change
from mlcll.asking.refitter import Refitter
from mlcll.asking.session import Session
from mlcll.core.errors import MlcllError
from mlcll.core.files import atomic_file
from mlcll.evidence.answer_file import UNDONE, Version
from mlcll.evidence.label_edits import LabelEdit, check_edit, edit_label_file


class _LastEdit(NamedTuple):
    edit: LabelEdit
    before: bytes  # the label file
    after: bytes
    versions: list[Version]  # that it made


def _write(path: Path, content: bytes) -> None:
    with atomic_file(path, "wb") as file:
        file.write(content)


class Project:
    """Holds the session and its refitter, and makes both anew from the files when a label changes.

    Attributes:
        lock: To be held around a change of answers, which must not fall between the old session and the new.
    """

    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open_session = open_session
        self.lock = threading.Lock()
        self.session = open_session()
        self.refitter = Refitter(self.session)
        self._last: _LastEdit | None = None

    def _reopen(self) -> None:
        session = self._open_session()
        before = self.refitter
        self.session = session
        self.refitter = Refitter(session)
        before.stop()

    @property
    def _label_file(self) -> Path:
        if not isinstance(path := self.session.data.options.label_file, str | Path):
            raise MlcllError("labels can be changed here only if they come from --label-file")
        return Path(path)

    @contextmanager
    def _changing_labels(self) -> Iterator[bytes]:
        """Gives the label file as it was, and puts that back if the files cannot be read afterwards."""
        before = self._label_file.read_bytes()
        try:
            yield before
            self._reopen()
        except BaseException:
            if self._label_file.read_bytes() != before:
                _write(self._label_file, before)
            raise

    def _taken_names(self, edit: LabelEdit) -> list[str]:
        """A label may go back to a name of its own."""
        lineage = self.session.data.lineage
        own = set(map(self.session.rows.label_number, edit.labels)) if edit.action in ("rename", "merge") else set()

        def is_own(name: str) -> bool:
            heirs = lineage.heirs(version) if (version := lineage.find(name, lineage.revision)) else []
            return bool(heirs) and set(heirs) <= own

        return [name for name in lineage.names if not is_own(name)]

    def _edit(self, edit: LabelEdit) -> None:
        edit_label_file(self._label_file, edit, self._taken_names(edit), self.session.data.options.encoding)

    def preview(self, edit: LabelEdit) -> str:
        """What it would do to the answers."""
        if edit.action == "undo":
            last = self._undoable().edit
            return f"This takes back: {summary(last)}. {consequences_of_undo(self.session, last)}"
        check_edit(edit, self._taken_names(edit))
        text = consequences(self.session, edit)
        return text and f"You are about to {summary(edit)}. {text}"

    def edit_label(self, edit: LabelEdit) -> None:
        """The action "undo" takes back the last edit."""
        with self.lock:
            with self._changing_labels() as before:
                self._undo(self._undoable()) if edit.action == "undo" else self._edit(edit)
            last = _LastEdit(edit, before, self._label_file.read_bytes(), list(self.session.data.lineage.new))
            self._last = None if edit.action == "undo" else last

    @property
    def last_edit(self) -> LabelEdit | None:
        """Unless the label file has been changed by hand since."""
        is_current = self._last and self._label_file.is_file() and self._label_file.read_bytes() == self._last.after
        return self._last.edit if self._last and is_current else None

    def _undoable(self) -> _LastEdit:
        if not (self._last and self.last_edit):
            raise MlcllError("there is no change to undo, or the label file has been edited since")
        return self._last

    def _undo(self, last: _LastEdit) -> None:
        session = self.session
        edit = last.edit
        assert session.log is not None
        if edit.action == "rename" and last.versions:  # so that the answers under both names count
            return self._edit(LabelEdit("rename", edit.names, edit.labels))
        if edit.action == "add" and session.rows.label_number(edit.names[0]) in {own.label for own in session.answers}:
            return self._edit(LabelEdit("retire", edit.names))
        _write(self._label_file, last.before)
        if last.versions:
            line = {"label": UNDONE, "answer": "label", "parts": json.dumps(last.versions)}
            session.log.append([line | {"revision": session.data.lineage.revision + 1}])

    def record_earlier(self, changes: Sequence[Change]) -> None:
        """About labels as they were before a change. The files are read again, as questions may have opened."""
        assert self.lock.locked()
        if changes:
            self.session.record(changes)
            self._reopen()

    def stop(self) -> None:
        self.refitter.stop()
