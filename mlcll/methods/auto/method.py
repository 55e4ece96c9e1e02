"""`auto` as a method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcll.core.errors import MlcllError, require_choice, require_number, require_positive
from mlcll.core.evidence import KINDS, Evidence, EvidenceTable
from mlcll.core.structure import NONE, Structure
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.auto.kinds import as_audit, kinds_of
from mlcll.methods.auto.other_languages import for_other_languages
from mlcll.methods.auto.prepared import PreparedAuto
from mlcll.methods.auto.reading import Reading
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import SET_RULES, Grounds
from mlcll.methods.base import Method, Scorer
from mlcll.training.watcher import Watcher


@dataclass(frozen=True)
class Auto(Method):
    """A Bayesian kernel model of the hidden labels, which takes every kind of evidence. See docs/auto.md.

    Args:
        cardinality: The mean number of labels a row; estimated if None.
        threshold: The probability above which a label is predicted; chosen if None.
        complete: Whether every irrelevant label of a marked row is marked.
        sets: What the predicted sets aim at: "micro_f1", "hamming", or "f1" for each row's own F1. If None it is
            "micro_f1", but an experiment measures its Hamming loss on the sets of "hamming".
        exclusive: Whether a row has one label at most.
    """

    cardinality: float | None = None
    threshold: float | None = None
    complete: bool = False
    sets: str | None = None
    exclusive: bool = False
    selection = "complementary"
    reads_descriptions = True

    def __post_init__(self) -> None:
        if self.cardinality is not None:
            require_positive("cardinality", self.cardinality)
        if self.threshold is not None:
            require_number("threshold", self.threshold, 0, 1)
        if self.sets is not None:
            require_choice("sets", self.sets, SET_RULES)
        if self.sets == "f1" and self.threshold is not None:
            raise MlcllError("sets=f1 chooses each row's set without a threshold; give one or the other")

    @property
    def uses(self) -> frozenset[str]:
        """The kinds of evidence that it learns from: all of them."""
        return frozenset(KINDS)

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        """Yield one model for each fold."""
        for fold in folds:
            if table.descriptions is None and not table.evidence.guesses:
                fold.informed(table.evidence)  # rows without evidence stay, for the basis, but some must have it
            yield self.learn(table.take(fold.rows), fold.seed)

    @property
    def has_hamming_sets(self) -> bool:
        """Whether the Hamming loss gets sets of its own, which it does unless a rule or a threshold was given."""
        return self.sets is None and self.threshold is None

    def learn(self, table: EvidenceTable, seed: int) -> AutoScorer:
        """Fit on all rows, with or without evidence."""
        return self.learn_and_read(table, seed)[0]

    def learn_and_read(self, table: EvidenceTable, seed: int) -> tuple[AutoScorer, Reading, Grounds]:
        """Fit as `learn` does, and also return how the evidence was read and what the probabilities rest on."""
        n_labels = table.evidence.shape[1]
        most = max(n_labels - 1, 0.9)
        if self.cardinality is not None and self.cardinality > most:
            raise MlcllError(f"cardinality must be at most {most} with {n_labels} labels, got {self.cardinality}")
        if self.exclusive and not table.structure:
            table = replace(table, structure=Structure.of([NONE] * n_labels, ["labels"] * n_labels))
        evidence = as_audit(table.evidence) if self.complete else table.evidence
        prepared = PreparedAuto(table, seed, _rows_with_evidence(evidence))
        scorer = prepared.fit(evidence, self.cardinality, self.threshold, self.sets)
        return for_other_languages(scorer, table), prepared.reading, prepared.grounds


def _rows_with_evidence(evidence: Evidence) -> np.ndarray:
    """Return each row that has evidence once, in the order in which the fit will need them."""
    kinds, _ = kinds_of(evidence)
    rows = np.concatenate([np.arange(0), *(kind.rows for kind in kinds), *(edits.rows for edits in evidence.edits)])
    _, firsts = np.unique(rows, return_index=True)
    return rows[np.sort(firsts)]
