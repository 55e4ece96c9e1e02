"""Refitting in the background."""

import logging
import threading

from mlcll.asking.choice import RUN
from mlcll.asking.session import Session

_PLANNED = 30 * RUN  # questions: enough for minutes of answering, should a refit take that long
_CHANGES_PER_REFIT = RUN - 1  # about a run of answers is needed to change the next run


class Refitter:
    """Runs one thread that refits, plans and reviews as answers come, and another that encodes the remaining texts.

    Attributes:
        refits: How many refits it has made.
        failure: Why the last refit failed, or "".
        encoding_failure: Why the encoding stopped, or "".
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._changed = threading.Condition()
        # Requests for a refit are numbered from 1. One refit serves all that were made before it began.
        self._last_requested = 0
        self._last_served = 0
        self._last_review_requested = 0
        self.refits = 0
        self.failure = ""
        self._is_stopped = False
        self.encoding_failure = ""
        session.dispatcher.plan(_PLANNED)
        self._thread = threading.Thread(target=self._work, name="refit", daemon=True)
        self._thread.start()
        self._encoder = threading.Thread(target=self._encode, name="encode", daemon=True)
        self._encoder.start()

    def _encode(self) -> None:
        try:
            for has_grown in self._session.fitting.encode_rest():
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
        return f"Encoding in the background: {done:,} of {total:,} rows." if done < total else ""

    @property
    def _is_refit_due(self) -> bool:
        return self._session.fitting.changes_since_fit >= _CHANGES_PER_REFIT

    def notice_answer(self) -> None:
        """Start a refit if enough answers have come since the last one."""
        if self._is_refit_due:
            self.catch_up(0)

    def catch_up(self, seconds: float, with_review: bool = False) -> bool:
        """Request a refit, wait at most `seconds`, and return whether it is done.

        `with_review` also brings the estimate and the learning curve up to date.
        """
        with self._changed:
            self._last_requested += 1
            request = self._last_requested
            if with_review:
                self._last_review_requested = request
            self._changed.notify_all()
            return self._changed.wait_for(lambda: self._last_served >= request, seconds)

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        self._encoder.join()  # an encoder that is cut off at exit aborts the process

    def _review(self) -> None:
        """Review the fit, then fill in the learning curve until new answers need a refit."""
        fitting = self._session.fitting
        fitting.review()
        while not self._is_refit_due and not self._is_stopped:
            if not fitting.extend_curve():
                break

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._last_requested > self._last_served or self._is_stopped)
                if self._is_stopped:
                    return
                request = self._last_requested
            try:
                self._session.fitting.refit()
                self._session.dispatcher.plan(_PLANNED)
                self.refits += 1
                self.failure = ""
                if self._last_served < self._last_review_requested <= request:
                    self._review()
            except Exception as error:  # answers must go on being taken
                self.failure = f"{type(error).__name__}: {error}"
                logging.getLogger(__name__).exception("A refit failed.")
            with self._changed:
                self._last_served = request
                self._changed.notify_all()
