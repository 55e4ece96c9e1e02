"""Test metrics after every epoch. They are recorded, and never reach the learner."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mlcll.metrics.formulas import METRICS, all_metrics, label_average_precisions
from mlcll.store.record import LABEL_MEAN
from mlcll.training.set_rule import RULES, SetRule

CURVES = ("training_loss", *METRICS, LABEL_MEAN)
# The stack measures LABEL_MEAN in only about this many epochs, as ranking the rows costs more than training on them.
_RANKED_EPOCHS = 20


def curve_point(truth: np.ndarray, set_rule: SetRule, scores: np.ndarray) -> list[float]:
    """Return one model's test metrics, which are all NaN if it has diverged."""
    if not np.isfinite(scores).all():
        return [np.nan] * len(CURVES[1:])
    values = *all_metrics(scores, set_rule(scores), truth).values(), *label_average_precisions(scores[None], truth)
    return list(map(float, values))


class CurveRecorder:
    """A `Watcher` that turns the stack's test scores into metrics.

    `values` is (curve, member, fold, epoch), with NaN where a model had diverged or was not measured.
    """

    def __init__(
        self,
        labels: np.ndarray,
        rows: Sequence[np.ndarray],
        set_rules: Sequence[SetRule],
        epochs: int,
        on_epochs: Callable[[int, np.ndarray, np.ndarray], None],
    ) -> None:
        """`rows` has each fold's test rows, and `set_rules` a rule for each member of the stack.

        `on_epochs(member, epochs, values)` is called with the epochs that every fold has completed.
        """
        self.rows = rows
        self._on_epochs = on_epochs
        self.values = np.full((len(CURVES), len(set_rules), len(rows), epochs), np.nan)
        self._truths = [sparse.csr_array(labels[test_rows]) for test_rows in rows]
        self._cells = [(truth.indptr.astype(np.uint64), truth.indices.astype(np.uint32)) for truth in self._truths]
        self._rules = np.tile([RULES.index(set_rule.rule) for set_rule in set_rules], (len(rows), 1))
        self._thresholds = np.tile([float(set_rule.threshold) for set_rule in set_rules], (len(rows), 1))
        self._is_new = np.zeros(self.values.shape[1:], dtype=bool)

    def use_rule(self, group: int, rule: SetRule) -> None:
        self._rules[group] = RULES.index(rule.rule)
        self._thresholds[group] = rule.threshold

    def _ranks_rows(self, epoch: int) -> bool:
        n_epochs = self.values.shape[-1]
        return epoch == 0 or (n_epochs - 1 - epoch) % math.ceil(n_epochs / _RANKED_EPOCHS) == 0

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        from mlcll.stack.kernel.metrics import stack_metrics  # imported here, as other methods need no Numba

        if logits.dtype != np.float32:
            with np.errstate(over="ignore"):  # beyond float32, a model counts as diverged
                logits = logits.astype(np.float32)
        point = np.full((len(CURVES), len(logits)), np.nan)
        rules = self._rules[group, members]
        stack_metrics(
            np.ascontiguousarray(logits), *self._cells[group], rules, self._thresholds[group, members], point[1:-1]
        )
        point[0] = loss
        if self._ranks_rows(epoch):
            point[-1] = label_average_precisions(np.nan_to_num(logits), self._truths[group].toarray())
        self.values[:, members, group, epoch] = point
        self._is_new[members, group, epoch] = True

    def publish(self) -> None:
        self.values[:, np.isnan(self.values[1])] = np.nan
        for member, is_new in enumerate(self._is_new):
            if len(epochs := np.flatnonzero(is_new.all(0))):
                is_new[:, epochs] = False
                self._on_epochs(member, epochs, self.values[:, member][..., epochs])


def oracle_choice(average_precision: np.ndarray) -> list[tuple[int, int]]:
    """Return the indices of each fold's best learning rate and epoch, from a (rate, fold, epoch) test metric."""
    by_fold = np.nan_to_num(average_precision, nan=-1).swapaxes(0, 1)
    return [divmod(int(fold.argmax()), fold.shape[1]) for fold in by_fold]
