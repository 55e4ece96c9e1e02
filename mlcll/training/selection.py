"""How both engines choose with no true label: by how well a model ranks or predicts held-out evidence."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from mlcll.core.errors import DivergedError, MlcllError, listed
from mlcll.core.evidence import Evidence
from mlcll.core.seeds import child_seed, generator
from mlcll.datasets.folds import TrainingRows
from mlcll.metrics.formulas import mark_exposure
from mlcll.training.targets import answer_shares, kind_held

HELD_OUT_SHARE = 0.2
Model = TypeVar("Model")
Split = tuple[TrainingRows, np.ndarray]


def hold_out(fold: TrainingRows, copies: np.ndarray | None = None, share: float = HELD_OUT_SHARE) -> Split:
    """Split a fold's training rows into rows to fit on and rows to judge by.

    With `copies`, from `first_copies`, equal rows stay on one side, unless too few rows differ to hold a share out.
    """
    if len(fold.rows) < 2:
        raise MlcllError(
            "holding rows out needs at least two rows with evidence, got 1 sample; set lr, or validation=0"
        )
    units = fold.rows if copies is None else copies[fold.rows]
    if share * len(np.unique(units)) < 1:
        units = fold.rows
    order = generator(fold.seed, "selection").permutation(np.unique(units))
    held = np.isin(units, order[: max(1, round(share * len(order)))])
    return TrainingRows(fold.rows[~held], child_seed(fold.seed, "selection")), fold.rows[held]


def rank_errors(scores: np.ndarray, chosen: np.ndarray, kind: str) -> np.ndarray:
    """Return an error for each row that has marks or named labels, from the reciprocal ranks of those labels."""
    ranks = mark_exposure(scores, chosen)
    return ranks if kind == "marks" else 1 - ranks


def held_out_error(scores: np.ndarray, evidence: Evidence) -> float:
    """Return the criterion for selection, where lower is better. It is infinite for a model that diverged.

    It is the mean reciprocal rank of marks, one minus that of named labels, or the log loss of answers.
    """
    if not np.isfinite(scores).all():
        return np.inf
    if (kind := kind_held(evidence)) != "answers":
        return float(rank_errors(scores, getattr(evidence, kind).toarray(), kind).mean())
    shares = answer_shares(evidence).tocoo()
    logits = scores[shares.row, shares.col].astype(np.float64)
    return float((np.logaddexp(0, logits) - shares.data * logits).sum() / max(shares.nnz, 1))


def _cardinality(marks: np.ndarray) -> float:
    """Estimate the mean number of labels per row from each label's number of marks.

    It assumes that almost no row has the quarter of the labels that are marked most often.
    """
    return max(1.0, len(marks) * float(1 - marks.mean() / marks[marks >= np.quantile(marks, 0.75)].mean()))


def held_out_f1(sets: np.ndarray, held: Evidence, whole: Evidence) -> np.ndarray:
    """Return a score for each rule's predicted sets, (rules, n, K), that rises with their estimated micro-F1."""
    sizes = sets.sum(2).mean(1)
    kind = kind_held(held)
    if kind == "answers":
        shares = answer_shares(held).tocoo()
        predicted = sets[:, shares.row, shares.col]
        return 2 * (predicted @ shares.data) / np.maximum(predicted.sum(1) + shares.data.sum(), 1)
    share_predicted = sets[:, *getattr(held, kind).nonzero()].mean(1)
    if kind == "named":  # precision times recall, up to a factor
        return share_predicted**2 / np.maximum(sizes, 1)
    cardinality = _cardinality(whole.marks.sum(0))
    hits = np.minimum(sizes - share_predicted * (sets.shape[2] - cardinality), cardinality)
    return 2 * hits / (sizes + cardinality)


class RateSelection:
    """One method's choice of a learning rate on each fold, and a count of those that diverged."""

    def __init__(self, rates: Sequence[float]) -> None:
        self._rates = rates
        self._diverged = Counter[float]()
        self._n_folds = 0

    def choose(self, errors: np.ndarray, trained: Callable[[int], Model | None]) -> Model:
        """Return the model of the learning rate with the lowest held-out error, skipping any that diverged.

        `trained(index)` returns a learning rate's model, or None if its training diverged.
        """
        self._n_folds += 1
        self._diverged.update(rate for rate, error in zip(self._rates, errors, strict=True) if np.isinf(error))
        for index in np.argsort(errors, kind="stable")[: np.isfinite(errors).sum()].tolist():
            if (model := trained(index)) is not None:
                return model
            self._diverged[self._rates[index]] += 1
        raise DivergedError(
            f"training diverged at lr={listed(self._rates)}; try a lower learning rate, or scale the features"
        )

    @property
    def warnings(self) -> list[str]:
        return [
            f"training diverged at lr={rate} in {count} of {self._n_folds} folds; other learning rates were used"
            for rate, count in self._diverged.items()
        ]
