"""Choosing a rate with no true label: a good model ranks held-out marks low, and predicts held-out answers."""

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.evidence import Evidence
from mlcll.core.seeds import child_seed, generator
from mlcll.datasets.folds import TrainingRows
from mlcll.metrics.formulas import mark_exposure
from mlcll.stack.targets import answer_shares

_HELD_OUT_SHARE = 0.2


def hold_out(fold: TrainingRows, copies: np.ndarray | None = None) -> tuple[TrainingRows, np.ndarray]:
    """Split a fold's training rows into rows to fit on and rows to judge by.

    With `copies`, from `first_copies`, equal rows stay on one side, unless too few rows differ to hold a share out.
    """
    if len(fold.rows) < 2:
        raise MlcllError("choosing a learning rate needs two training rows with evidence, got 1 sample; set lr")
    units = fold.rows if copies is None else copies[fold.rows]
    if _HELD_OUT_SHARE * len(np.unique(units)) < 1:
        units = fold.rows
    order = generator(fold.seed, "selection").permutation(np.unique(units))
    held = np.isin(units, order[: max(1, round(_HELD_OUT_SHARE * len(order)))])
    return TrainingRows(fold.rows[~held], child_seed(fold.seed, "selection")), fold.rows[held]


def held_out_error(scores: np.ndarray, evidence: Evidence) -> float:
    """The marks' mean reciprocal rank, or else the answers' log loss, for logits (n, K). Infinite if they diverged."""
    if not np.isfinite(scores).all():
        return np.inf
    if evidence.marks.nnz:
        return float(mark_exposure(scores, evidence.mask).mean())
    shares = answer_shares(evidence).tocoo()
    logits = scores[shares.row, shares.col].astype(np.float64)
    return float((np.logaddexp(0, logits) - shares.data * logits).sum() / max(shares.nnz, 1))
