"""The loop of asking, answering and refitting, which the sheet, the page and `Asker` share."""

import dataclasses
import json
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.asking.agenda import Agenda
from mlcll.asking.backlog import Backlog
from mlcll.asking.choice import RUN, Chooser, Item, Screen
from mlcll.asking.curve import LearningCurve
from mlcll.asking.history import Cell, Change, History
from mlcll.asking.learner import Learner, Snapshot, rows_in_play
from mlcll.asking.rows import Rows
from mlcll.asking.search import Search
from mlcll.asking.second_opinions import SecondOpinions
from mlcll.asking.spot_checks import draw_spot_checks
from mlcll.core.errors import MlcllError, require_integer, require_number
from mlcll.core.seeds import generator
from mlcll.core.tables import dense
from mlcll.evidence.judgements import Reply
from mlcll.evidence.log import AnswerLog
from mlcll.features.frame import Frame
from mlcll.methods.auto.method import Auto
from mlcll.tables.cells import tidy
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.labelled_table import labelled_rows
from mlcll.tagger.leaks import without_leaks
from mlcll.tagger.new_topics import Topic, find_topics
from mlcll.tagger.one_sided import without_one_sided_answers
from mlcll.tagger.options import FitOptions
from mlcll.tagger.tagger import Tagger, fit_tagger
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.review import Review

# Spot checks cost nothing to draw, so they also tide over someone who outruns the refits.
_SPARE_SPOT_CHECKS = 1000
_MOST_PER_ROW = 50
_LONGEST_NAME = 100
# rows in play at the start, and their factor from one stage to the next
_FIRST_SAMPLE = 1000
_GROWTH = 6


def require_per_row(per_row: int) -> None:
    require_integer("--per-row", per_row, 1)
    require_number("--per-row", per_row, 1, _MOST_PER_ROW)


def person(name: object) -> str:
    """A source's name, as the log can hold it."""
    if len(text := tidy(str(name))) > _LONGEST_NAME or "Cc" in map(unicodedata.category, text):
        raise MlcllError(f"a source's name must be at most {_LONGEST_NAME} printable characters, got {text[:80]!r}")
    return text


def open_log(options: FitOptions) -> AnswerLog | None:
    """The first of the answer files, if that is a path."""
    if not options.id:
        raise MlcllError("asking needs --id, the column that names each row")
    first = next(iter(options.answers), None)
    return AnswerLog(Path(first)) if isinstance(first, str | Path) else None


def _screens(cells: Iterable[Cell], per_row: int) -> Iterator[Screen]:
    for _, own in groupby(sorted(cells), key=lambda cell: cell[0]):
        items = [Item(*cell) for cell in own]
        yield from (items[start : start + per_row] for start in range(0, len(items), per_row))


class Session:
    """One thread may refit while others take questions and record replies; those never wait for a fit."""

    def __init__(
        self,
        table: Any,
        options: FitOptions,
        log: AnswerLog | None,
        seed: int,
        per_row: int = 1,
        starts_small: bool = False,
    ) -> None:
        """One that `starts_small` encodes few rows at first, and the others in `encode_rest`."""
        require_integer("--seed", seed, 0)
        require_per_row(per_row)
        self.per_row = per_row
        self._starts_small = starts_small
        self.log = log
        self._seed = seed
        self._lock = threading.Lock()
        data = read_training_data(table, options, may_be_empty=True, is_for_asking=True)
        if not data.labels:
            raise MlcllError("there are no labels to ask about; give --label-file, or list them with --labels")
        self.rows = Rows(data)
        self.backlog = Backlog(data.frame)
        data = without_leaks(data)
        data = without_one_sided_answers(data, seed, self.backlog.encode)
        self._history = History(data, log, self.rows.log_cells)
        replies = self._history.replies
        # The replies live in the history, where they can change. The table keeps the other judgements.
        self.data = dataclasses.replace(data, judgements=data.judgements.without_replies, answers=())
        self._agenda = Agenda(self._history.__contains__, min(per_row, len(data.labels)))
        self._agenda.put_first(_screens(set(data.judgements.unsure) - {own[:2] for own in replies}, per_row))
        self._second_opinions = SecondOpinions(generator(seed, "second opinions", len(self._history.logged)), per_row)
        self._asked: dict[int, set[int]] = {}  # by row, the labels that have been handed out since the start
        self._reviewed: tuple[tuple[Reply, ...], Review] | None = None
        if log and data.lineage.new:
            versions = data.lineage.new.items()
            log.append(
                [
                    {"label": own.name, "answer": "label", "revision": own.revision, "parts": json.dumps(parts)}
                    for own, parts in versions
                ]
            )
        self.curve = LearningCurve()
        self._fitted_version = 0
        self._search = Search(self.data, list(self.rows.kinds))
        self._sample, self._informed = rows_in_play(self.data, self.rows.firsts, seed)
        is_small = starts_small and not self.backlog.is_done
        self._sample_size = min(_FIRST_SAMPLE, len(self._sample)) if is_small else len(self._sample)
        self.snapshot: Snapshot = self._new_learner(replies).fit(self._training_answers(replies))

    def _new_learner(self, replies: Sequence[Reply]) -> Learner:
        self._learners_sample = self._sample_size
        firsts = self.rows.firsts
        asked = [own.row for own in replies] + [row for row, _ in self.data.judgements.unsure]
        sample = self._sample[: self._learners_sample]
        self.backlog.encode(rows := np.unique(np.concatenate([sample, firsts[sample], self._informed, firsts[asked]])))
        return Learner(self.data, firsts, rows, self._seed)

    @property
    def has_all_in_play(self) -> bool:
        """All that ever will be."""
        return self._learners_sample == len(self._sample)

    def encode_rest(self) -> Iterator[bool]:
        """A batch at a time. Yields whether a refit would now put more rows in play."""
        while self._sample_size < len(self._sample):
            size = min(_GROWTH * self._sample_size, len(self._sample))
            for rows in self.backlog.batches(self._sample[:size]):
                self.backlog.encode(rows)
                yield False
            self._sample_size = size
            yield True
        for rows in self.backlog.batches(np.arange(len(self.rows.firsts))):
            self.backlog.encode(rows)
            yield False

    @staticmethod
    def _training_answers(replies: list[Reply]) -> tuple[Reply, ...]:
        """Without the spot checks, or the labels that were added to their screens."""
        spot_checked = {(reply.row, reply.source) for reply in replies if reply.one_in}
        chosen = (
            own for own in replies if not (own.one_in or (own.is_added and (own.row, own.source) in spot_checked))
        )
        return tuple(reply for reply in chosen if reply.word != "skip")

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
            version = self._history.version
            replies = self._history.replies
        answers = self._training_answers(replies)
        learner = self.snapshot.learner
        # A search can go beyond the rows in play.
        if self._learners_sample < self._sample_size or (learner.places[[own.row for own in answers]] < 0).any():
            learner = self._new_learner(replies)
        if answers != self.snapshot.learned_from or learner is not self.snapshot.learner:
            self.snapshot = learner.fit(answers)
        self._fitted_version = version

    def plan(self, count: int) -> None:
        """Choose the next `count` questions from the latest fit, in place of those not yet handed out."""
        with self._lock:
            replies = self._history.replies
            promised = self._agenda.promised
            fit = self.snapshot
        learner = fit.learner
        rng = generator(self._seed, "questions", len(replies) + len(promised))
        is_open = ~(learner.settled | learner.cells(replies + promised))
        rows = learner.rows.tolist()
        # Questions that are out count as answered, so that the next ones are unlike them.
        answered = learner.answered | learner.cells([*fit.learned_from, *(own for own in promised if not own.one_in)])
        spare = count + _SPARE_SPOT_CHECKS
        per_row = min(self.per_row, is_open.shape[1])
        can_check = is_open & fit.can_be_checked
        answered = answered | learner.corrected
        if adders := {reply.source for reply in replies if reply.is_added}:
            # What is still open on the rows that they have read is seldom true, so it is no fair sample.
            is_read = learner.cells([reply for reply in replies if reply.source in adders]).any(1, keepdims=True)
            can_check = can_check if (is_read | ~can_check).all() else can_check & ~is_read
        checks = draw_spot_checks(fit.probabilities, fit.predicted, can_check, spare, rng, per_row)
        chooser = Chooser(learner.auto, fit.probabilities, is_open, answered, rng)
        runs = chooser.runs(count + RUN) if per_row == 1 else [[own] for own in chooser.screens(count + RUN, per_row)]

        def in_table(screens: list[Screen]) -> list[Screen]:
            return [[item._replace(row=rows[item.row]) for item in screen] for screen in screens]

        with self._lock:
            self._agenda.replace(map(in_table, runs), in_table(checks), (own.one_in for own in self._history.replies))
            self._second_opinions.notice(self._history.replies)

    def take(self, source: str = "") -> Screen:
        """The next screen for that person, which nobody else will be given meanwhile. Empty if there is none."""
        with self._lock:
            return self._shown(self._second_opinions.take(source) or self._agenda.take())

    def _shown(self, screen: Screen) -> Screen:
        for item in screen:
            self._asked.setdefault(item.row, set()).add(item.label)
        return screen

    def was_asked(self, row: int, label: int) -> bool:
        return label in self._asked.get(row, ())

    def is_volunteered(self, row: int, label: int) -> bool:
        """Whether the row has been shown, but never with this label."""
        return row in self._asked and not self.was_asked(row, label)

    @property
    def n_out(self) -> int:
        """The questions that were given out, and have had no reply."""
        return self._agenda.n_out

    def recall(self) -> None:
        """Let those be given out again."""
        with self._lock:
            self._agenda.recall()

    def questions(self, count: int, source: str = "") -> list[Item]:
        """Refit, and take `count` questions, or all that are left. Those of a screen stand together."""
        require_integer("--count", count, 1)
        self.refit()
        self.plan(count)
        items: list[Item] = []
        while len(items) < count and (screen := self.take(source)):
            items += screen
        self.give_back(item[:2] for item in items[count:])
        return items[:count]

    def search(self, query: str, count: int, label: int | None = None) -> list[Screen]:
        """Up to `count` rows that the query finds, each with `label` and its likeliest other open labels."""
        fit = self.snapshot
        firsts = self.rows.firsts
        known = self.data.table.evidence
        asked: dict[int, list[int]] = {}
        if not self._starts_small:  # else the rows that are left are found by their words alone
            self.backlog.encode()
        for reply in self.replies:
            asked.setdefault(firsts[reply.row], []).append(reply.label)
        settled = known.marks + known.named + sum(known.answer_counts())
        screens = list[Screen]()
        for row in dict.fromkeys(firsts[self._search.rows(query)].tolist()):
            is_open = dense(settled[[row]])[0] == 0
            is_open[asked.get(row, [])] = False
            if len(screens) == count:
                break
            if is_open.any() if label is None else is_open[label]:
                self.backlog.encode(own := np.array([row]))
                scores = fit.scorer.scores(fit.learner.recipe.transform(self.data.frame[own]))[0]
                ranked = sorted(np.flatnonzero(is_open).tolist(), key=lambda j: (j != label, -scores[j]))
                screens.append(self._shown([Item(row, j) for j in sorted(ranked[: self.per_row])]))
        return screens

    def give_back(self, cells: Iterable[Cell]) -> None:
        with self._lock:
            self._agenda.give_back(cells)

    def record(self, changes: Sequence[Change]) -> None:
        """Returns once they are on disk. After "undo" a question is the caller's to answer again."""
        with self._lock:
            self._history.record(changes)
            for reply in (change.reply for change in changes if not change.asked_as):
                if reply[:2] in self._history:
                    self._agenda.settle(reply[:2])
                elif not self.is_volunteered(*reply[:2]) and not reply.is_added:
                    self._agenda.lend(Item(reply.row, reply.label, reply.one_in))

    def withdrawn(self, requests: Sequence[str]) -> list[str]:
        with self._lock:
            return self._history.withdrawn(requests)

    def has_met(self, request: str) -> bool:
        return self._history.has_met(request)

    @property
    def answers(self) -> tuple[Reply, ...]:
        return tuple(reply for reply in self.replies if reply.word != "skip")

    @property
    def last_review(self) -> Review | None:
        return self._reviewed[1] if self._reviewed else None

    def review(self) -> Review:
        """Of a fit on every answer, the spot checks too, as the tagger is."""
        self.refit()
        if not self._reviewed or self._reviewed[0] != self.answers:
            self._reviewed = (answers := self.answers), self.snapshot.learner.review(answers)
        return self._reviewed[1]

    @property
    def answered_data(self) -> TrainingData:
        """With the replies in its record."""
        return self.data.with_replies(self.replies)

    def tagger(self) -> Tagger:
        """What `mlcll fit` makes of the same files."""
        table = (data := self.answered_data).table
        if not table.evidence.informed.any() and table.descriptions is None and not table.evidence.guesses:
            raise MlcllError("there is nothing to learn from yet: answer some questions first")
        self.backlog.encode()
        return fit_tagger(Auto(), "auto", data, self._seed, check=False)

    def labelled_rows(self) -> Iterator[list[str]]:
        return labelled_rows(self.tagger()._model, self.answered_data)

    @cached_property
    def new_topics(self) -> list[Topic]:
        """In the last table, beside those before it."""
        data = self.data
        fit = self.snapshot
        if len(data.cells.sheets) < 2:
            return []
        self.backlog.encode()
        is_new = data.cells.file_of_row == len(data.cells.sheets) - 1

        def sets(frame: Frame) -> np.ndarray:
            return fit.scorer.sets(fit.scorer.scores(fit.learner.recipe.transform(frame)))

        return find_topics(data.frame, is_new, sets, self._seed)
