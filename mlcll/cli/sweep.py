"""`sweep.py` and `mlcll sweep`: plan every job, hand the unfinished ones to a Hydra launcher, report."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from mlcll.cli.console import plain_messages
from mlcll.cli.hydra_app import group_entry, plain, run_task, user_folders
from mlcll.core.errors import MlcllError, listed, require_integer
from mlcll.core.files import write_text
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.download import MissingDataError
from mlcll.experiment.job import Job
from mlcll.experiment.plan import (
    import_from,
    named_dataset,
    plan_jobs,
    training_settings,
    variants,
    with_common_settings,
)
from mlcll.experiment.worker import Worker, available_cores
from mlcll.methods.registry import MethodSpec, find_method
from mlcll.report.build import write_report
from mlcll.stack.settings import resolve_accelerator
from mlcll.store import Store

JOBS_FAILED = 1


@dataclass
class _Sweep:
    config: dict[str, Any]
    launcher: dict[str, Any]
    import_paths: list[Path]
    store: Store
    jobs: list[Job] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


def _as_list(config: dict[str, Any], key: str) -> list[Any]:
    values = config[key] if isinstance(config[key], list) else [config[key]]
    if not values:
        raise MlcllError(f"{key} is empty; give a list such as {key}=[a,b]")
    return values


def _methods(config: dict[str, Any]) -> list[MethodSpec]:
    names = list(dict.fromkeys(["floor", *_as_list(config, "methods"), *(["supervised"] * bool(config["ceiling"]))]))
    for name, settings in config["settings"].items():
        if name not in names or not isinstance(settings, dict):
            raise MlcllError(f"settings.{name} must hold settings of one of the methods {listed(names)}")
    specs = (with_common_settings(find_method(name, user_folders(), group_entry), config) for name in names)
    return [variant for spec in specs for variant in variants(spec, config["settings"].get(spec.name, {}))]


def _datasets(config: dict[str, Any]) -> list[dict[str, Any]]:
    # `dataset` holds the settings of dataset=file, which the list calls "file".
    if "path" not in config["dataset"]:
        raise MlcllError(f"a sweep takes a list: datasets=[{config['dataset']['name']}]")
    if config["dataset"]["path"] and "file" not in _as_list(config, "datasets"):
        raise MlcllError("dataset.path is used only if datasets has the entry file, as in datasets=[file]")
    entries = (
        config["dataset"] if name == "file" else group_entry("dataset", name) for name in _as_list(config, "datasets")
    )
    return list(map(named_dataset, entries))


def _plan(composed: DictConfig) -> _Sweep:
    config, state = plain(composed), HydraConfig.get()
    sweep = _Sweep(
        config, plain(state.launcher), [Path.cwd(), *user_folders()], Store(Path(str(config["output_dir"])).resolve())
    )
    import_from(sweep.import_paths)
    methods, hardware = _methods(config), training_settings(config).hardware
    if hardware.accelerator == "gpu" and "Slurm" not in sweep.launcher["_target_"]:
        resolve_accelerator(hardware)
    for dataset in _datasets(config):
        try:
            table = load_dataset(dataset, config["data_dir"])
        except MissingDataError as error:
            sweep.missing[dataset["name"]] = str(error)
        except MlcllError as error:
            sweep.failures.append(f"dataset={dataset['name']}: {error}")
        else:
            sweep.jobs += plan_jobs(config, dataset, table, methods, _as_list(config, "seeds"))
        if "files" in dataset:
            sweep.store.note_missing(dataset["name"], dataset["name"] in sweep.missing)
    return sweep


def threads_per_job(launcher: dict[str, Any], n_jobs: int, cores: int) -> int | None:
    """Each job's share of the cores, or None where a job has the machine to itself."""
    target = launcher["_target_"]
    if "Slurm" in target:
        return launcher.get("cpus_per_task") or 1
    if "Joblib" in target:
        workers = launcher["n_jobs"] if launcher["n_jobs"] > 0 else cores + 1 + launcher["n_jobs"]
        return max(1, cores // max(1, min(workers, n_jobs)))
    # submitit_local starts every job at once.
    return max(1, cores // n_jobs) if "submitit" in target else None


def _launch(sweep: _Sweep, pending: list[Job], arguments: Sequence[str]) -> None:
    config = sweep.config
    threads = config["threads"]
    if threads is not None:
        require_integer("threads", threads, 1)
    gpus = None if config["gpus"] is None else _as_list(config, "gpus")
    for gpu in gpus or ():
        require_integer("each of gpus", gpu, 0)
    threads = threads or threads_per_job(sweep.launcher, len(pending), available_cores())
    worker = Worker(sweep.store, pending, config["force"], threads, gpus, sweep.import_paths)
    for job in pending:
        sweep.store.save_failure(job.job_id, "it did not finish: its process was stopped or killed")

    def work(composed: DictConfig) -> None:
        worker(composed.job)

    try:
        # First in the list, because Hydra takes no setting after a flag.
        run_task("sweep", work, ["--multirun", f"++job=range(0,{len(pending)})", *_settings_first(arguments)])
    except Exception as error:  # the launcher's own, such as a killed worker; finished jobs are safe
        sweep.failures.append(f"the launcher stopped: {' '.join(str(error).split())}")


def _settings_first(arguments: Sequence[str]) -> list[str]:
    settings, flags = [], []
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            settings.append(argument)
        else:
            flags += [argument] if "=" in argument else [argument, next(remaining)]
    return settings + flags


def _run(sweep: _Sweep, arguments: Sequence[str]) -> None:
    store = sweep.store
    write_text(store.folder / "config.yaml", OmegaConf.to_yaml(sweep.config))
    store.make_current(job.identity for job in sweep.jobs)
    pending = [job for job in sweep.jobs if sweep.config["force"] or not store.load(job.job_id)]
    print(f"{len(sweep.jobs)} jobs: {len(sweep.jobs) - len(pending)} already done, {len(pending)} to run", flush=True)
    if pending:
        _launch(sweep, pending, arguments)
    for job in pending:
        if (sweep.config["force"] or not store.load(job.job_id)) and (cause := store.failure(job.job_id)):
            sweep.failures.append(f"{job}: {cause} (details: jobs/{job.job_id}.failed)")
    for name, cause in sweep.missing.items():
        print(f"missing: {name}: {cause}")
    store.write_results()
    if finished := [record for job in sweep.jobs if (record := store.load(job.job_id))]:
        if any(record.warnings for record in finished):
            print("Some jobs raised warnings; the report lists them.")
        print(f"Report: {write_report(store.folder)}")
    elif not sweep.failures:
        raise MlcllError(f"none of the datasets could be had: {listed(sweep.missing)}")
    for failure in sweep.failures:
        print(f"failed: {failure}", file=sys.stderr)
    if sweep.failures:
        sys.exit(JOBS_FAILED)


def main(arguments: Sequence[str] | None = None) -> None:
    # A sweep is always a multirun, so that flag is accepted and changes nothing.
    given = [a for a in (sys.argv[1:] if arguments is None else arguments) if a not in ("-m", "--multirun")]
    planned: list[_Sweep] = []

    def plan(composed: DictConfig) -> None:
        planned.append(_plan(composed))

    with plain_messages():
        run_task("sweep", plan, given)
        for sweep in planned:  # none after --help or --cfg
            _run(sweep, given)
