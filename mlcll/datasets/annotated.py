"""A labelled dataset made ready for an experiment: its simulated evidence, and its folds."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlcll.core.evidence import Evidence
from mlcll.core.tables import SupervisedTable, take_rows
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.folds import Fold, TrainingRows, split_table
from mlcll.features import near_copies


@dataclass(frozen=True)
class AnnotatedFolds:
    """The simulated labelling and the folds that `ComplementaryDataModule` holds.

    It needs no torch, so methods that train no network use it too.

    Attributes:
        table: The rows and labels that the annotation keeps. Its true labels are for scoring alone.
        rows: Those rows' numbers in the dataset.
        evidence: What simulated annotators said about those rows.
        copy_groups: Equal for rows that are copies or near copies, which share a fold. None if they need not.
    """

    table: SupervisedTable
    rows: np.ndarray
    folds: list[Fold]
    annotation: Annotation
    evidence: Evidence
    copy_groups: np.ndarray | None

    @classmethod
    def of(
        cls,
        dataset: SupervisedTable,
        annotation: Annotation,
        seed: int,
        n_folds: int,
        *,
        shuffle: bool = True,
        group_repeats: bool = True,
        take: Callable[[Any, np.ndarray], Any] = take_rows,
        find_copies: Callable[[Any], np.ndarray | None] = near_copies.copy_groups,
    ) -> "AnnotatedFolds":
        """Filter the dataset, split it into folds and simulate its annotation.

        Replace `take` and `find_copies` if the features are not a table, as with a torch Dataset.
        """
        # Row numbers stand in for the features, so that the filter tells which rows it kept.
        numbered = annotation.filter(dataclasses.replace(dataset, features=np.arange(len(dataset.labels))))
        rows = numbered.features
        table = dataclasses.replace(numbered, features=take(dataset.features, rows))
        copies = find_copies(table.features) if group_repeats else None
        folds = split_table(table, n_folds, seed, shuffle, copies)
        return cls(table, rows, folds, annotation, annotation.simulate(table, seed), copies)

    def evidence_for(self, fold: TrainingRows) -> Evidence:
        """Return the evidence for one fold. If the annotation has an audit, it covers some of the training rows."""
        if not self.annotation.audit:
            return self.evidence
        return self.annotation.with_audit(self.evidence, self.table.labels, fold.rows, fold.seed)
