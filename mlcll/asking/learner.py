"""The model that follows the answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.core.seeds import generator
from mlcll.evidence.judgements import Kind, Reply
from mlcll.features.recipe import encoded, fit_recipe
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.prepared import PreparedAuto
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.review import Review, review

# Every refit scores all the cells in play. A larger table is stood in for by a random sample of its rows.
_MOST_CELLS, _MOST_ROWS = 10_000_000, 30_000


@dataclass(frozen=True)
class Snapshot:
    """A fit, and its view of its learner's rows. The arrays are (rows, K)."""

    learner: "Learner"
    scorer: AutoScorer
    learned_from: tuple[Reply, ...]
    probabilities: np.ndarray
    predicted: np.ndarray


def rows_in_play(data: TrainingData, firsts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows that stand for the table, in random order, and rows that have evidence."""
    distinct, informed = np.unique(firsts), np.flatnonzero(data.table.evidence.informed)
    most, rng = min(_MOST_ROWS, _MOST_CELLS // len(data.labels)), generator(seed, "rows in play")
    guessed = np.unique(np.concatenate([np.arange(0), *(own.rows for own in data.table.evidence.guesses if own.vary)]))
    sample = distinct[sample_rows(len(distinct), most, rng)]
    if len(guessed) <= most:  # else the sample holds many of them
        sample = np.concatenate([sample, np.setdiff1d(np.union1d(guessed, firsts[guessed]), sample)])
    return rng.permutation(sample), np.union1d(informed, firsts[informed])


class Learner:
    """`auto`, refitted without encoding the table again.

    Attributes:
        rows: The table's rows that are in play, in rising order. Each has the first row equal to it among them.
        places: (n,): for each row of the table, where in `rows` the first row equal to it is, or -1.
    """

    def __init__(self, data: TrainingData, firsts: np.ndarray, rows: np.ndarray, seed: int) -> None:
        self.rows = rows
        self.places = np.where(np.isin(firsts, self.rows), np.searchsorted(self.rows, firsts), -1)
        table, self._judgements = data.table.take(self.rows), data.judgements.on_rows(self.rows)
        self.recipe, self._evidence = fit_recipe(table.features, table.descriptions), table.evidence
        self._of_people = self._judgements.where(self._judgements.entries["kind"] != Kind.GUESS)
        self.auto = PreparedAuto(encoded(table, self.recipe), seed)

    def _placed(self, answers: Sequence[Reply]) -> list[Reply]:
        return [own._replace(row=self.places[own.row]) for own in answers if self.places[own.row] >= 0]

    def _scorer(self, answers: Sequence[Reply]) -> AutoScorer:
        return self.auto.fit(self._of_people.with_replies(self._placed(answers)).evidence)

    def fit(self, answers: Sequence[Reply]) -> Snapshot:
        logits = self.auto.logits(scorer := self._scorer(answers))
        return Snapshot(self, scorer, tuple(answers), expit(logits), scorer.sets(logits))

    def review(self, answers: Sequence[Reply]) -> Review:
        """Of a fit on these answers. Its rows are the table's."""
        scorer = self._scorer(answers)
        found = review(self._judgements.with_replies(self._placed(answers)), scorer, scorer.left_out)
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
    def settled(self) -> np.ndarray:
        """(rows, K): questions that the table's own evidence settles, or that repeat those of an equal row."""
        settled = self.answered | self._merged(self._evidence.marks + self._evidence.named)
        settled[self.places[self.rows] != np.arange(len(self.rows))] = True
        return settled
