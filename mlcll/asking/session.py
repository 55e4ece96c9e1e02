"""The loop of asking, answering and refitting, which the sheet, the page and `Asker` share."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlcll.asking.backlog import Backlog
from mlcll.asking.choice import Item, Screen
from mlcll.asking.dispatcher import Dispatcher
from mlcll.asking.fitting import Fitting
from mlcll.asking.history import Change, History, log_label_versions
from mlcll.asking.learner import Snapshot
from mlcll.asking.results import Results
from mlcll.asking.rows import Rows
from mlcll.asking.search import Search
from mlcll.core.errors import MlcllError, require_integer, require_number
from mlcll.evidence.judgements import Reply
from mlcll.evidence.log import AnswerLog
from mlcll.tables.cells import tidy
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.leaks import without_leaks
from mlcll.tagger.one_sided import without_one_sided_answers
from mlcll.tagger.options import FitOptions
from mlcll.tagger.tagger import Tagger

_MOST_PER_ROW = 50
_LONGEST_NAME = 100


def require_per_row(per_row: int) -> None:
    require_integer("--per-row", per_row, 1)
    require_number("--per-row", per_row, 1, _MOST_PER_ROW)


def source_name(name: object) -> str:
    """Return the name of a person or a model as the log will hold it, or raise if the log cannot hold it."""
    text = tidy(str(name))
    has_control_characters = "Cc" in map(unicodedata.category, text)
    if len(text) > _LONGEST_NAME or has_control_characters:
        raise MlcllError(f"a source's name must be at most {_LONGEST_NAME} printable characters, got {text[:80]!r}")
    return text


def open_log(options: FitOptions) -> AnswerLog | None:
    """Open the first of the answer files as the log. Return None if there is none, or if it is not a path."""
    if not options.id:
        raise MlcllError("asking needs --id, the column that names each row")
    first = next(iter(options.answers), None)
    return AnswerLog(Path(first)) if isinstance(first, str | Path) else None


class Session:
    """Reads a table and its evidence, and joins the parts that ask about it.

    One thread may refit while others take questions and record replies, and those never wait for a fit. One lock,
    `history.lock`, guards the replies and the questions that are handed out. No fit runs while it is held.

    Attributes:
        data: The table with all its evidence except the replies, which can change and so live in `history`.
        rows: Translates between the numbers of rows and labels, and their names.
        backlog: Encodes texts when they are first needed.
        history: The replies so far, and their log.
        fitting: The rows in play, and the latest fit on them.
        dispatcher: Plans the next questions and hands them out.
        results: The tagger, the labelled table and the new topics.
    """

    def __init__(
        self,
        table: Any,
        options: FitOptions,
        log: AnswerLog | None,
        seed: int,
        per_row: int = 1,
        starts_small: bool = False,
    ) -> None:
        """A session that `starts_small` encodes a few rows at first, and leaves the others to `fitting.encode_rest`."""
        require_integer("--seed", seed, 0)
        require_per_row(per_row)
        self.per_row = per_row
        self.log = log
        self._starts_small = starts_small

        data = read_training_data(table, options, may_be_empty=True, is_for_asking=True)
        if not data.labels:
            advice = "give --label-file, or list them with --labels. `mlcll topics` drafts a label file"
            raise MlcllError(f"there are no labels to ask about; {advice}")
        self.rows = Rows(data)
        self.backlog = Backlog(data.frame)
        data = without_leaks(data)
        data = without_one_sided_answers(data, seed, self.backlog.encode)

        self.history = History(data, log, self.rows.log_cells)
        if log:
            log_label_versions(log, data.lineage)
        self.data = dataclasses.replace(data, judgements=data.judgements.without_replies, answers=())
        self.fitting = Fitting(self.data, self.rows.firsts, self.history, self.backlog, seed, starts_small)
        self.dispatcher = Dispatcher(self.history, self.fitting, data.judgements.unsure, per_row, seed)
        self.results = Results(self.data, self.history, self.fitting, self.backlog, seed)
        self._search = Search(self.data, self.rows, self.backlog, per_row)

    @property
    def replies(self) -> list[Reply]:
        """Every reply that stands, including skips."""
        return self.history.replies

    @property
    def logged(self) -> list[Reply]:
        """The replies that are in the log and so can be corrected, oldest first."""
        return self.history.logged

    @property
    def snapshot(self) -> Snapshot:
        """The latest fit."""
        return self.fitting.snapshot

    def questions(self, count: int, source: str = "") -> list[Item]:
        """Refit, and hand out `count` questions, or all that are left. The questions of a screen stand together."""
        require_integer("--count", count, 1)
        self.fitting.refit()
        self.dispatcher.plan(count)
        items: list[Item] = []
        while len(items) < count and (screen := self.dispatcher.take(source)):
            items += screen
        self.dispatcher.give_back(item.cell for item in items[count:])
        return items[:count]

    def search(self, query: str, count: int, label: int | None = None) -> list[Screen]:
        """Hand out up to `count` rows that match the query, each with `label` and its likeliest other open labels."""
        if not self._starts_small:  # otherwise the rows that are not encoded yet are found by their words alone
            self.backlog.encode()
        screens = self._search.screens(query, count, label, self.snapshot, self.replies)
        for screen in screens:
            self.dispatcher.note_shown(screen)
        return screens

    def record(self, changes: Sequence[Change]) -> None:
        """Record replies, and return once they are on disk. After "undo", the caller holds the question again."""
        with self.history.lock:  # so that no thread sees a question as both unanswered and not on loan
            self.history.record(changes)
            self.dispatcher.update_loans(change.reply for change in changes if not change.asked_as)

    def tagger(self) -> Tagger:
        """Fit the tagger that `mlcll fit` would make of the same files."""
        return self.results.tagger()
