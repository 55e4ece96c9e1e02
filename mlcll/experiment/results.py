"""A job's task, and its metrics against the true labels as its folds come in."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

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
    method = job.method.build(job.training)
    if isinstance(method, GradientMethod):
        return dataclasses.replace(
            method, selects=job.protocol.selection != "oracle", group_repeats=job.protocol.group_repeats
        )
    return (
        dataclasses.replace(method, group_repeats=job.protocol.group_repeats) if isinstance(method, Tuned) else method
    )


class Results:
    """One job's metrics, as its folds come in."""

    def __init__(self, job: Job, task: Task, boards: Boards, weights: Path | None) -> None:
        self.job = job
        self.task = task
        self.boards = boards
        self._weights = weights
        self.method = built_method(job)
        self.picks_on_test = isinstance(self.method, GradientMethod) and not self.method.selects
        self.has_curves = isinstance(self.method, GradientMethod) and (job.protocol.curves or self.picks_on_test)
        self.curves: np.ndarray | None = None  # (curve, rate, fold, epoch)
        self.learning_rates: np.ndarray | None = None  # (rate, fold, epoch), where a scheduler alone knows them
        self.scalings: list[str] = []  # by fold, if they were chosen
        self.folds: list[dict[str, Any]] = []
        self._gains: list[Gains] = []

    def add(self, scorer: Scorer, scores: np.ndarray) -> None:
        index = len(self.folds)
        table = self.task.table
        fold = self.task.folds[index]
        inner = scorer.inner if isinstance(scorer, ScaledScorer) else scorer
        truth = table.labels[fold.test]
        tuned = dict(getattr(inner, "tuned", ()))
        tuned |= {"scaling": self.scalings[index]} if self.scalings else {}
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
        # Held-out marks cannot judge a model that an audit has rightly taught to distrust them.
        is_unjudged = self.task.audits or not self.task.evidence.informed[fold.test].any()
        if not (self.picks_on_test or self.job.method.is_oracle or is_unjudged or self.job.method.name == "floor"):
            self._gains.append(fold_gains(scorer, scores, self.task.evidence, fold))
        if self._weights and isinstance(inner, NetworkScorer | TorchScorer) and not self.picks_on_test:
            self.task.fold_model(fold, scorer).save(self._weights / f"fold{index}.npz")

    def _schedule(self, fold: dict[str, Any], epochs: np.ndarray) -> list[float]:
        tuned = {key: value for key, value in fold["tuned"].items() if key in ("epochs", "gamma")}
        settings = getattr(self.method, "settings", self.job.training).replace(**tuned)
        return [fold["lr"] * settings.rate_factor(epoch) for epoch in epochs.tolist()]

    def _draw_selected(self, curves: np.ndarray, folds: Sequence[dict[str, Any]]) -> None:
        """Each fold at the rate that was selected for it, and level from the epoch at which it stopped."""
        rates = [self.job.training.rates.index(fold["lr"]) for fold in folds]
        selected = curves[:, rates, np.arange(len(rates))]
        last = np.isfinite(selected[1]).cumsum(1).argmax(1)
        drawn = np.arange(last.max() + 1)
        epochs = np.minimum(drawn, last[:, None])
        if self.job.engine or len(self.job.training.rates) > 1:  # the stack draws a lone rate as it trains
            self.boards.write(None, drawn, np.take_along_axis(selected, epochs[None], axis=2))
        if self.learning_rates is None:
            schedules = np.array(list(map(self._schedule, folds, epochs)))
        else:
            schedules = np.take_along_axis(self.learning_rates[rates, np.arange(len(rates))], epochs, axis=1)
        self.boards.write(None, drawn, schedules[None], ["learning_rate"])

    def _oracle_folds(self, values: np.ndarray) -> list[dict[str, Any]]:
        return [
            {"fold": fold, "lr": self.job.training.rates[rate], "epoch": epoch + 1, "tuned": self.folds[fold]["tuned"]}
            | {name: float(values[CURVES.index(name), rate, fold, epoch]) for name in METRICS}
            for fold, (rate, epoch) in enumerate(oracle_choice(values[CURVES.index("average_precision")]))
        ]

    def outcome(self) -> dict[str, Any]:
        """The record's selection, folds, curves and check."""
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
            level = [[f[name] for f in self.folds] for name in CURVES[1:]]
            self.boards.write(None, ends, np.array(level, dtype=float)[..., None].repeat(len(ends), axis=2))
        self.boards.finish(outcome["folds"])
        return outcome


def curve_recorder(each: Sequence[Results]) -> CurveRecorder | None:
    """One for the jobs of a stack, which fills in each one's `curves`."""
    first = each[0]
    n_rates = len(each[0].job.training.rates)
    if not first.has_curves:
        return None
    methods: list[Any] = [results.method for results in each]

    def write(member: int, epochs: np.ndarray, values: np.ndarray) -> None:
        each[member // n_rates].boards.write(member % n_rates, epochs, values)

    rows = [fold.test for fold in first.task.folds]
    rules = [own.set_rule for own in methods for _ in range(n_rates)]
    recorder = CurveRecorder(first.task.table.labels, rows, rules, methods[0].most_epochs, write)
    for results, own in zip(each, np.split(recorder.values, len(each), axis=1), strict=True):
        results.curves = own
    return recorder
