"""The model that follows the answers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.asking.history import Reply
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.seeds import generator
from mlcll.methods.auto import exact
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.method import Auto
from mlcll.methods.base import Scorer
from mlcll.tabular.recipe import fit_recipe

# Every refit scores all the cells in play. A larger table is stood in for by a random sample of its rows.
_MOST_CELLS, _MOST_ROWS = 5_000_000, 100_000


@dataclass(frozen=True)
class Beliefs:
    """A fit's view of the rows in play. The arrays are (rows, K)."""

    lessons: tuple[Reply, ...]  # the answers that it learned from
    probabilities: np.ndarray
    predicted: np.ndarray
    is_open: np.ndarray  # it was told nothing about the cell
    yes: np.ndarray
    no: np.ndarray


def with_replies(evidence: Evidence, replies: Sequence[Reply], places: np.ndarray, sign: int = 1) -> Evidence:
    """`places` maps a reply's row to a row of `evidence`, or to -1. A `sign` of -1 takes the replies out."""

    def counts(word: str) -> sparse.csr_array:
        cells = np.array([(places[r.row], r.label) for r in replies if r.word == word], dtype=int).reshape(-1, 2)
        cells = cells[cells[:, 0] >= 0]
        return sparse.csr_array((np.full(len(cells), sign, np.int32), tuple(cells.T)), shape=evidence.shape)

    added = Evidence.of(yes=counts("yes"), no=counts("no"))
    return dataclasses.replace(evidence, yes=evidence.yes + added.yes, no=evidence.no + added.no)


class Learner:
    """`auto`, refitted without encoding the table again.

    Attributes:
        rows: The table's rows that are in play.
        places: (n,): for each row of the table, where in `rows` the first row equal to it is, or -1.
    """

    def __init__(self, table: EvidenceTable, firsts: np.ndarray, answered_rows: Sequence[int], seed: int) -> None:
        distinct, known = (
            np.unique(firsts),
            np.union1d(np.flatnonzero(table.evidence.informed), answered_rows).astype(int),
        )
        most = min(_MOST_ROWS, _MOST_CELLS // table.evidence.shape[1])
        sample = distinct[sample_rows(len(distinct), most, generator(seed, "rows in play"))]
        self.rows = np.unique(np.concatenate([sample, firsts[known], np.flatnonzero(table.evidence.informed)]))
        self.places = np.where(np.isin(firsts, self.rows), np.searchsorted(self.rows, firsts), -1)
        table = table.take(self.rows)
        recipe = fit_recipe(table.features, table.descriptions)
        descriptions = None if table.descriptions is None else recipe.transform(table.descriptions)
        self._table = EvidenceTable(recipe.transform(table.features), table.evidence, descriptions, recipe.blocks)
        self._exact, self._seed = exact.ExactLearner(self._table, seed), seed
        self._latest: Scorer | None = None
        self.space = self._exact.space

    def fit(self, lessons: Sequence[Reply]) -> Beliefs:
        table = dataclasses.replace(self._table, evidence=with_replies(self._table.evidence, lessons, self.places))
        scorer: Scorer
        if exact.serves(table) or not table.evidence.informed.any():
            scorer = self._exact.fit(table.evidence)
            logits = scorer.scores_at(self.space.points)
        else:
            self._latest = scorer = Auto().learn(table, self._seed, start=self._latest)
            logits = scorer.scores(table.features)
        probabilities, predicted = expit(logits), scorer.sets(logits)
        yes, no = (self.cells([lesson for lesson in lessons if lesson.word == word]) for word in ("yes", "no"))
        return Beliefs(tuple(lessons), probabilities, predicted, ~(yes | no | self.settled), yes, no)

    def cells(self, questions: Sequence[Sequence]) -> np.ndarray:
        """(rows, K): true where a question, given as (row of the table, label, ...), lies."""
        found = np.zeros(self._table.evidence.shape, dtype=bool)
        places = self.places[[question[0] for question in questions]]
        found[places[places >= 0], np.array([question[1] for question in questions], dtype=int)[places >= 0]] = True
        return found

    def _merged(self, counts: sparse.csr_array) -> np.ndarray:
        rows, labels = counts.nonzero()
        return self.cells(list(zip(self.rows[rows], labels, strict=True)))

    @cached_property
    def answered(self) -> np.ndarray:
        """(rows, K): the cells of the table's own audited rows."""
        return self._merged(sum(self._table.evidence.answer_counts()))

    @cached_property
    def settled(self) -> np.ndarray:
        """(rows, K): questions that the table's own evidence settles, or that repeat those of an equal row."""
        settled = self.answered | self._merged(self._table.evidence.marks + self._table.evidence.named)
        settled[self.places[self.rows] != np.arange(len(self.rows))] = True
        return settled
