"""Running jobs: annotate the data, train on every fold, and score."""

import dataclasses
import time
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mlcll.core.collector import import_large
from mlcll.core.errors import MlcllWarning
from mlcll.core.tables import SupervisedTable
from mlcll.experiment.boards import Boards
from mlcll.experiment.curves import CURVES, curve_point
from mlcll.experiment.job import Job
from mlcll.experiment.results import Results, built_method, curve_recorder
from mlcll.experiment.task import Task
from mlcll.experiment.trials import chosen_scalings
from mlcll.methods.base import Method
from mlcll.methods.gradient import GradientMethod, SharedStack
from mlcll.methods.with_scaling import ScaledByFold, ScaledScorer, scaled
from mlcll.store import Record, Store
from mlcll.validation.crossfit import out_of_fold


@contextmanager
def _noting_warnings(*lists: list[str]) -> Iterator[None]:
    """Add the warnings that the block raises to each of these lists, in place of showing them."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", MlcllWarning)
        yield
    for messages in lists:
        messages += [str(warning.message) for warning in raised]


def sharing_key(job: Job) -> Hashable:
    """Return a key that is equal for jobs which `run_jobs` can run together.

    Losses can share a stack. The supervised ceiling ignores the evidence, so one run serves several annotations.
    """
    common = job.data_hash, job.dataset["name"], job.protocol, job.seed, job.scaling
    if job.method.scalings_to_choose:
        return object()
    if job.method.is_oracle:
        return *common, job.annotation.labels, repr(job.settings["method"])
    if job.method.group == "loss" and not job.engine and isinstance(method := built_method(job), GradientMethod):
        return *common, job.annotation, method.stack_key
    return object()


def _fitted(results: Results, method: Method, watcher: Any = None) -> Iterator[tuple[Any, np.ndarray]]:
    """Train the method on each fold in turn, and yield the model with its scores for the test rows."""
    job = results.job
    task = results.task
    table = task.training_table
    method = scaled(method, job.scaling)
    if results.scalings:
        by_seed = {fold.train.seed: scaling for fold, scaling in zip(task.folds, results.scalings, strict=True)}
        method = ScaledByFold(method, lambda fold: by_seed[fold.seed])
    fitted = out_of_fold(method, table, task.folds, watcher, task.audits)
    stack_shows_progress = job.method.is_trained and not job.engine
    # With None, tqdm shows its bar only on a terminal.
    hidden = True if stack_shows_progress or not job.training.hardware.progress else None
    return iter(tqdm(fitted, total=len(task.folds), unit="fold", leave=False, disable=hidden))


def _fit_alone(results: Results, store: Store) -> None:
    """Train and score one job, with either engine."""
    job = results.job
    task = results.task
    method = results.method
    results.scalings = chosen_scalings(job, task, store)
    if not job.engine:
        for scorer, scores in _fitted(results, method, curve_recorder([results])):
            results.add(scorer, scores)
        return
    from mlcll.experiment.fits import LightningFits

    assert isinstance(method, GradientMethod)
    measures = [partial(curve_point, task.table.labels[fold.test]) for fold in task.folds]
    fits = LightningFits(
        method, job, job.engine, task.folds, measures, store.checkpoints(job.job_id), results.has_curves
    )
    for scorer, scores in _fitted(results, fits):
        results.add(scorer, scores)
        results.folds[-1]["epoch"] = fits.epochs[-1]
    if results.has_curves:
        results.curves = fits.curves
        results.learning_rates = fits.learning_rates


def _fit_in_one_stack(stacked: Sequence[Results]) -> list[list[str]]:
    """Train several losses together and score them. Return the warnings of each."""
    shared = SharedStack([results.method for results in stacked])  # type: ignore[misc]
    for fitted, scores_by_job in _fitted(stacked[0], shared, curve_recorder(stacked)):
        scorers: Any = fitted.inner if isinstance(fitted, ScaledScorer) else fitted
        for results, scorer, scores in zip(stacked, scorers.members, scores_by_job, strict=True):
            if isinstance(fitted, ScaledScorer):
                scorer = dataclasses.replace(fitted, inner=scorer)
            results.add(scorer, scores)
    return shared.warnings


def _record(job: Job, source: SupervisedTable, table: SupervisedTable, **results: Any) -> Record:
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
        dropped_rows=len(source.labels) - len(table.labels),
        **results,
    )


def run_jobs(jobs: Sequence[Job], source: SupervisedTable, folder: Path, boards: Path | None = None) -> list[Record]:
    """Run jobs that have the same `sharing_key`, and return their records.

    Weights and checkpoints go under `folder`. So do the TensorBoard curves, unless `boards` names another folder.
    """
    first = jobs[0]
    store = Store(folder)
    warnings_by_job: list[list[str]] = [[] for _ in jobs]
    if first.method.is_trained:
        import_large("mlcll.stack.training")  # so that this slow import is not counted in the job's time
    started = time.perf_counter()
    outcomes = []
    with ExitStack() as open_boards:
        with _noting_warnings(*warnings_by_job):
            task = Task.of(first, source)
            results_by_job = []
            for job in jobs:
                curve_names = CURVES if job.method.is_trained else CURVES[1:]
                board = open_boards.enter_context(Boards(boards or folder, job, curve_names))
                weights = store.weights(job.job_id) if job.protocol.keep_weights else None
                results_by_job.append(Results(job, task, board, weights))
            if len(jobs) == 1 or first.method.is_oracle:
                _fit_alone(results_by_job[0], store)
                for results in results_by_job[1:]:
                    results.folds = results_by_job[0].folds
                    results.curves = results_by_job[0].curves
            else:
                for messages, stack_warnings in zip(warnings_by_job, _fit_in_one_stack(results_by_job), strict=True):
                    messages += stack_warnings
        for results, messages in zip(results_by_job, warnings_by_job, strict=True):
            with _noting_warnings(messages):
                outcomes.append(results.outcome())
    # A stack's time is divided among its jobs. The ceiling is trained once, and each of its records shows that time.
    seconds = round((time.perf_counter() - started) / (1 if first.method.is_oracle else len(jobs)), 2)
    return [
        _record(job, source, task.table, warnings=list(dict.fromkeys(messages)), seconds=seconds, **outcome)
        for job, outcome, messages in zip(jobs, outcomes, warnings_by_job, strict=True)
    ]
