"""A session that outlasts changes to its labels."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mlcll.asking.refitter import Refitter
from mlcll.asking.session import Session
from mlcll.core.errors import MlcllError
from mlcll.core.files import atomic_file
from mlcll.evidence.label_edits import LabelEdit, edit_label_file


class Project:
    """Holds the session and its refitter, and makes both anew from the files when a label changes.

    Attributes:
        lock: To be held around a change of answers, which must not fall between the old session and the new.
    """

    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open_session, self.lock = open_session, threading.Lock()
        self.session = open_session()
        self.refitter = Refitter(self.session)

    def _reopen(self) -> None:
        session = self._open_session()
        before, self.session, self.refitter = self.refitter, session, Refitter(session)
        before.stop()

    def edit_label(self, edit: LabelEdit) -> None:
        """If the files cannot be read afterwards, the label file is put back."""
        with self.lock:
            data = self.session.data
            if not isinstance(path := data.options.label_file, str | Path):
                raise MlcllError("labels can be changed here only if they come from --label-file")
            before = Path(path).read_bytes()
            edit_label_file(Path(path), edit, data.lineage.names, data.options.encoding)
            try:
                self._reopen()
            except BaseException:
                with atomic_file(Path(path), "wb") as file:
                    file.write(before)
                raise

    def record_earlier(self, lines: Sequence[Mapping[str, object]]) -> None:
        """Lines about labels as they were before a change. Reading the log again gives what still holds of them."""
        assert self.session.log is not None and self.lock.locked()
        if lines:
            self.session.log.append(lines)
            self._reopen()

    def stop(self) -> None:
        self.refitter.stop()
