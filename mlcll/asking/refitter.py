"""Refitting in the background."""

import logging
import threading

from mlcll.asking.choice import RUN
from mlcll.asking.session import Session

_PLANNED = 30 * RUN  # enough for minutes of answering, should a refit take that long


class Refitter:
    """A thread that refits and replans as answers come, and reviews the fit when asked. Another encodes.

    Attributes:
        refits: How many it has made.
        failure: Why the last one failed, or "".
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._changed = threading.Condition()
        self._asked = self._served = self._review_turn = 0
        self.refits = 0
        self.failure = ""
        self._is_stopped = False
        self.encoding_failure = ""
        session.plan(_PLANNED)
        self._thread = threading.Thread(target=self._work, name="refit", daemon=True)
        self._thread.start()
        self._encoder = threading.Thread(target=self._encode, name="encode", daemon=True)
        self._encoder.start()

    def _encode(self) -> None:
        try:
            for has_grown in self._session.encode_rest():
                if self._is_stopped:
                    return
                if has_grown:
                    self.catch_up(0)
        except Exception as error:  # the questions go on among the rows that are encoded
            self.encoding_failure = f"{type(error).__name__}: {error}"
            logging.getLogger(__name__).exception("Encoding failed.")

    @property
    def encoding(self) -> str:
        """A sentence on the texts that are still to be encoded, or "" if none is."""
        done = int(self._session.backlog.is_encoded.sum())
        total = len(self._session.backlog.is_encoded)
        if self.encoding_failure:
            return f"Encoding stopped at {done:,} of {total:,} rows ({self.encoding_failure})."
        return f"Encoding in the background: {done:,} of {total:,} rows." * (done < total)

    def notice_answer(self) -> None:
        """A run's worth of answers is about what changes the next run."""
        if self._session.changes_since_fit >= RUN - 1:
            self.catch_up(0)

    def catch_up(self, seconds: float, with_review: bool = False) -> bool:
        """Ask for a refit, and wait at most `seconds`. Returns whether it is done. A review brings the curve too."""
        with self._changed:
            self._asked += 1
            turn = self._asked
            self._review_turn = turn if with_review else self._review_turn
            self._changed.notify_all()
            return self._changed.wait_for(lambda: self._served >= turn, seconds)

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        self._encoder.join()  # an encoder that is cut off at exit aborts the process

    def _work(self) -> None:
        session = self._session
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._asked > self._served or self._is_stopped)
                if self._is_stopped:
                    return
                turn = self._asked
            try:
                session.refit()
                session.plan(_PLANNED)
                self.refits = self.refits + 1
                self.failure = ""
                if turn >= self._review_turn > self._served:
                    session.review()
                    while session.changes_since_fit < RUN - 1 and not self._is_stopped:
                        if not session.curve.add_stage(session.snapshot.learner, session.answers):
                            break
            except Exception as error:  # answers must go on being taken
                self.failure = f"{type(error).__name__}: {error}"
                logging.getLogger(__name__).exception("A refit failed.")
            with self._changed:
                self._served = turn
                self._changed.notify_all()
