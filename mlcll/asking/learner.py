"""The model that follows the answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.core.seeds import generator
from mlcll.evidence.judgements import Judgements, Kind, Reply
from mlcll.features.recipe import encoded, fit_recipe
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.prepared import PreparedAuto
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.base import Scorer
from mlcll.methods.unions import UnionScorer
from mlcll.tagger.first_fit import first_probabilities
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.review import Review, review

# Every refit scores all the cells in play. A larger table is stood in for by a random sample of its rows.
_MOST_CELLS = 10_000_000
_MOST_ROWS = 30_000


@dataclass(frozen=True)
class Snapshot:
    """A fit, and its view of its learner's rows. The arrays are (rows, K)."""

    learner: "Learner"
    scorer: Scorer
    learned_from: tuple[Reply, ...]
    probabilities: np.ndarray
    predicted: np.ndarray
    can_be_checked: np.ndarray  # (rows, 1)


def rows_in_play(data: TrainingData, firsts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows that stand for the table, in random order, and rows that have evidence."""
    distinct = np.unique(firsts)
    informed = np.flatnonzero(data.learned_record.evidence.informed)
    most = min(_MOST_ROWS, _MOST_CELLS // len(data.labels))
    rng = generator(seed, "rows in play")
    guessed = np.unique(np.concatenate([np.arange(0), *(own.rows for own in data.table.evidence.guesses if own.vary)]))
    sample = distinct[sample_rows(len(distinct), most, rng)]
    if len(guessed) <= most:  # else the sample holds many of them
        sample = np.concatenate([sample, np.setdiff1d(np.union1d(guessed, firsts[guessed]), sample)])
    return rng.permutation(sample), np.union1d(informed, firsts[informed])


def _without_guesses(record: Judgements) -> Judgements:
    """They are learned once, beforehand."""
    return record.where(record.entries["kind"] != Kind.GUESS)


class Learner:
    """`auto`, refitted without encoding the table again.

    Attributes:
        rows: The table's rows that are in play, in rising order. Each has the first row equal to it among them.
        places: (n,): for each row of the table, where in `rows` the first row equal to it is, or -1.
    """

    def __init__(self, data: TrainingData, firsts: np.ndarray, rows: np.ndarray, seed: int) -> None:
        self.rows = rows
        self.places = np.where(np.isin(firsts, self.rows), np.searchsorted(self.rows, firsts), -1)
        self._judgements = data.judgements.on_rows(rows)
        self._parts = data.parts
        self._evidence = self._judgements.evidence
        table = data.table_of(data.learned_record).take(rows)
        self._of_people = _without_guesses(self._judgements)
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
        return [own._replace(row=self.places[own.row]) for own in answers if self.places[own.row] >= 0]

    def _scorer(self, answers: Sequence[Reply]) -> AutoScorer:
        """Of the parts, if labels have been merged or split."""
        if self._parts:
            parts = self._parts.with_replies(self._placed(answers))
            return self.auto.fit(parts.apportioned(self._part_probabilities).evidence)
        return self.auto.fit(self._of_people.with_replies(self._placed(answers)).evidence)

    def fit(self, answers: Sequence[Reply]) -> Snapshot:
        fitted = self._scorer(answers)
        can_be_checked = np.ones((len(self.rows), 1), dtype=bool)
        logits = self.auto.logits(fitted)
        if (left_out := fitted.left_out) and (self._evidence.guesses or self._evidence.edits):
            # A question that was picked by a row's own guesses or feedback would be picked partly by its answer.
            logits[left_out.rows] = left_out.logits
            can_be_checked = (left_out.places(np.arange(len(logits))) >= 0)[:, None]
        scorer: Scorer = fitted
        if self._parts:
            scorer = UnionScorer(fitted, self._parts.wholes)
            logits = scorer.of_parts(logits)
        return Snapshot(self, scorer, tuple(answers), expit(logits), scorer.sets(logits), can_be_checked)

    def review(self, answers: Sequence[Reply]) -> Review:
        """Of a fit on these answers. Its rows are the table's."""
        scorer = self._scorer(answers)
        if (left_out := scorer.left_out) and self._parts:
            left_out = left_out.mapped(UnionScorer(scorer, self._parts.wholes).of_parts)
        found = review(self._judgements.with_replies(self._placed(answers)), scorer, left_out)
        return found._replace(doubtful=[own._replace(row=int(self.rows[own.row])) for own in found.doubtful])

    def cells(self, questions: Sequence[Sequence]) -> np.ndarray:
        """(rows, K): true where a question, given as (row of the table, label, ...), lies."""
        found = np.zeros(self._evidence.shape, dtype=bool)
        places = self.places[[question[0] for question in questions]]
        found[places[places >= 0], np.array([question[1] for question in questions], dtype=int)[places >= 0]] = True
        return found

    def _merged(self, counts: sparse.csr_array) -> np.ndarray:
        rows, labels = counts.nonzero()
        return self.cells(list(zip(self.rows[rows], labels, strict=True)))

    @cached_property
    def answered(self) -> np.ndarray:
        """(rows, K): the cells of the table's own audited rows."""
        return self._merged(sum(self._evidence.answer_counts()))

    @cached_property
    def corrected(self) -> np.ndarray:
        """(rows, 1): the rows whose labels someone changed in an application. Questions about them teach little."""
        changed = sum((edits.is_changed for edits in self._evidence.edits), np.zeros(len(self.rows), int))
        return np.asarray(changed > 0)[:, None]

    @cached_property
    def settled(self) -> np.ndarray:
        """(rows, K): questions that the table's own evidence settles, or that repeat those of an equal row."""
        settled = self.answered | self._merged(self._evidence.marks + self._evidence.named)
        settled[self.places[self.rows] != np.arange(len(self.rows))] = True
        return settled
