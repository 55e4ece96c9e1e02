"""The loop of asking, answering and refitting, which the sheet, the page and `Asker` share."""

import dataclasses
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.asking.agenda import Agenda, Item
from mlcll.asking.choice import RUN, choose_runs
from mlcll.asking.curve import Curve, trend_stage
from mlcll.asking.estimate import Estimate, draw_spot_checks
from mlcll.asking.history import Cell, History, Reply, read_replies
from mlcll.asking.learner import Beliefs, Learner, with_replies
from mlcll.asking.log import AnswerLog
from mlcll.asking.rows import Rows
from mlcll.core.errors import MlcllError, require_integer
from mlcll.core.seeds import generator
from mlcll.methods.auto.method import Auto
from mlcll.tagger.fitting import TrainingData, read_training_data
from mlcll.tagger.layout import Layout
from mlcll.tagger.tagger import Tagger, fit_model

# Spot checks cost nothing to draw, so they also tide over someone who outruns the refits.
_SPARE_SPOT_CHECKS = 1000


def open_log(layout: Layout) -> AnswerLog | None:
    """The first of the answer files, if that is a path."""
    if not layout.id:
        raise MlcllError("asking needs --id, the column that names each row")
    first = next(iter(layout.answers), None)
    return AnswerLog(Path(first)) if isinstance(first, str | Path) else None


def _with_replies(data: TrainingData, replies: list[Reply], sign: int = 1) -> TrainingData:
    evidence = with_replies(data.table.evidence, replies, np.arange(len(data.ids)), sign)
    return dataclasses.replace(data, table=dataclasses.replace(data.table, evidence=evidence))


class Session:
    """One thread may refit while others take questions and record replies; those never wait for a fit."""

    def __init__(self, table: Any, layout: Layout, log: AnswerLog | None, seed: int) -> None:
        require_integer("--seed", seed, 0)
        self.log, self._seed, self._lock = log, seed, threading.Lock()
        data = read_training_data(table, layout, may_be_empty=True)
        if not data.labels:
            raise MlcllError("there are no labels to ask about; give --label-file, or list them with --labels")
        self.rows = Rows(data)
        by_file = [list(read_replies(file, self.rows.locate)) for file in data.answer_files]
        requests = data.answer_files[0].requests if log else set()
        logged = by_file.pop(0) if log else []
        earlier = [reply for replies in by_file for reply in replies]
        # The replies live in the history, where they can change. The table keeps the rest of the evidence.
        self.data = _with_replies(data, earlier + logged, sign=-1)
        self._history = History(earlier, logged, requests, log, (data.ids, data.labels))
        self._agenda = Agenda(self._history.__contains__)
        self.learner = Learner(self.data.table, self.rows.firsts, [reply.row for reply in earlier + logged], seed)
        self.curve = Curve(self.learner)
        self._fitted_version = 0
        self.beliefs: Beliefs = self.learner.fit(self._lessons(earlier + logged))

    @staticmethod
    def _lessons(replies: list[Reply]) -> tuple[Reply, ...]:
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
            version, lessons = self._history.version, self._lessons(self._history.replies)
        if lessons != self.beliefs.lessons:
            self.beliefs = self.learner.fit(lessons)
        self._fitted_version = version

    def plan(self, count: int) -> None:
        """Choose the next `count` questions from the latest fit, in place of those not yet handed out."""
        with self._lock:
            replies, promised = self._history.replies, self._agenda.promised
        learner, beliefs = self.learner, self.beliefs
        rng = generator(self._seed, "questions", len(replies) + len(promised))
        is_open = ~(learner.settled | learner.cells(replies + promised))
        # Questions that are out count as answered, so that the next ones are unlike them.
        taught = learner.cells([*beliefs.lessons, *(item for item in promised if not item.one_in)])
        runs = choose_runs(learner.space, beliefs.probabilities, is_open, taught | learner.answered, count + RUN, rng)
        checks = draw_spot_checks(beliefs.probabilities, beliefs.predicted, is_open, count + _SPARE_SPOT_CHECKS, rng)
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
        for size in set(trend_stage(len(self.beliefs.lessons))) & set(self.curve.missing(self.beliefs)):
            self.curve.fit(self.beliefs, size)
        return next(reversed(self.curve.estimates(self.beliefs, self.replies)), None)

    def tagger(self) -> Tagger:
        """What `mlcll fit` makes of the same files: it learns from every row, and from the spot checks too."""
        data = _with_replies(self.data, self.replies)
        if not data.table.evidence.informed.any() and data.table.descriptions is None:
            raise MlcllError("there is nothing to learn from yet: answer some questions first")
        return Tagger(fit_model(Auto(), "auto", data, self._seed, check=False)[0])
