"""The loop of asking, answering and refitting, which the sheet, the page and `Asker` share."""

import dataclasses
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlcll.asking.agenda import Agenda, Item
from mlcll.asking.choice import RUN, choose_runs
from mlcll.asking.curve import LearningCurve, trend_stage
from mlcll.asking.estimate import Estimate, draw_spot_checks
from mlcll.asking.history import Cell, History
from mlcll.asking.learner import Learner, Snapshot
from mlcll.asking.rows import Rows
from mlcll.core.errors import MlcllError, require_integer
from mlcll.core.seeds import generator
from mlcll.evidence.judgements import Reply
from mlcll.evidence.log import AnswerLog
from mlcll.methods.auto.method import Auto
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions
from mlcll.tagger.tagger import Tagger, fit_model

# Spot checks cost nothing to draw, so they also tide over someone who outruns the refits.
_SPARE_SPOT_CHECKS = 1000


def open_log(options: FitOptions) -> AnswerLog | None:
    """The first of the answer files, if that is a path."""
    if not options.id:
        raise MlcllError("asking needs --id, the column that names each row")
    first = next(iter(options.answers), None)
    return AnswerLog(Path(first)) if isinstance(first, str | Path) else None


class Session:
    """One thread may refit while others take questions and record replies; those never wait for a fit."""

    def __init__(self, table: Any, options: FitOptions, log: AnswerLog | None, seed: int) -> None:
        require_integer("--seed", seed, 0)
        self.log, self._seed, self._lock = log, seed, threading.Lock()
        data = read_training_data(table, options, may_be_empty=True)
        if not data.labels:
            raise MlcllError("there are no labels to ask about; give --label-file, or list them with --labels")
        self.rows = Rows(data)
        earlier, logged = data.judgements.replies(is_logged=False), data.judgements.replies(is_logged=True)
        if not log:
            earlier, logged = logged + earlier, []
        # The replies live in the history, where they can change. The table keeps the other judgements.
        self.data = dataclasses.replace(data, judgements=data.judgements.without_replies)
        self._history = History(earlier, logged, data.requests if log else (), log, (data.ids, data.labels))
        self._agenda = Agenda(self._history.__contains__)
        self.learner = Learner(self.data, self.rows.firsts, [reply.row for reply in earlier + logged], seed)
        self.curve = LearningCurve(self.learner)
        self._fitted_version = 0
        self.snapshot: Snapshot = self.learner.fit(self._training_answers(earlier + logged))

    @staticmethod
    def _training_answers(replies: list[Reply]) -> tuple[Reply, ...]:
        return tuple(reply for reply in replies if reply.word != "skip" and not reply.one_in)

    @property
    def replies(self) -> list[Reply]:
        with self._lock:
            return self._history.replies

    @property
    def logged(self) -> list[Reply]:
        """The replies that can be corrected, oldest first."""
        with self._lock:
            return self._history.logged

    @property
    def n_answers(self) -> int:
        return self._history.n_answers

    @property
    def changes_since_fit(self) -> int:
        return self._history.version - self._fitted_version

    def refit(self) -> None:
        with self._lock:
            version, learned_from = self._history.version, self._training_answers(self._history.replies)
        if learned_from != self.snapshot.learned_from:
            self.snapshot = self.learner.fit(learned_from)
        self._fitted_version = version

    def plan(self, count: int) -> None:
        """Choose the next `count` questions from the latest fit, in place of those not yet handed out."""
        with self._lock:
            replies, promised = self._history.replies, self._agenda.promised
        learner, snapshot = self.learner, self.snapshot
        rng = generator(self._seed, "questions", len(replies) + len(promised))
        is_open = ~(learner.settled | learner.cells(replies + promised))
        # Questions that are out count as answered, so that the next ones are unlike them.
        taught = learner.cells([*snapshot.learned_from, *(item for item in promised if not item.one_in)])
        runs = choose_runs(learner.auto, snapshot.probabilities, is_open, taught | learner.answered, count + RUN, rng)
        checks = draw_spot_checks(snapshot.probabilities, snapshot.predicted, is_open, count + _SPARE_SPOT_CHECKS, rng)
        rows = learner.rows.tolist()
        with self._lock:
            self._agenda.replace(
                ([Item(rows[place], label) for place in places] for label, places in runs),
                (Item(rows[place], label, one_in) for place, label, one_in in checks),
                (reply.one_in for reply in self._history.replies),
            )

    def take(self) -> Item | None:
        """The next planned question, which nobody else will be given."""
        with self._lock:
            return self._agenda.take()

    def questions(self, count: int) -> list[Item]:
        """Refit, and take `count` questions, or all that are left."""
        require_integer("--count", count, 1)
        self.refit()
        self.plan(count)
        return [item for _, item in zip(range(count), iter(self.take, None), strict=False)]

    def give_back(self, cell: Cell) -> None:
        with self._lock:
            self._agenda.give_back(cell)

    def record(self, item: Item, word: str, request: str = "", withdraws: Sequence[str] | None = None) -> None:
        """Returns once the reply is on disk. After "undo" the question is the caller's to answer again."""
        with self._lock:
            self._history.record(item[:2], word, item.one_in, request, withdraws)
            if item[:2] in self._history:
                self._agenda.settle(item[:2])
            else:
                self._agenda.lend(item)

    def withdrawn(self, requests: Sequence[str]) -> list[str]:
        with self._lock:
            return self._history.withdrawn(requests)

    def estimate(self) -> Estimate | None:
        """Refit, and judge the fit by the spot checks."""
        self.refit()
        for size in set(trend_stage(len(self.snapshot.learned_from))) & set(self.curve.missing(self.snapshot)):
            self.curve.fit(self.snapshot, size)
        return next(reversed(self.curve.estimates(self.snapshot, self.replies)), None)

    def tagger(self) -> Tagger:
        """What `mlcll fit` makes of the same files: it learns from every row, and from the spot checks too."""
        data = dataclasses.replace(self.data, judgements=self.data.judgements.with_replies(self.replies))
        if not data.table.evidence.informed.any() and data.table.descriptions is None:
            raise MlcllError("there is nothing to learn from yet: answer some questions first")
        return Tagger(fit_model(Auto(), "auto", data, self._seed, check=False)[0])
