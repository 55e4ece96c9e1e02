"""Test metrics after every epoch. They are recorded, and never reach the learner."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mlcll.metrics.formulas import METRICS, all_metrics
from mlcll.training.set_rule import SetRule

CURVES = ("training_loss", *METRICS)


def curve_point(truth: np.ndarray, set_rule: SetRule, scores: np.ndarray) -> list[float]:
    """One model's metrics, or NaN if it has diverged."""
    if not np.isfinite(scores).all():
        return [np.nan] * len(METRICS)
    return [float(value) for value in all_metrics(scores, set_rule(scores), truth).values()]


class CurveRecorder:
    """A `Watcher`. `values` is (curve, rate, fold, epoch), with NaN where a model had diverged."""

    def __init__(
        self,
        labels: np.ndarray,
        rows: Sequence[np.ndarray],
        shape: tuple[int, int],
        set_rule: SetRule,
        on_epoch: Callable[[int, int, np.ndarray], None],
    ) -> None:
        """`shape` is (rates, epochs). `on_epoch(rate, epoch, values)` is called once all folds are in."""
        from mlcll.stack.kernel.metrics import RULES, stack_metrics  # late: other methods need no Numba

        self.rows = rows
        self.values = np.full((len(CURVES), shape[0], len(rows), shape[1]), np.nan)
        truths = (sparse.csr_array(labels[own]) for own in rows)
        self._truth = [(truth.indptr.astype(np.uint64), truth.indices.astype(np.uint32)) for truth in truths]
        self._folds_seen = np.zeros(shape, dtype=int)
        self._metrics, self._rule_names, self._rules = stack_metrics, RULES, [set_rule] * len(rows)
        self._on_epoch, self._lock = on_epoch, threading.Lock()

    def use_rule(self, group: int, rule: SetRule) -> None:
        self._rules[group] = rule

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        """Record one fold's epoch, from the losses (rates,) and the logits (rates, rows, K)."""
        with np.errstate(over="ignore"):  # beyond float32, a model counts as diverged
            logits = np.ascontiguousarray(logits, np.float32)
        metrics = np.full((len(METRICS), len(logits)), np.nan)
        rule = self._rules[group]
        self._metrics(logits, *self._truth[group], self._rule_names.index(rule.rule), float(rule.threshold), metrics)
        self.values[0, members, group, epoch] = np.where(np.isnan(metrics[0]), np.nan, loss)
        self.values[1:, members, group, epoch] = metrics
        with self._lock:
            for rate in range(members.start, members.stop):
                self._folds_seen[rate, epoch] += 1
                if self._folds_seen[rate, epoch] == len(self.rows):
                    self._on_epoch(rate, epoch, self.values[:, rate, :, epoch])


def oracle_choice(average_precision: np.ndarray) -> list[tuple[int, int]]:
    """From (rate, fold, epoch) test metrics, each fold's best rate and epoch, as indices."""
    by_fold = np.nan_to_num(average_precision, nan=-1).swapaxes(0, 1)
    return [divmod(int(fold.argmax()), fold.shape[1]) for fold in by_fold]
