"""Keeping a session's model up to date: which rows are in play, and refitting on them as answers come."""

from collections.abc import Iterator, Sequence

import numpy as np

from mlcll.asking.backlog import Backlog
from mlcll.asking.curve import LearningCurve
from mlcll.asking.history import History
from mlcll.asking.learner import Learner, Snapshot, rows_in_play
from mlcll.evidence.judgements import Reply
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.review import Review

_FIRST_SAMPLE = 1000  # rows in play when a session starts small
_GROWTH = 6  # the factor by which their number grows from one stage to the next


def _training_answers(replies: Sequence[Reply]) -> tuple[Reply, ...]:
    """Leave out skips, spot checks, and the labels that people added to the screens of spot checks."""
    spot_checked = {(reply.row, reply.source) for reply in replies if reply.one_in}

    def is_held_out(reply: Reply) -> bool:
        return bool(reply.one_in) or (reply.is_added and (reply.row, reply.source) in spot_checked)

    return tuple(reply for reply in replies if reply.word != "skip" and not is_held_out(reply))


class Fitting:
    """The model that chooses the questions.

    It sees only the rows *in play*: a random sample of the table, and every row that has evidence. Only one thread
    refits. It replaces `snapshot` in one step, so other threads read that without a lock.

    Attributes:
        snapshot: The latest fit.
        curve: The estimated precision and recall at earlier stages of the asking.
    """

    def __init__(
        self, data: TrainingData, firsts: np.ndarray, history: History, backlog: Backlog, seed: int, starts_small: bool
    ) -> None:
        """`firsts` gives, for each row, the first row with equal features."""
        self._data = data
        self._firsts = firsts
        self._history = history
        self._backlog = backlog
        self._seed = seed
        self._sample, self._informed_rows = rows_in_play(data, firsts, seed)
        # The first `_n_ready` rows of the sample may be put in play. The current learner has `_n_in_play` of them.
        self._n_ready = len(self._sample)
        if starts_small and not backlog.is_done:
            self._n_ready = min(_FIRST_SAMPLE, len(self._sample))
        self._n_in_play = 0
        self._fitted_version = 0
        self._reviewed_answers: tuple[Reply, ...] = ()
        self.last_review: Review | None = None
        self.curve = LearningCurve()
        replies = history.replies
        self.snapshot: Snapshot = self._new_learner(replies).fit(_training_answers(replies))

    def _new_learner(self, replies: Sequence[Reply]) -> Learner:
        self._n_in_play = self._n_ready
        sample = self._sample[: self._n_in_play]
        asked_rows = [reply.row for reply in replies] + [row for row, _ in self._data.judgements.unsure]
        rows = np.unique(np.concatenate([sample, self._firsts[sample], self._informed_rows, self._firsts[asked_rows]]))
        self._backlog.encode(rows)
        return Learner(self._data, self._firsts, rows, self._seed)

    @property
    def has_all_in_play(self) -> bool:
        """Whether the whole sample is in play, so that waiting will bring no more rows."""
        return self._n_in_play == len(self._sample)

    def encode_rest(self) -> Iterator[bool]:
        """Encode the remaining rows a batch at a time, and yield whether a refit would now put more rows in play."""
        while self._n_ready < len(self._sample):
            size = min(_GROWTH * self._n_ready, len(self._sample))
            for rows in self._backlog.batches(self._sample[:size]):
                self._backlog.encode(rows)
                yield False
            self._n_ready = size
            yield True
        for rows in self._backlog.batches(np.arange(len(self._firsts))):
            self._backlog.encode(rows)
            yield False

    @property
    def changes_since_fit(self) -> int:
        return self._history.version - self._fitted_version

    def refit(self) -> None:
        """Bring `snapshot` up to date with the replies and with the rows that have been encoded."""
        with self._history.lock:
            version = self._history.version
            replies = self._history.replies
        answers = _training_answers(replies)
        learner = self.snapshot.learner
        # A search can lead to an answer about a row that is not in play.
        has_answer_outside = (learner.places[[answer.row for answer in answers]] < 0).any()
        if self._n_in_play < self._n_ready or has_answer_outside:
            learner = self._new_learner(replies)
        if answers != self.snapshot.learned_from or learner is not self.snapshot.learner:
            self.snapshot = learner.fit(answers)
        self._fitted_version = version

    def review(self) -> Review:
        """Estimate the quality of a model that, like the tagger, learns from every answer, spot checks included."""
        self.refit()
        answers = self._history.answers
        if self.last_review is None or answers != self._reviewed_answers:
            self.last_review = self.snapshot.learner.review(answers)
            self._reviewed_answers = answers
        return self.last_review

    def extend_curve(self) -> bool:
        """Fit one missing stage of the learning curve. Return whether any was missing."""
        return self.curve.add_stage(self.snapshot.learner, self._history.answers)
