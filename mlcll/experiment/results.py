"""Scores each fold's model against the true labels, and gathers what goes into the job's record."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.datasets.folds import Fold
from mlcll.experiment.boards import Boards
from mlcll.experiment.curves import CURVES, CurveRecorder, oracle_choice
from mlcll.experiment.job import Job
from mlcll.experiment.task import Task
from mlcll.experiment.weights import TorchScorer
from mlcll.methods.base import Method, Scorer
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.methods.tuning import Tuned
from mlcll.methods.with_scaling import ScaledScorer
from mlcll.metrics.formulas import METRICS, all_metrics, label_average_precision
from mlcll.store.record import LABEL_MEAN
from mlcll.validation.check import Check, Gains, fold_gains


def built_method(job: Job) -> Method:
    """Return the job's method, set to select its model as the job's protocol says."""
    method = job.method.build(job.training)
    protocol = job.protocol
    if isinstance(method, GradientMethod):
        return dataclasses.replace(method, selects=protocol.selection != "oracle", group_repeats=protocol.group_repeats)
    if isinstance(method, Tuned):
        return dataclasses.replace(method, group_repeats=protocol.group_repeats)
    return method


class Results:
    """Collects one job's metrics, a fold at a time."""

    def __init__(self, job: Job, task: Task, boards: Boards, weights: Path | None) -> None:
        self.job = job
        self.task = task
        self.boards = boards
        self._weights = weights
        self.method = built_method(job)
        self.picks_on_test = isinstance(self.method, GradientMethod) and not self.method.selects
        self.has_curves = isinstance(self.method, GradientMethod) and (job.protocol.curves or self.picks_on_test)
        self.curves: np.ndarray | None = None  # (curve, learning rate, fold, epoch)
        # What the Lightning engine's scheduler set, as (initial learning rate, fold, epoch).
        self.learning_rates: np.ndarray | None = None
        self.scalings: list[str] = []  # by fold, if they were chosen
        self.folds: list[dict[str, Any]] = []
        self._gains: list[Gains] = []

    def add(self, scorer: Scorer, scores: np.ndarray) -> None:
        """Score the next fold's model, given its scores for the test rows, and save its weights."""
        index = len(self.folds)
        table = self.task.table
        fold = self.task.folds[index]
        inner = scorer.inner if isinstance(scorer, ScaledScorer) else scorer
        truth = table.labels[fold.test]
        tuned = dict(getattr(inner, "tuned", ()))
        if self.scalings:
            tuned["scaling"] = self.scalings[index]
        metrics = all_metrics(scores, scorer.sets(scores), truth)
        if self.method.has_hamming_sets:
            metrics["hamming_loss"] = (scorer.sets_for("hamming", scores) != truth).mean()
        self.folds.append(
            {
                "fold": index,
                "lr": getattr(inner, "rate", None),
                "epoch": tuned.get("epochs", self.job.training.epochs) if self.job.method.is_trained else None,
                "cardinality": getattr(inner, "cardinality", None),
                **{name: float(value) for name, value in metrics.items()},
                LABEL_MEAN: label_average_precision(scores, truth),
                "findings": scorer.findings(table.label_names),
                "hamming_sets": self.method.has_hamming_sets,
                "tuned": tuned,
            }
        )
        if self._can_check(fold):
            self._gains.append(fold_gains(scorer, scores, self.task.evidence, fold))
        if self._weights and isinstance(inner, NetworkScorer | TorchScorer) and not self.picks_on_test:
            self.task.fold_model(fold, scorer).save(self._weights / f"fold{index}.npz")

    def _can_check(self, fold: Fold) -> bool:
        """Return whether the evidence on this fold's test rows can show if the model beats the floor."""
        if self.picks_on_test or self.job.method.is_oracle or self.job.method.name == "floor":
            return False
        # Held-out marks cannot judge a model that an audit has rightly taught to distrust them.
        return not self.task.audits and bool(self.task.evidence.informed[fold.test].any())

    def _schedule(self, fold: dict[str, Any], epochs: np.ndarray) -> list[float]:
        """Return the learning rate that the stack used for this fold in each of these epochs."""
        tuned = {key: value for key, value in fold["tuned"].items() if key in ("epochs", "gamma")}
        settings = getattr(self.method, "settings", self.job.training).replace(**tuned)
        return [fold["lr"] * settings.rate_factor(epoch) for epoch in epochs.tolist()]

    def _draw_selected(self, curves: np.ndarray, folds: Sequence[dict[str, Any]]) -> None:
        """Write each fold's curves at its selected learning rate. A fold that stopped early keeps its last value."""
        rates = [self.job.training.rates.index(fold["lr"]) for fold in folds]
        selected = curves[:, rates, np.arange(len(rates))]
        last_epochs = np.isfinite(selected[1]).cumsum(1).argmax(1)
        drawn = np.arange(last_epochs.max() + 1)
        epochs = np.minimum(drawn, last_epochs[:, None])
        if self.job.engine or len(self.job.training.rates) > 1:  # else the stack wrote them as it trained
            self.boards.write(None, drawn, np.take_along_axis(selected, epochs[None], axis=2))
        if self.learning_rates is None:
            schedules = np.array(list(map(self._schedule, folds, epochs)))
        else:
            schedules = np.take_along_axis(self.learning_rates[rates, np.arange(len(rates))], epochs, axis=1)
        self.boards.write(None, drawn, schedules[None], ["learning_rate"])

    def _oracle_folds(self, values: np.ndarray) -> list[dict[str, Any]]:
        """Return each fold's metrics at the learning rate and epoch with the best test average precision."""
        return [
            {"fold": fold, "lr": self.job.training.rates[rate], "epoch": epoch + 1, "tuned": self.folds[fold]["tuned"]}
            | {name: float(values[CURVES.index(name), rate, fold, epoch]) for name in METRICS}
            for fold, (rate, epoch) in enumerate(oracle_choice(values[CURVES.index("average_precision")]))
        ]

    def outcome(self) -> dict[str, Any]:
        """Finish the TensorBoard run, and return the record's selection, folds, curves and check."""
        is_oracle = self.picks_on_test or self.job.method.is_oracle
        outcome: dict[str, Any] = {"selection": "oracle" if is_oracle else self.method.selection, "folds": self.folds}
        if self.curves is not None:
            rounded = np.where(np.isfinite(self.curves), self.curves.round(4), None)  # type: ignore[call-overload]
            outcome["curves"] = dict(zip(CURVES, rounded.tolist(), strict=True))
            if self.picks_on_test:
                outcome["folds"] = self._oracle_folds(self.curves)
            self._draw_selected(self.curves, outcome["folds"])
        if self._gains:
            check = Check.from_gains(self._gains, self.task.near_misses)
            check.warn_if_unproven(is_simulated=True)
            outcome["check"] = dataclasses.asdict(check)
        if not self.job.method.is_trained:  # a level line, to set beside the curves
            ends = np.unique([0, self.job.training.epochs - 1])
            level = [[fold[name] for fold in self.folds] for name in CURVES[1:]]
            self.boards.write(None, ends, np.array(level, dtype=float)[..., None].repeat(len(ends), axis=2))
        self.boards.finish(outcome["folds"])
        return outcome


def curve_recorder(stacked: Sequence[Results]) -> CurveRecorder | None:
    """Return a recorder that fills in the `curves` of all the jobs in a stack, or None if they keep no curves."""
    first = stacked[0]
    if not first.has_curves:
        return None
    n_rates = len(first.job.training.rates)
    methods: list[Any] = [results.method for results in stacked]

    def write(member: int, epochs: np.ndarray, values: np.ndarray) -> None:
        job_index, rate_index = divmod(member, n_rates)
        stacked[job_index].boards.write(rate_index, epochs, values)

    rows = [fold.test for fold in first.task.folds]
    rules = [method.set_rule for method in methods for _ in range(n_rates)]
    recorder = CurveRecorder(first.task.table.labels, rows, rules, methods[0].most_epochs, write)
    for results, curves in zip(stacked, np.split(recorder.values, len(stacked), axis=1), strict=True):
        results.curves = curves  # a view, which fills as the recorder writes
    return recorder
