"""Seeded k-fold splits, and a dataset's own."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import MlcllError, require_integer
from mlcll.core.evidence import Evidence
from mlcll.core.seeds import child_seed, generator
from mlcll.core.tables import SupervisedTable

SPLITS = ("folds", "given")


@dataclass(frozen=True)
class TrainingRows:
    """All that a learner is told about a fold."""

    rows: np.ndarray
    seed: int

    def informed(self, evidence: Evidence) -> "TrainingRows":
        """Return only the rows about which there is some evidence."""
        rows = self.rows[evidence.informed[self.rows]]
        if not len(rows):
            raise MlcllError("no training row has a complementary label, an answer or an audit")
        return TrainingRows(rows, self.seed)


@dataclass(frozen=True)
class Fold:
    train: TrainingRows
    test: np.ndarray


def make_folds(
    n_rows: int, n_folds: int, seed: int, shuffle: bool = True, copies: np.ndarray | None = None
) -> list[Fold]:
    """Split the rows into folds.

    With `copies`, from `first_copies`, equal rows share a fold, unless there are too few distinct rows to split.
    """
    require_integer("folds", n_folds, 2)
    if n_folds > n_rows:
        raise MlcllError(f"folds={n_folds} is more than the {n_rows} rows; choose from 2 to {n_rows}")
    originals = np.unique(copies) if copies is not None else np.arange(0)
    if copies is None or len(originals) < n_folds:
        originals = copies = np.arange(n_rows)
    order = generator(seed, "folds").permutation(len(originals)) if shuffle else np.arange(len(originals))
    folds = []
    for index, test_originals in enumerate(np.array_split(originals[order], n_folds)):
        is_test = np.isin(copies, test_originals)
        rows = TrainingRows(np.flatnonzero(~is_test), child_seed(seed, "member", index))
        folds.append(Fold(rows, np.flatnonzero(is_test)))
    return folds


def split_table(
    table: SupervisedTable, n_folds: int, seed: int, shuffle: bool = True, copies: np.ndarray | None = None
) -> list[Fold]:
    """Return the table's given split as one fold if it has one, and else `n_folds` random folds."""
    if table.is_test is None:
        return make_folds(len(table.labels), n_folds, seed, shuffle, copies)
    if table.is_test.all() or not table.is_test.any():
        raise MlcllError("split=given needs training rows and test rows that have some labels but not all")
    rows = TrainingRows(np.flatnonzero(~table.is_test), child_seed(seed, "member", 0))
    return [Fold(rows, np.flatnonzero(table.is_test))]
