"""Running one job: annotate, fit on every fold, score."""

import dataclasses
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mlcll.core.errors import MlcllWarning
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.folds import Fold, TrainingRows, make_folds
from mlcll.experiment.boards import Boards
from mlcll.experiment.curves import CURVES, CurveRecorder, oracle_choice
from mlcll.experiment.job import Job
from mlcll.methods.base import Method
from mlcll.methods.gradient import GradientMethod
from mlcll.metrics.formulas import METRICS, all_metrics, label_average_precision
from mlcll.store import Record
from mlcll.store.record import LABEL_MEAN
from mlcll.validation.advice import warn_about_evidence
from mlcll.validation.check import Check, fold_gains
from mlcll.validation.crossfit import out_of_fold


def _stored_curves(values: np.ndarray) -> dict[str, Any]:
    rounded = np.where(np.isfinite(values), values.round(4), None)  # type: ignore[call-overload]
    return dict(zip(CURVES, rounded.tolist(), strict=True))


def _oracle_results(values: np.ndarray, job: Job) -> list[dict[str, Any]]:
    return [
        {"fold": fold, "lr": job.training.rates[rate], "epoch": epoch + 1}
        | {name: float(values[CURVES.index(name), rate, fold, epoch]) for name in METRICS}
        for fold, (rate, epoch) in enumerate(oracle_choice(values[CURVES.index("average_precision")]))
    ]


def _audits(job: Job, table: SupervisedTable, evidence: Evidence) -> Callable[[TrainingRows], Evidence] | None:
    if not job.annotation.audit or job.method.is_oracle:
        return None
    return lambda fold: job.annotation.with_audit(evidence, table.labels, fold.rows, fold.seed)


def _fit_and_score(
    job: Job, method: Method, table: SupervisedTable, evidence: Evidence, folds: list[Fold], folder: Path
) -> dict[str, Any]:
    """The record's results: its selection, folds, curves and check."""
    picks_on_test = isinstance(method, GradientMethod) and job.protocol.selection == "oracle"
    recorder, results, gains = None, [], []
    with Boards(folder, job, CURVES if job.method.is_trained else METRICS) as boards:
        if isinstance(method, GradientMethod) and (job.protocol.curves or picks_on_test):
            shape = len(job.training.rates), job.training.epochs
            recorder = CurveRecorder(table.labels, [fold.test for fold in folds], shape, method.set_rule, boards.write)
            method = dataclasses.replace(method, selects=not picks_on_test)
        fitted = out_of_fold(
            method, EvidenceTable(table.features, evidence), folds, recorder, _audits(job, table, evidence)
        )
        has_own_bar = job.method.is_trained or None  # None: shown on a terminal only
        for index, (scorer, scores) in enumerate(
            tqdm(fitted, total=len(folds), unit="fold", leave=False, disable=has_own_bar)
        ):
            metrics = all_metrics(scores, scorer.sets(scores), table.labels[folds[index].test])
            epoch = job.training.epochs if job.method.is_trained else None
            results.append({"fold": index, "lr": getattr(scorer, "rate", None), "epoch": epoch})
            results[-1] |= {"cardinality": getattr(scorer, "cardinality", None)}
            results[-1] |= {name: float(value) for name, value in metrics.items()}
            results[-1] |= {LABEL_MEAN: label_average_precision(scores, table.labels[folds[index].test])}
            results[-1] |= {"findings": scorer.findings(table.label_names)}
            gains.append(fold_gains(scorer, scores, evidence, folds[index]))
        if not job.method.is_trained:  # one point, to set beside the curves
            boards.write(0, job.training.epochs - 1, np.array([[fold[name] for fold in results] for name in METRICS]))
    outcome = {"folds": results, "curves": _stored_curves(recorder.values) if recorder else {}}
    if recorder and picks_on_test:
        return outcome | {"selection": "oracle", "folds": _oracle_results(recorder.values, job)}
    if job.method.is_oracle:
        return outcome | {"selection": "oracle"}
    # Held-out marks cannot judge a model that an audit has rightly taught to distrust them.
    if job.method.name != "floor" and not job.annotation.audit:
        check = Check.from_gains(gains)
        check.warn_if_unproven()
        outcome["check"] = dataclasses.asdict(check)
    return outcome | {"selection": method.selection}


def run_job(job: Job, source: SupervisedTable, folder: Path) -> Record:
    """Curves go to TensorBoard under `folder`; our own warnings go into the record."""
    table, protocol = job.annotation.filter(source), job.protocol
    copies = first_copies(table.features) if protocol.group_repeats else None
    folds = make_folds(len(table.labels), protocol.folds, job.seed, protocol.shuffle, copies)[: protocol.max_folds]
    evidence = Evidence.of(~table.labels) if job.method.is_oracle else job.annotation.simulate(table, job.seed)
    method = job.method.build(job.training)
    started = time.perf_counter()
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", MlcllWarning)
        if not job.method.is_oracle:
            warn_about_evidence(evidence, table.label_names)
        outcome = _fit_and_score(job, method, table, evidence, folds, folder)
    return Record(
        job_id=job.job_id,
        config_id=job.config_id,
        settings_id=job.identity.settings_id,
        chosen=job.chosen,
        task_id=job.task_id,
        dataset=job.dataset["name"],
        annotation=job.annotation.name,
        method=job.method.name,
        model=job.model if job.method.is_trained else "",
        seed=job.seed,
        settings=job.settings,
        shape=[*table.features.shape, len(table.label_names)],
        warnings=list(dict.fromkeys(str(warning.message) for warning in raised)),
        seconds=round(time.perf_counter() - started, 2),
        dropped_rows=len(source.labels) - len(table.labels),
        **outcome,
    )
