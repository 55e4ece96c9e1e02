"""What a learner is told about labels: marks, answers, audited rows, edits and guesses, in any mix."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.repeats import first_copies
from mlcll.core.structure import Structure
from mlcll.core.tables import Matrix, take_rows

# The kinds of evidence that a method can list in its `uses`, and what messages call each.
KINDS = {
    "marks": "marks",
    "answers": "yes/no answers",
    "named": "labels named as present (--has-labels)",
    "audit": "audited rows",
    "offers": "rows that were offered only some labels",
    "guesses": "guesses (--guesses, or the label file's keywords)",
    "feedback": "feedback (--feedback)",
}

KEYWORDS = "keywords"  # the source of the guesses that the label file's keywords make
_MATRICES = ("marks", "yes", "no", "named", "audit")


def _cells(entries: Any, shape: tuple[int, int], dtype: type) -> sparse.csr_array:
    """Return a CSR copy with no duplicates or stored zeros. `None` gives an empty matrix."""
    matrix = sparse.csr_array(shape if entries is None else entries, dtype=dtype, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if matrix.nnz < 2**31:
        matrix.indices = matrix.indices.astype(np.int32)
        matrix.indptr = matrix.indptr.astype(np.int32)
    return matrix


@dataclass(frozen=True)
class Guesses:
    """What one machine, such as a language model or a keyword rule, says about the labels of n rows."""

    source: str
    cells: sparse.csr_array  # (n, K): 1 + the probability, so that no stored value is 0
    whole: np.ndarray  # (n,): it gave the row's whole set, so any other label that it knows is a no

    @property
    def rows(self) -> np.ndarray:
        """The indices of the rows for which the source made a guess."""
        return np.flatnonzero(self.whole | (np.diff(self.cells.indptr) > 0))

    @cached_property
    def labels(self) -> np.ndarray:
        """(K,): whether the source makes a guess about the label on any row."""
        return np.bincount(self.cells.indices, minlength=self.cells.shape[1]) > 0

    @property
    def vary(self) -> bool:
        """Whether the source's probability for some label differs from one row to another."""
        cells = self.cells.tocoo()
        counts = np.bincount(cells.col)
        totals = np.bincount(cells.col, cells.data)
        means = totals[cells.col] / counts[cells.col]
        # A whole set that leaves a label out implies a no, which would be stored as 1.
        has_implied_no = np.bincount(cells.col, self.whole[cells.row]) < self.whole.sum()
        if_constant = np.where(has_implied_no[cells.col], 1, means)
        return bool((abs(cells.data - if_constant) > 1e-3).any())

    def on_rows(self, rows: np.ndarray) -> sparse.csr_array:
        """Return these rows of `cells`, with the noes that whole sets imply filled in."""
        noes = sparse.csr_array(self.whole[rows, None]) @ sparse.csr_array(self.labels[None])
        return sparse.csr_array(self.cells[rows].maximum(noes), dtype=np.float32)


@dataclass(frozen=True)
class Edits:
    """The rows whose labels one source could change: by adding to a screen, or by correcting a tagger's set.

    A label that was left alone may have been overlooked, so these are no answers.
    """

    source: str
    is_feedback: bool  # then a row that is unchanged may not have been read at all
    shown: sparse.csr_array  # (n, K): the labels that the row had beforehand; none on a screen
    final: sparse.csr_array  # (n, K): those that it had afterwards, without a screen's own questions
    turns: np.ndarray  # (n,): rises in the order in which the rows were met; 0 for the other rows
    first_turns: np.ndarray  # (K,): from which turn on each label could be added; above 0

    @property
    def rows(self) -> np.ndarray:
        """The indices of the rows that the source could change."""
        return np.flatnonzero(self.turns)

    @property
    def is_changed(self) -> np.ndarray:
        """(n,): whether the row's final labels differ from those that were shown."""
        return np.diff((self.shown != self.final).indptr) > 0

    def offered(self, rows: np.ndarray) -> np.ndarray:
        """Return a dense (rows, K) mask of the labels that could be added to each of these rows."""
        return self.turns[rows, None] >= self.first_turns

    def take(self, rows: np.ndarray | slice, labels: np.ndarray | slice = slice(None)) -> "Edits":
        shown, final = (sets[rows][:, labels] for sets in (self.shown, self.final))
        return Edits(self.source, self.is_feedback, shown, final, self.turns[rows], self.first_turns[labels])


@dataclass(frozen=True)
class Evidence:
    """Everything known about the labels of n rows. The matrices are sparse, of shape (n, K). Build one with `of`."""

    marks: sparse.csr_array  # someone chose the label among those that the row lacks
    yes: sparse.csr_array  # how many answers said yes
    no: sparse.csr_array  # and how many said no
    named: sparse.csr_array  # someone chose the label among those that the row has; the rest are unknown
    audited: np.ndarray  # (n,): the row's whole label set is known
    audit: sparse.csr_array  # the labels of the audited rows
    offers: np.ndarray  # (S, K): each list of labels that was on offer when rows were marked, named or audited
    offer_of_row: np.ndarray  # (n,): an index into `offers`
    edits: tuple[Edits, ...] = ()
    guesses: tuple[Guesses, ...] = ()
    # If several people answered: (n, people * K), each one's yeses less their noes, one person after another.
    votes: sparse.csr_array | None = None

    @classmethod
    def of(
        cls,
        marks: Any = None,
        *,
        yes: Any = None,
        no: Any = None,
        named: Any = None,
        audited: np.ndarray | None = None,
        audit: Any = None,
        offers: np.ndarray | None = None,
        offer_of_row: np.ndarray | None = None,
        shape: tuple[int, int] | None = None,
    ) -> "Evidence":
        """Build evidence from dense or sparse matrices. What is left out is empty, and every label was on offer."""
        size = shape or next(np.shape(part) for part in (marks, yes, no, named, audit) if part is not None)
        n_rows, n_labels = size
        cells = partial(_cells, shape=(n_rows, n_labels))
        return cls(
            marks=cells(marks, dtype=bool),
            yes=cells(yes, dtype=np.int32),
            no=cells(no, dtype=np.int32),
            named=cells(named, dtype=bool),
            audited=np.zeros(n_rows, dtype=bool) if audited is None else audited,
            audit=cells(audit, dtype=bool),
            offers=np.ones((1, n_labels), dtype=bool) if offers is None else offers,
            offer_of_row=np.zeros(n_rows, dtype=np.int32) if offer_of_row is None else offer_of_row,
        )

    def with_answers(self, yes: sparse.csr_array, no: sparse.csr_array) -> "Evidence":
        """Return a copy with these answers instead. The counts stay integers unless some yes is fractional."""
        dtype = np.float32 if (yes.data % 1).any() else np.int32
        return self.replace(yes=_cells(yes, self.shape, dtype), no=_cells(no, self.shape, dtype))

    @property
    def shape(self) -> tuple[int, int]:
        return self.marks.shape

    @property
    def kinds(self) -> set[str]:
        """The keys of KINDS for which there is some evidence."""
        occurs = {
            "marks": self.marks.nnz > 0,
            "answers": self.yes.nnz + self.no.nnz > 0,
            "named": self.named.nnz > 0,
            "audit": self.audited.any(),
            "offers": not self.offers[np.unique(self.offer_of_row)].all(),
            "guesses": bool(self.guesses),
            "feedback": any(edits.is_feedback for edits in self.edits),
        }
        return {kind for kind in KINDS if occurs[kind]}

    @cached_property
    def informed(self) -> np.ndarray:
        """(n,): whether a person has said anything about the row."""
        counts = sum(np.diff(part.indptr) for part in (self.marks, self.yes, self.no, self.named))
        return self.audited | (counts + sum(edits.turns for edits in self.edits) > 0)

    @property
    def judged_labels(self) -> np.ndarray:
        """(K,): whether anything is known or guessed about the label."""
        edited = (edits.shown + edits.final for edits in self.edits)
        by_people = sum((self.named, *self.answer_counts(), *edited), self.marks).sum(0) > 0
        return np.any([by_people, *(guess.labels for guess in self.guesses)], axis=0)

    @cached_property
    def mask(self) -> np.ndarray:
        """The marks as a dense array."""
        return self.marks.toarray()

    def offered(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a dense (rows, K) mask of the labels that were on offer for each of these rows."""
        return self.offers[self.offer_of_row[rows]]

    def answer_counts(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the counts of yeses and of noes. An audited row counts as one answer for each label on offer."""
        rows = np.flatnonzero(self.audited)
        place, labels = np.nonzero(self.offered(rows) & ~self.audit[rows].toarray())
        absent = sparse.csr_array((np.ones(len(labels), np.int32), (rows[place], labels)), shape=self.shape)
        return self.yes + self.audit.astype(np.int32), self.no + absent

    def final_sets(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the (n, K) labels that feedback left on its rows, and an (n,) mask of those rows."""
        feedback = [edits for edits in self.edits if edits.is_feedback]
        finals = sum((edits.final for edits in feedback), sparse.csr_array(self.shape, dtype=bool))
        return finals, sum((edits.turns for edits in feedback), np.zeros(self.shape[0], int)) > 0

    def answer_matrix(self) -> np.ndarray:
        """Return a dense float32 (n, K) array: the share of a cell's answers that are yes, or NaN if it has none."""
        yes, no = (counts.astype(np.float32).toarray() for counts in self.answer_counts())
        with np.errstate(invalid="ignore"):
            return yes / (yes + no)

    def take(self, rows: np.ndarray) -> "Evidence":
        parts = {name: take_rows(getattr(self, name), rows) for name in (*_MATRICES, "audited", "offer_of_row")}
        guesses = tuple(
            Guesses(guess.source, take_rows(guess.cells, rows), guess.whole[rows]) for guess in self.guesses
        )
        edits = tuple(edits.take(rows) for edits in self.edits)
        votes = self.votes
        return self.replace(guesses=guesses, edits=edits, votes=None if votes is None else votes[rows], **parts)

    def take_labels(self, labels: np.ndarray) -> "Evidence":
        parts = {name: getattr(self, name)[:, labels] for name in (*_MATRICES, "offers")}
        if self.votes is not None:
            columns_by_person = np.arange(self.votes.shape[1]).reshape(-1, self.shape[1])
            parts["votes"] = self.votes[:, columns_by_person[:, labels].ravel()]
        guesses = tuple(Guesses(guess.source, guess.cells[:, labels], guess.whole) for guess in self.guesses)
        edits = tuple(edits.take(slice(None), labels) for edits in self.edits)
        return self.replace(guesses=guesses, edits=edits, **parts)

    def replace(self, **parts: Any) -> "Evidence":
        return dataclasses.replace(self, **parts)


@dataclass(frozen=True)
class EvidenceTable:
    """All that a learner sees. It has no field for true labels.

    Ahead of the pipeline, `features` and `descriptions` may be Frames; a method always gets matrices.
    """

    features: Any  # (n, D)
    evidence: Evidence
    # (K, D): each label's description, encoded like a row that has no other cell. Zeros for a label without one.
    descriptions: Any = None
    # What the D columns are, where a recipe made them: (kind, start, stop), the kind being that of its step.
    blocks: tuple[tuple[str, int, int], ...] = ()
    # (K, D), sparse: how far each feature that counts a word means what the description does, if an encoder can tell.
    related_words: Any = None
    # (n,): a group number, which rows that are near copies share. If None, only rows with equal features are copies.
    copy_groups: np.ndarray | None = None
    structure: Structure | None = None  # which labels exclude or imply each other

    @classmethod
    def of_marks(cls, features: Matrix, mask: np.ndarray) -> "EvidenceTable":
        return cls(features, Evidence.of(mask))

    @property
    def mask(self) -> np.ndarray:
        return self.evidence.mask

    def take(self, rows: np.ndarray) -> "EvidenceTable":
        features = take_rows(self.features, rows)
        evidence = self.evidence.take(rows)
        groups = None if self.copy_groups is None else self.copy_groups[rows]
        return dataclasses.replace(self, features=features, evidence=evidence, copy_groups=groups)

    def copies(self) -> np.ndarray:
        """Return, for each row, the index of its first copy. Copies must stay on the same side of any split."""
        return first_copies(self.features if self.copy_groups is None else self.copy_groups)

    def take_labels(self, labels: np.ndarray) -> "EvidenceTable":
        by_label = {"descriptions": self.descriptions, "related_words": self.related_words}
        taken = {name: matrix[labels] for name, matrix in by_label.items() if matrix is not None}
        structure = self.structure and self.structure.take_labels(labels)
        return dataclasses.replace(self, evidence=self.evidence.take_labels(labels), structure=structure, **taken)
