"""The loop of asking and answering as an object, for a script or an interface of your own."""

from typing import Any, Self

import numpy as np

from mlcll.asking.history import Change
from mlcll.asking.rows import Question
from mlcll.asking.session import Session, open_log, source_name
from mlcll.core.errors import MlcllError, require_integer
from mlcll.evidence.judgements import REPLIES, Reply
from mlcll.tagger.options import FitOptions
from mlcll.tagger.tagger import Tagger
from mlcll.validation.estimate import Estimate


def _reply_word(reply: object) -> str:
    """Return "yes", "no" or "skip" for any form of a reply that `Asker.answer` takes."""
    if reply is None:
        return "skip"
    if isinstance(reply, int | np.integer | np.bool_) and reply in (0, 1):
        return "yes" if reply else "no"
    if isinstance(reply, str) and reply.strip().lower() in REPLIES:
        return reply.strip().lower()
    raise MlcllError(f'{reply!r} is no answer; give True or "yes", False or "no", None or "skip"')


class Asker:
    """Gives the yes/no questions that would teach most, and takes their answers.

    Args:
        table: A path or a DataFrame, or a list of them with the same columns.
        per_row: How many labels to ask about on one row. Five save most time where a person reads the rows.
        source: Who answers, unless a call names someone else.
        seed: Sets every random choice.
        **columns: The keywords of `Tagger.fit`, of which `id` and `label_file` (or `labels`) are needed. The first
            of `answers` is the log, which is started if there is none, and held until `close`. Without a log,
            answers stay in memory.

    Example:
        ```python
        with Asker("tickets.csv", id="ticket", label_file="labels.csv", answers="log.csv") as asker:
            for _ in range(10):
                for question in asker.questions(30):
                    asker.answer(question, judge(question.text, question.description))
            print(asker.estimate())
            asker.tagger().save("tickets.mlcll")
        ```
    """

    def __init__(self, table: Any, *, per_row: int = 1, source: str = "", seed: int = 0, **columns: Any) -> None:
        options = FitOptions(**columns)
        self._source = source_name(source)
        self._log = open_log(options)
        try:
            self._session = Session(table, options, self._log, seed, per_row)
        except BaseException:
            self.close()
            raise

    def questions(self, count: int, source: str | None = None) -> list[Question]:
        """Refit on the answers so far, and give `count` new questions, or fewer if no more are open.

        Each has the row's `id`, its `text` and `cells`, and the `label` with its `description`. Those about one
        row, a screen, stand together. Once several named people answer, one in twenty is for a second opinion: a
        question that someone other than `source` has answered.
        """
        items = self._session.questions(count, self._who(source))
        return [self._session.rows.question(item) for item in items]

    def search(self, query: str, count: int = 10, label: str | None = None) -> list[Question]:
        """Give a screen for each of up to `count` rows with the query's words or meaning. Each includes `label`."""
        require_integer("count", count, 1)
        rows = self._session.rows
        screens = self._session.search(query, count, None if label is None else rows.label_number(label))
        return [rows.question(item) for screen in screens for item in screen]

    def _who(self, source: str | None) -> str:
        return self._source if source is None else source_name(source)

    def _record(self, question: Question, word: str, source: str | None) -> None:
        cell = self._session.rows.require(question.id, question.label)
        is_added = self._session.dispatcher.is_volunteered(*cell)
        reply = Reply(*cell, word, question.one_in, source=self._who(source), is_added=is_added)
        self._session.record([Change(reply)])

    def answer(self, question: Question, reply: bool | str | None, source: str | None = None) -> None:
        """Record True or "yes", False or "no", None or "skip". It replaces the same person's earlier reply."""
        self._record(question, _reply_word(reply), source)

    def add(self, question: Question, label: str, source: str | None = None) -> None:
        """Record that the row of `question` has a `label` that nobody asked about.

        Once a person has added labels, a screen to which they add none is evidence against its other labels. How
        strong that evidence is depends on how thorough the person proves to be.
        """
        cell = self._session.rows.require(question.id, label)
        is_added = not self._session.dispatcher.was_asked(*cell)
        self._session.record([Change(Reply(*cell, "yes", source=self._who(source), is_added=is_added))])

    def undo(self, question: Question, source: str | None = None) -> None:
        """Take back that person's reply to `question`."""
        self._record(question, "undo", source)

    def estimate(self) -> Estimate | None:
        """Estimate the precision and recall of `tagger()` on new rows. It is None until about 100 answers."""
        return self._session.fitting.review().estimate

    def tagger(self) -> Tagger:
        """Fit a `Tagger` on all the evidence so far."""
        return self._session.tagger()

    def labelled_table(self) -> Any:
        """Return a DataFrame with each row's id and `labels`.

        They follow the columns `answered_yes` and `answered_no` where there are answers, and `predicted` elsewhere.
        """
        import pandas

        header, *rows = self._session.results.labelled_rows()
        return pandas.DataFrame(rows, columns=header)

    def close(self) -> None:
        """Close the log, so that another program can write to it."""
        if self._log:
            self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
