"""The model that is refitted as answers come, and one fit of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.core.seeds import generator
from mlcll.evidence.judgements import Judgements, Kind, Reply
from mlcll.features.frame import Frame
from mlcll.features.recipe import encoded, fit_recipe
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.prepared import PreparedAuto
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.base import Scorer
from mlcll.methods.unions import UnionScorer
from mlcll.tagger.first_fit import first_probabilities
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.review import Review, review

# Every refit scores all the cells in play. A larger table is represented by a random sample of its rows.
_MOST_CELLS = 10_000_000
_MOST_ROWS = 30_000


@dataclass(frozen=True)
class Snapshot:
    """One fit, with its predictions for the rows in play. The arrays are (rows in play, K)."""

    learner: "Learner"
    scorer: Scorer
    learned_from: tuple[Reply, ...]
    probabilities: np.ndarray
    predicted: np.ndarray
    can_be_checked: np.ndarray  # (rows in play, 1): whether spot checks may be drawn on the row

    def scores(self, frame: Frame) -> np.ndarray:
        """Score any rows of the table, whether or not they are in play."""
        return self.scorer.scores(self.learner.recipe.transform(frame))


def rows_in_play(data: TrainingData, firsts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of the table's rows in random order, and the rows that have evidence."""
    distinct = np.unique(firsts)
    informed = np.flatnonzero(data.learned_record.evidence.informed)
    sample_size = min(_MOST_ROWS, _MOST_CELLS // len(data.labels))
    rng = generator(seed, "rows in play")
    guessed_by_source = [guesses.rows for guesses in data.table.evidence.guesses if guesses.vary]
    guessed = np.unique(np.concatenate([np.arange(0), *guessed_by_source]))
    sample = distinct[sample_rows(len(distinct), sample_size, rng)]
    if len(guessed) <= sample_size:  # otherwise the sample holds many guessed rows already
        sample = np.concatenate([sample, np.setdiff1d(np.union1d(guessed, firsts[guessed]), sample)])
    return rng.permutation(sample), np.union1d(informed, firsts[informed])


def _without_guesses(record: Judgements) -> Judgements:
    """Leave out the guesses, which `PreparedAuto` learns from once and not at each refit."""
    return record.where(record.entries["kind"] != Kind.GUESS)


class Learner:
    """Refits the method `auto` without encoding the table again.

    Attributes:
        rows: The table's rows that are in play, in rising order. If a row is among them, so is its first copy.
        places: For each row of the table, the position of its first copy in `rows`, or -1 if that is not in play.
        structure: Among today's labels, if they have any.
    """

    def __init__(self, data: TrainingData, firsts: np.ndarray, rows: np.ndarray, seed: int) -> None:
        self.rows = rows
        self.places = np.where(np.isin(firsts, self.rows), np.searchsorted(self.rows, firsts), -1)
        self._judgements = data.judgements.on_rows(rows)
        self.structure = data.structure
        self._parts = data.parts
        self._evidence = self._judgements.evidence
        table = data.table_of(data.learned_record).take(rows)
        self._human_judgements = _without_guesses(self._judgements)
        if data.parts:
            record = data.parts.record.on_rows(rows)
            replies = tuple(self._placed(data.parts.replies))
            is_answer = record.entries["kind"] == Kind.ANSWER
            record.entries["row"][is_answer] = self.places[rows[record.entries["row"][is_answer]]]
            parts = replace(data.parts, record=record, replies=replies)
            # The shares of a yes to a merged or split label change too little to be worked out at each refit.
            self._part_probabilities = first_probabilities(table, np.arange(len(rows)), seed)
            table = replace(table, evidence=parts.apportioned(self._part_probabilities).evidence)
            self._parts = replace(parts, record=_without_guesses(record))
        self.recipe = fit_recipe(table.features, table.descriptions, table.evidence)
        self.auto = PreparedAuto(encoded(table, self.recipe), seed)

    def _placed(self, answers: Sequence[Reply]) -> list[Reply]:
        """Return the answers about rows in play, with each row replaced by its position in `rows`."""
        return [answer._replace(row=self.places[answer.row]) for answer in answers if self.places[answer.row] >= 0]

    def _scorer(self, answers: Sequence[Reply]) -> AutoScorer:
        """Fit on the answers. If labels have been merged or split, the scorer is one of the labels' parts."""
        if self._parts:
            parts = self._parts.with_replies(self._placed(answers))
            return self.auto.fit(parts.apportioned(self._part_probabilities).evidence)
        return self.auto.fit(self._human_judgements.with_replies(self._placed(answers)).evidence)

    def fit(self, answers: Sequence[Reply]) -> Snapshot:
        fitted = self._scorer(answers)
        can_be_checked = np.ones((len(self.rows), 1), dtype=bool)
        logits = self.auto.logits(fitted)
        left_out = fitted.left_out
        if left_out and (self._evidence.guesses or self._evidence.edits):
            # A question that was picked by a row's own guesses or feedback would be picked partly by its answer.
            logits[left_out.rows] = left_out.logits
            can_be_checked = (left_out.places(np.arange(len(logits))) >= 0)[:, None]
        scorer: Scorer = fitted
        if self._parts:
            scorer = UnionScorer(fitted, self._parts.wholes)
            logits = scorer.of_parts(logits)
        predicted = scorer.sets(logits)
        if self.structure:
            predicted = self.structure.consistent_sets(predicted, logits)
        return Snapshot(self, scorer, tuple(answers), expit(logits), predicted, can_be_checked)

    def review(self, answers: Sequence[Reply]) -> Review:
        """Fit on these answers and review the fit. The review numbers its rows as the table does."""
        scorer = self._scorer(answers)
        left_out = scorer.left_out
        if left_out and self._parts:
            left_out = left_out.mapped(UnionScorer(scorer, self._parts.wholes).of_parts)
        reviewed = review(self._judgements.with_replies(self._placed(answers)), scorer, left_out, self.structure)
        doubtful = [answer._replace(row=int(self.rows[answer.row])) for answer in reviewed.doubtful]
        return reviewed._replace(doubtful=doubtful)

    def cells(self, questions: Sequence[Sequence]) -> np.ndarray:
        """Return a (rows in play, K) mask of the questions. Each starts with its row in the table and its label."""
        places = self.places[[question[0] for question in questions]]
        labels = np.array([question[1] for question in questions], dtype=int)
        is_in_play = places >= 0
        mask = np.zeros(self._evidence.shape, dtype=bool)
        mask[places[is_in_play], labels[is_in_play]] = True
        return mask

    def _merged(self, counts: sparse.csr_array) -> np.ndarray:
        """Return a mask of the nonzero counts, with those of a row's copies moved to its first copy."""
        rows, labels = counts.nonzero()
        return self.cells(list(zip(self.rows[rows], labels, strict=True)))

    @cached_property
    def answered(self) -> np.ndarray:
        """A (rows in play, K) mask of the questions that audited rows answer."""
        return self._merged(sum(self._evidence.answer_counts()))

    @cached_property
    def corrected(self) -> np.ndarray:
        """A (rows in play, 1) mask of the rows whose labels someone changed in an application.

        Questions about them teach little.
        """
        changed = sum((edits.is_changed for edits in self._evidence.edits), np.zeros(len(self.rows), int))
        return np.asarray(changed > 0)[:, None]

    def implied(self, replies: Sequence[Reply]) -> np.ndarray:
        """Return a (rows in play, K) mask of the questions that the structure settles, given all the evidence."""
        if not self.structure:
            return np.zeros(self._evidence.shape, dtype=bool)
        yes, no = (self.cells([reply for reply in replies if reply.word == word]) for word in ("yes", "no"))
        return self.structure.settled(yes | self._merged(self._evidence.named), no | self._merged(self._evidence.marks))

    @cached_property
    def settled(self) -> np.ndarray:
        """A (rows in play, K) mask of the questions that other evidence settles, or that are about a row's copy."""
        settled = self.answered | self._merged(self._evidence.marks + self._evidence.named)
        settled[self.places[self.rows] != np.arange(len(self.rows))] = True
        return settled
