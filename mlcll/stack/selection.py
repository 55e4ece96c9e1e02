"""Choosing a learning rate with no true label: a good model ranks held-out marks low."""

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.seeds import child_seed, generator
from mlcll.datasets.folds import TrainingRows
from mlcll.metrics.formulas import mark_exposure

_HELD_OUT_SHARE = 0.2


def hold_out(fold: TrainingRows) -> tuple[TrainingRows, np.ndarray]:
    """Split a fold's training rows into rows to fit on and rows to judge by."""
    if len(fold.rows) < 2:
        raise MlcllError("choosing a learning rate needs two training rows with marks, got 1 sample; set lr")
    order = generator(fold.seed, "selection").permutation(fold.rows)
    held = max(1, round(_HELD_OUT_SHARE * len(order)))
    return TrainingRows(np.sort(order[held:]), child_seed(fold.seed, "selection")), np.sort(order[:held])


def held_out_error(scores: np.ndarray, mask: np.ndarray) -> float:
    return float(mark_exposure(scores, mask).mean()) if np.isfinite(scores).all() else np.inf
