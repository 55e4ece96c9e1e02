"""Running jobs: annotate, fit on every fold, score."""

import dataclasses
import time
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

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
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", MlcllWarning)
        yield
    for messages in lists:
        messages += [str(warning.message) for warning in raised]


def sharing_key(job: Job) -> Hashable:
    """Equal for jobs that `run_jobs` can take shared: losses in one stack, or one ceiling for several annotations."""
    common = job.data_hash, job.dataset["name"], job.protocol, job.seed, job.scaling
    if job.method.scalings_to_choose:
        return object()
    if job.method.is_oracle:
        return *common, job.annotation.labels, repr(job.settings["method"])
    if job.method.group == "loss" and not job.engine and isinstance(method := built_method(job), GradientMethod):
        return *common, job.annotation, method.stack_key
    return object()


def _fitted(results: Results, method: Method, watcher: Any = None) -> Iterator[tuple[Any, np.ndarray]]:
    job = results.job
    task = results.task
    table = task.training_table
    method = scaled(method, job.scaling)
    if results.scalings:
        by_seed = {fold.train.seed: scaling for fold, scaling in zip(task.folds, results.scalings, strict=True)}
        method = ScaledByFold(method, lambda fold: by_seed[fold.seed])
    fitted = out_of_fold(method, table, task.folds, watcher, task.audits)
    has_own_bar = job.method.is_trained and not job.engine
    # None: shown on a terminal only
    hidden = True if has_own_bar or not job.training.hardware.progress else None
    return iter(tqdm(fitted, total=len(task.folds), unit="fold", leave=False, disable=hidden))


def _fit_alone(results: Results, store: Store) -> None:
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


def _fit_in_one_stack(each: Sequence[Results]) -> list[list[str]]:
    """Gives each job's own warnings."""
    shared = SharedStack([results.method for results in each])  # type: ignore[misc]
    for fitted, scores in _fitted(each[0], shared, curve_recorder(each)):
        scorers: Any = fitted.inner if isinstance(fitted, ScaledScorer) else fitted
        for results, scorer, own in zip(each, scorers.each, scores, strict=True):
            results.add(dataclasses.replace(fitted, inner=scorer) if fitted is not scorers else scorer, own)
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
    """Jobs of one `sharing_key`. Weights and curves go under `folder`, unless `boards` is given for the curves."""
    first, store, raised = jobs[0], Store(folder), [[] for _ in jobs]  # type: ignore[var-annotated]
    if first.method.is_trained:
        import_module("mlcll.stack.training")  # before the clock starts
    started = time.perf_counter()
    outcomes = []
    with ExitStack() as open_boards:
        with _noting_warnings(*raised):
            task = Task.of(first, source)
            each = []
            for job in jobs:
                board = open_boards.enter_context(
                    Boards(boards or folder, job, CURVES if job.method.is_trained else CURVES[1:])
                )
                each.append(Results(job, task, board, store.weights(job.job_id) if job.protocol.keep_weights else None))
            if len(jobs) == 1 or first.method.is_oracle:
                _fit_alone(each[0], store)
                for results in each[1:]:
                    results.folds = each[0].folds
                    results.curves = each[0].curves
            else:
                for messages, own in zip(raised, _fit_in_one_stack(each), strict=True):
                    messages += own
        for results, messages in zip(each, raised, strict=True):
            with _noting_warnings(messages):
                outcomes.append(results.outcome())
    # A stack's time is shared among its jobs. The ceiling is one fit, whose whole time each of its records shows.
    seconds = round((time.perf_counter() - started) / (1 if first.method.is_oracle else len(jobs)), 2)
    return [
        _record(job, source, task.table, warnings=list(dict.fromkeys(messages)), seconds=seconds, **outcome)
        for job, outcome, messages in zip(jobs, outcomes, raised, strict=True)
    ]
