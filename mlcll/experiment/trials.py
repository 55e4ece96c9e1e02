"""Fits on four fifths of each fold's training rows, judged by the evidence on the rest: no true label, no test row."""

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
from mlcll.features.near_copies import copy_groups
from mlcll.methods.base import Method
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.with_scaling import scaled
from mlcll.store import Store
from mlcll.training.selection import held_out_error, hold_out
from mlcll.validation.crossfit import out_of_fold


def _method(job: Job, folds: list[Fold], folder: Path) -> Method:
    method = built_method(job)
    if not isinstance(method, GradientMethod):
        return method
    method = dataclasses.replace(method, selects=True)
    if not job.engine:
        return method
    from mlcll.experiment.fits import LightningFits

    return LightningFits(method, job, job.engine, folds, [], folder)


def held_out_errors(job: Job, task: Task, scaling: str, store: Store) -> np.ndarray:
    """For each fold. They are infinite if training diverged."""
    copies = copy_groups(task.table.features) if job.protocol.group_repeats else None
    folds = [Fold(*hold_out(fold.train.informed(task.evidence), copies)) for fold in task.folds]
    method = scaled(_method(job, folds, store.checkpoints(job.job_id).with_name(f"{job.job_id}-{scaling}")), scaling)
    with warnings.catch_warnings(action="ignore", category=MlcllWarning):  # the real fit raises those that matter
        try:
            fitted = out_of_fold(method, task.training_table, folds, None, task.audits)
            scores = [own for _, own in fitted]
        except DivergedError:
            return np.full(len(folds), np.inf)
    return np.array(
        [held_out_error(own, task.evidence.take(fold.test)) for own, fold in zip(scores, folds, strict=True)]
    )


def chosen_scalings(job: Job, task: Task, store: Store) -> list[str]:
    """For each fold, if the job is to choose them."""
    if not (scalings := job.method.scalings_to_choose):
        return []
    errors = np.array([held_out_errors(job, task, scaling, store) for scaling in scalings])
    return [scalings[best] for best in errors.argmin(0)]


def held_out_score(job: Job, source: SupervisedTable, store: Store) -> float:
    """What a sweeper minimises."""
    if job.method.is_oracle:
        raise MlcllError(f"{job.method.name} sees the true labels, so there is no held-out score to search by")
    task = Task.of(job, source)
    scalings = job.method.scalings_to_choose or [job.scaling]
    return float(np.min([held_out_errors(job, task, scaling, store) for scaling in scalings], axis=0).mean())
