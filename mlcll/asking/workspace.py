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
    before: bytes  # the label file before the edit
    after: bytes  # and after it
    versions: list[Version]  # the versions of labels that the edit made


def _write(path: Path, content: bytes) -> None:
    with atomic_file(path, "wb") as file:
        file.write(content)


class Workspace:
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
        old_refitter = self.refitter
        self.session = session
        self.refitter = Refitter(session)
        old_refitter.stop()

    @property
    def _label_file(self) -> Path:
        path = self.session.data.options.label_file
        if not isinstance(path, str | Path):
            raise MlcllError("labels can be changed here only if they come from --label-file")
        return Path(path)

    @contextmanager
    def _changing_labels(self) -> Iterator[bytes]:
        """Yield the label file's content, and reopen the session afterwards. If that fails, restore the file."""
        before = self._label_file.read_bytes()
        try:
            yield before
            self._reopen()
        except BaseException:
            if self._label_file.read_bytes() != before:
                _write(self._label_file, before)
            raise

    def _taken_names(self, edit: LabelEdit) -> list[str]:
        """Return the names that the edit may not give. A label may go back to a name that it had earlier."""
        lineage = self.session.data.lineage
        edited_labels = set()
        if edit.action in ("rename", "merge"):
            edited_labels = set(map(self.session.rows.label_number, edit.labels))

        def belongs_to_edited_labels(name: str) -> bool:
            version = lineage.find(name, lineage.revision)
            heirs = lineage.heirs(version) if version else []
            return bool(heirs) and set(heirs) <= edited_labels

        return [name for name in lineage.names if not belongs_to_edited_labels(name)]

    def _edit(self, edit: LabelEdit) -> None:
        edit_label_file(self._label_file, edit, self._taken_names(edit), self.session.data.options.encoding)

    def preview(self, edit: LabelEdit) -> str:
        """Say what the edit would do to the answers. The text is empty if it touches none."""
        if edit.action == "undo":
            last = self._undoable().edit
            return f"This takes back: {summary(last)}. {consequences_of_undo(self.session, last)}"
        check_edit(edit, self._taken_names(edit))
        text = consequences(self.session, edit)
        return f"You are about to {summary(edit)}. {text}" if text else ""

    def edit_label(self, edit: LabelEdit) -> None:
        """Change the label file and reopen the session. The action "undo" takes back the last edit."""
        with self.lock:
            with self._changing_labels() as before:
                if edit.action == "undo":
                    self._undo(self._undoable())
                else:
                    self._edit(edit)
            last = _LastEdit(edit, before, self._label_file.read_bytes(), list(self.session.data.lineage.new))
            self._last = None if edit.action == "undo" else last

    @property
    def last_edit(self) -> LabelEdit | None:
        """The edit that can be undone. It is None if the label file has been changed by hand since."""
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
        answered_labels = {answer.label for answer in session.history.answers}
        if edit.action == "rename" and last.versions:  # rename it back, so that the answers under both names count
            self._edit(LabelEdit("rename", edit.names, edit.labels))
        elif edit.action == "add" and session.rows.label_number(edit.names[0]) in answered_labels:
            self._edit(LabelEdit("retire", edit.names))
        else:
            _write(self._label_file, last.before)
            if last.versions:
                line = {"label": UNDONE, "answer": "label", "parts": json.dumps(last.versions)}
                session.log.append([line | {"revision": session.data.lineage.revision + 1}])

    def record_earlier(self, changes: Sequence[Change]) -> None:
        """Record replies that were given before the labels changed, and reopen, as they may raise new questions."""
        assert self.lock.locked()
        if changes:
            self.session.record(changes)
            self._reopen()

    def stop(self) -> None:
        self.refitter.stop()
