"""Test metrics after every epoch. They are recorded, and never reach the learner."""

from collections.abc import Callable, Sequence

import numpy as np

from mlcll.metrics.formulas import METRICS, all_metrics

CURVES = ("training_loss", *METRICS)


class CurveRecorder:
    """A `Watcher`. `values` is (curve, rate, fold, epoch), with NaN where a model had diverged."""

    def __init__(
        self,
        labels: np.ndarray,
        rows: Sequence[np.ndarray],
        shape: tuple[int, int],
        set_rule: Callable[[np.ndarray], np.ndarray],
        on_epoch: Callable[[int, int, np.ndarray], None],
    ) -> None:
        """`shape` is (rates, epochs). `on_epoch(rate, epoch, values)` is called once all folds are in."""
        self.rows = rows
        self.values = np.full((len(CURVES), shape[0], len(rows), shape[1]), np.nan)
        self._truth = [labels[own] for own in rows]
        self._folds_seen = np.zeros(shape, dtype=int)
        self._set_rule, self._on_epoch = set_rule, on_epoch

    def observe(self, group: int, members: slice, epoch: int, loss: np.ndarray, logits: np.ndarray) -> None:
        rates = np.arange(members.start, members.stop)
        finite = np.isfinite(logits).all((1, 2))
        if finite.any():
            sound = logits if finite.all() else logits[finite]
            metrics = all_metrics(sound, self._set_rule(sound), self._truth[group])
            self.values[:, rates[finite], group, epoch] = [loss[finite], *metrics.values()]
        self._folds_seen[rates, epoch] += 1
        for rate in rates[self._folds_seen[rates, epoch] == len(self.rows)]:
            self._on_epoch(rate, epoch, self.values[:, rate, :, epoch])


def oracle_choice(average_precision: np.ndarray) -> list[tuple[int, int]]:
    """From (rate, fold, epoch) test figures, each fold's best rate and epoch, as indices."""
    by_fold = np.nan_to_num(average_precision, nan=-1).swapaxes(0, 1)
    return [divmod(int(fold.argmax()), fold.shape[1]) for fold in by_fold]
