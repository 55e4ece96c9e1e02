"""Planning a session's next questions, and handing them out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from mlcll.asking.agenda import Agenda
from mlcll.asking.choice import RUN, Item, Screen, VarianceReductionStrategy
from mlcll.asking.fitting import Fitting
from mlcll.asking.history import Cell, History
from mlcll.asking.learner import Snapshot
from mlcll.asking.second_opinions import SecondOpinions
from mlcll.asking.spot_checks import draw_spot_checks
from mlcll.core.seeds import generator
from mlcll.evidence.judgements import Reply

# Spot checks cost nothing to draw, so spare ones keep someone busy who answers faster than the model refits.
_SPARE_SPOT_CHECKS = 1000


def _as_screens(cells: Iterable[Cell], per_row: int) -> Iterator[Screen]:
    for _, cells_of_row in groupby(sorted(cells), key=lambda cell: cell[0]):
        items = [Item(*cell) for cell in cells_of_row]
        for start in range(0, len(items), per_row):
            yield items[start : start + per_row]


def _spot_check_pool(fit: Snapshot, is_open: np.ndarray, replies: Sequence[Reply]) -> np.ndarray:
    """Return a (rows in play, K) mask of the questions from which spot checks may be drawn."""
    pool = is_open & fit.can_be_checked
    # What is still open on a row that was read depends on its replies, if the reader adds labels or if one reply
    # settles other labels. Such rows are no fair sample.
    adders = {reply.source for reply in replies if reply.is_added}
    telling = [reply for reply in replies if fit.learner.structure or reply.source in adders]
    is_read = fit.learner.cells(telling).any(1, keepdims=True)
    unread_pool = pool & ~is_read
    return unread_pool if unread_pool.any() else pool


class Dispatcher:
    """Gives each person their next screen, and knows which questions are on loan to someone.

    Whether a question is free depends on the replies too, so this class shares the history's lock.
    """

    def __init__(self, history: History, fitting: Fitting, unsure: Iterable[Cell], per_row: int, seed: int) -> None:
        """The `unsure` questions, which a split of a label has opened again, are asked first."""
        self._history = history
        self._fitting = fitting
        self._lock = history.lock
        self._seed = seed
        self._per_row = min(per_row, fitting.snapshot.probabilities.shape[1])
        self._agenda = Agenda(history.settles, self._per_row)
        unanswered = set(unsure) - {(reply.row, reply.label) for reply in history.replies}
        self._agenda.put_first(_as_screens(unanswered, per_row))
        self._second_opinions = SecondOpinions(generator(seed, "second opinions", len(history.logged)), per_row)
        self._shown_labels: dict[int, set[int]] = {}  # by row, the labels that this session has handed out

    def plan(self, count: int) -> None:
        """Choose the next `count` questions from the latest fit, in place of those that are not handed out yet."""
        with self._lock:
            replies = self._history.replies
            promised = self._agenda.promised
            fit = self._fitting.snapshot
        runs, spot_checks = self._choose(count, fit, replies, promised)  # slow, so it runs without the lock
        with self._lock:
            replies = self._history.replies
            self._agenda.replace(runs, spot_checks, replies)
            self._second_opinions.update(replies)

    def _choose(
        self, count: int, fit: Snapshot, replies: Sequence[Reply], promised: Sequence[Item]
    ) -> tuple[list[list[Screen]], list[Screen]]:
        """Return runs of screens from the query strategy, and screens of spot checks."""
        learner = fit.learner
        rng = generator(self._seed, "questions", len(replies) + len(promised))
        is_open = ~(learner.settled | learner.implied(replies) | learner.cells([*replies, *promised]))
        pool = _spot_check_pool(fit, is_open, replies)
        n_spot_checks = count + _SPARE_SPOT_CHECKS
        spot_checks = draw_spot_checks(fit.probabilities, fit.predicted, pool, n_spot_checks, rng, self._per_row)

        # Questions that are on loan count as answered, so that the next ones are unlike them.
        pending = [item for item in promised if not item.one_in]
        answered = learner.answered | learner.cells([*fit.learned_from, *pending]) | learner.corrected
        # A child's answer says more than its parent's, so a parent is worth asking only where it may stand alone.
        probabilities = (
            learner.structure.without_children(fit.probabilities) if learner.structure else fit.probabilities
        )
        strategy = VarianceReductionStrategy(learner.auto, probabilities, is_open, answered, rng, learner.structure)
        if self._per_row == 1:
            runs = strategy.query_runs(count + RUN)
        else:
            runs = [[screen] for screen in strategy.query_screens(count + RUN, self._per_row)]

        table_rows = learner.rows.tolist()

        def with_table_rows(screens: list[Screen]) -> list[Screen]:
            return [[item._replace(row=table_rows[item.row]) for item in screen] for screen in screens]

        return [with_table_rows(run) for run in runs], with_table_rows(spot_checks)

    def take(self, source: str = "") -> Screen:
        """Lend that person the next screen, which nobody else is given meanwhile. It is empty if none is planned."""
        with self._lock:
            screen = self._second_opinions.take(source) or self._agenda.take()
            self.note_shown(screen)
            return screen

    def note_shown(self, screen: Screen) -> None:
        with self._lock:
            for item in screen:
                self._shown_labels.setdefault(item.row, set()).add(item.label)

    def was_asked(self, row: int, label: int) -> bool:
        return label in self._shown_labels.get(row, ())

    def is_volunteered(self, row: int, label: int) -> bool:
        """Whether the row has been shown, but never with this label."""
        return row in self._shown_labels and not self.was_asked(row, label)

    def update_loans(self, recorded: Iterable[Reply]) -> None:
        """End the loan of each question that has a reply now, and renew that of each whose reply was undone."""
        with self._lock:
            for reply in recorded:
                cell = reply.row, reply.label
                if cell in self._history:
                    self._agenda.settle(cell)
                elif not self.is_volunteered(*cell) and not reply.is_added:
                    self._agenda.lend(Item(reply.row, reply.label, reply.one_in))

    @property
    def n_on_loan(self) -> int:
        """The number of questions that were handed out and have had no reply."""
        return self._agenda.n_on_loan

    def give_back(self, cells: Iterable[Cell]) -> None:
        """Let one screen's unanswered questions be handed out again."""
        with self._lock:
            self._agenda.give_back(cells)

    def recall(self) -> None:
        """Let every question that is on loan be handed out again."""
        with self._lock:
            self._agenda.recall()
