"""`sweep.py` and `mlcll sweep`: plan every job, run the unfinished ones here or through a launcher, report."""

import dataclasses
import re
import shutil
import sys
from collections.abc import Sequence
from itertools import product

import yaml
from joblib import cpu_count
from omegaconf import DictConfig, OmegaConf

from mlcll.cli.console import plain_messages
from mlcll.cli.hydra_app import axis_values, compose, run_task, settings_and_flags
from mlcll.cli.launchers import threads_per_job
from mlcll.cli.settings import read_config
from mlcll.cli.sweep_plan import Sweep, plan_sweep
from mlcll.core.collector import collector_paused
from mlcll.core.conf import CONF_DIR
from mlcll.core.errors import MlcllError, listed
from mlcll.experiment.job import Job
from mlcll.experiment.plan import dropped_notes
from mlcll.experiment.pool import run_batches
from mlcll.experiment.worker import Worker, batched
from mlcll.report.build import write_report

JOBS_FAILED = 1


def _most_processes(worker: Worker) -> int | None:
    """Return the limit on processes when training on GPUs, or None on the CPU.

    It is one for each GPU and one for the other methods, since more would compete for a GPU's memory.
    """
    trained = [batch[0].training.hardware for batch in worker.batches if batch[0].method.is_trained]
    if not trained or trained[0].accelerator == "cpu":
        return None
    import torch

    count = torch.cuda.device_count()
    return len(worker.gpus or range(count)) + 1 if count else None


def _launch(sweep: Sweep, pending: list[Job], arguments: Sequence[str]) -> None:
    """Run the pending jobs, on this machine or through a Hydra launcher."""
    config = sweep.config
    store = sweep.store
    cores = cpu_count()
    worker = Worker(store, batched(pending), config["force"], config["threads"], sweep.gpus, sweep.import_paths)
    for job in pending:
        # Written in advance, since a process that is killed can leave no message.
        store.save_failure(job.job_id, "it did not finish: its process was stopped or killed")
        if config["force"]:
            shutil.rmtree(store.checkpoints(job.job_id), ignore_errors=True)
    if sweep.launcher["_target_"].endswith(".BasicLauncher"):
        one_at_a_time = "hydra/launcher=basic" in arguments
        run_batches(worker, cores, 1 if one_at_a_time else _most_processes(worker))
        return
    count = len(worker.batches)
    worker = dataclasses.replace(worker, threads=worker.threads or threads_per_job(sweep.launcher, count, cores))

    def work(composed: DictConfig) -> None:
        worker(composed.job)

    try:
        run_task("sweep", work, [f"++job=range(0,{count})", *arguments, "--multirun"])
    except Exception as error:  # such as a killed worker; the finished jobs are already saved
        sweep.failures.append(f"the launcher stopped: {' '.join(str(error).split())}")


def _run(sweep: Sweep, arguments: Sequence[str], axes: Sequence[str]) -> None:
    """Run the jobs that have no record yet, and then report on them all."""
    store = sweep.store
    store.write_config("".join(f"# An axis: {axis}\n" for axis in axes) + OmegaConf.to_yaml(sweep.config))
    store.make_current(job.identity for job in sweep.jobs)
    for note in dict.fromkeys(sweep.notes):
        print(note)
    pending = [job for job in sweep.jobs if sweep.config["force"] or not store.load(job.job_id)]
    print(f"{len(sweep.jobs)} jobs: {len(sweep.jobs) - len(pending)} already done, {len(pending)} to run", flush=True)
    if pending:
        _launch(sweep, pending, arguments)
    for job in pending:
        if (sweep.config["force"] or not store.load(job.job_id)) and (cause := store.failure(job.job_id)):
            sweep.failures.append(f"{job}: {cause} (details: jobs/{job.job_id}.failed)")
    _report(sweep)


def _report(sweep: Sweep) -> None:
    """Write the results and the report, and list what is missing or failed."""
    store = sweep.store
    for name, cause in sweep.missing.items():
        print(f"missing: {name}: {cause}")
    store.write_results()
    finished = [record for job in sweep.jobs if (record := store.load(job.job_id))]
    if finished:
        for note in dropped_notes(finished):
            print(note)
        if any(record.warnings for record in finished):
            print("Some jobs raised warnings; the report lists them.")
        print(f"Report: {write_report(store.folder)}")
    elif not sweep.failures:
        raise MlcllError(f"none of the datasets is on disk or could be downloaded: {listed(sweep.missing)}")
    for failure in dict.fromkeys(sweep.failures):
        print(f"failed: {failure}", file=sys.stderr)
    if sweep.failures:
        sys.exit(JOBS_FAILED)


def _axes(settings: Sequence[str]) -> list[list[str]]:
    """Return the values of each setting, which are several if it was given with commas."""
    axes = [axis_values(setting) for setting in settings]
    for setting, values in zip(settings, axes, strict=True):
        if len(values) > 1 and re.match(r"\+*(hydra|(output_dir|force|threads|gpus)=)", setting):
            raise MlcllError(
                f"{setting}: this setting holds for the whole sweep; write a list as [a,b], or quote a comma"
            )
    return axes


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `sweep.py` with these arguments, or with those of the command line."""
    given = sys.argv[1:] if arguments is None else arguments
    # A sweep is always a multirun, so that flag is accepted and changes nothing.
    settings, flags = settings_and_flags([argument for argument in given if argument not in ("-m", "--multirun")])
    planned: list[Sweep] = []

    def plan(composed: DictConfig) -> None:
        default_methods = yaml.safe_load((CONF_DIR / "sweep.yaml").read_text(encoding="utf-8"))["methods"]
        names_methods = composed.methods != default_methods or any(
            setting.startswith("methods=") for setting in settings
        )
        with plain_messages(), collector_paused():  # plain_messages exits before Hydra can add a line to an error
            configs = [read_config(composed, "sweep", first_combination)]
            configs += [compose("sweep", combination) for combination in other_combinations]
            planned.append(plan_sweep(configs, names_methods))

    with plain_messages():
        if any(re.match(r"hydra/sweeper=(?!basic$)", setting) for setting in settings):
            raise MlcllError("sweep.py runs a grid; for another sweeper, use train.py -m")
        first_combination, *other_combinations = product(*_axes(settings))
        run_task("sweep", plan, [*first_combination, *flags])
        if planned:  # nothing is planned after --help or --cfg
            axes = [setting for setting in settings if setting not in first_combination]
            _run(planned[0], [*first_combination, *flags], axes)
