"""Trials, which choose a scaling and give a sweeper its score.

A trial trains on four fifths of a fold's training rows, and is judged by the evidence on the other fifth.
It uses no true label and no test row.
"""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

from mlcll.core.errors import DivergedError, MlcllError, MlcllWarning
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.folds import Fold
from mlcll.experiment.job import Job
from mlcll.experiment.results import built_method
from mlcll.experiment.task import Task
from mlcll.methods.base import Method
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.with_scaling import scaled
from mlcll.store import Store
from mlcll.training.selection import held_out_error, hold_out
from mlcll.validation.crossfit import out_of_fold


def _trial_method(job: Job, folds: list[Fold], folder: Path) -> Method:
    method = built_method(job)
    if not isinstance(method, GradientMethod):
        return method
    method = dataclasses.replace(method, selects=True)
    if not job.engine:
        return method
    from mlcll.experiment.fits import LightningFits

    return LightningFits(method, job, job.engine, folds, [], folder)


def held_out_errors(job: Job, task: Task, scaling: str, store: Store) -> np.ndarray:
    """Return each fold's error on held-out evidence with this scaling. All are infinite if training diverged."""
    folds = [Fold(*hold_out(fold.train.informed(task.evidence), task.copy_groups)) for fold in task.folds]
    checkpoints = store.checkpoints(job.job_id).with_name(f"{job.job_id}-{scaling}")
    method = scaled(_trial_method(job, folds, checkpoints), scaling)
    # The final training run raises the warnings that matter.
    with warnings.catch_warnings(action="ignore", category=MlcllWarning):
        try:
            fitted = out_of_fold(method, task.training_table, folds, None, task.audits)
            scores_by_fold = [scores for _, scores in fitted]
        except DivergedError:
            return np.full(len(folds), np.inf)
    pairs = zip(scores_by_fold, folds, strict=True)
    return np.array([held_out_error(scores, task.evidence.take(fold.test)) for scores, fold in pairs])


def chosen_scalings(job: Job, task: Task, store: Store) -> list[str]:
    """Return the best scaling for each fold, or an empty list if the job has no `choose.scaling`."""
    if not (scalings := job.method.scalings_to_choose):
        return []
    errors = np.array([held_out_errors(job, task, scaling, store) for scaling in scalings])
    return [scalings[best] for best in errors.argmin(0)]


def held_out_score(job: Job, source: SupervisedTable, store: Store) -> float:
    """Return the mean error on held-out evidence, which a sweeper such as Optuna's minimises."""
    if job.method.is_oracle:
        raise MlcllError(f"{job.method.name} sees the true labels, so there is no held-out score to search by")
    task = Task.of(job, source)
    scalings = job.method.scalings_to_choose or [job.scaling]
    return float(np.min([held_out_errors(job, task, scaling, store) for scaling in scalings], axis=0).mean())
