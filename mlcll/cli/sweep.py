"""`sweep.py` and `mlcll sweep`: plan every job, run the unfinished ones here or through a launcher, report."""

import dataclasses
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.utils import instantiate
from joblib import cpu_count
from omegaconf import DictConfig, OmegaConf

from mlcll.cli.console import plain_messages
from mlcll.cli.hydra_app import (
    axis_values,
    collector_paused,
    compose,
    group_entry,
    plain,
    run_task,
    settings_and_flags,
    user_folders,
)
from mlcll.cli.launchers import threads_per_job
from mlcll.core.conf import CONF_DIR
from mlcll.core.errors import MlcllError, listed, require_integer
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.download import MissingDataError
from mlcll.experiment.engine import choose_engine
from mlcll.experiment.job import Job
from mlcll.experiment.plan import (
    annotations,
    combinations,
    distinct,
    dropped_note,
    import_from,
    input_files,
    named_dataset,
    plan_jobs,
    refusal,
    stand_ins,
    training_settings,
    with_common_settings,
)
from mlcll.experiment.pool import Pool
from mlcll.experiment.worker import Worker, batched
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
    names_methods: bool  # whether the user or a preset chose the methods
    gpus: list[int] | None = None
    jobs: list[Job] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # why a method cannot use some evidence, and its name
    notes: list[str] = field(default_factory=list)


def _as_list(config: dict[str, Any], key: str) -> list[Any]:
    values = config[key] if isinstance(config[key], list) else [config[key]]
    if not values:
        raise MlcllError(f"{key} is empty; give a list such as {key}=[a,b]")
    return values


def _variants(config: dict[str, Any], spec: MethodSpec) -> list[MethodSpec]:
    spec = with_common_settings(spec, config)
    return [spec.with_settings(own) for own in combinations(config["settings"].get(spec.name, {}))]


def _pairings(config: dict[str, Any], sweep: _Sweep) -> list[tuple[Annotation, list[MethodSpec]]]:
    """Each annotation, with the methods that can learn from it."""
    names = list(dict.fromkeys(["floor", *_as_list(config, "methods"), *(["supervised"] * bool(config["ceiling"]))]))
    for name, settings in config["settings"].items():
        if name not in names or not isinstance(settings, dict):
            raise MlcllError(f"settings.{name} must hold settings of one of the methods {listed(names)}")
    specs = [own for name in names for own in _variants(config, find_method(name, user_folders(), group_entry))]
    training, pairings = training_settings(config), []
    for annotation in annotations(config, partial(group_entry, "annotation")):
        causes = [refusal(spec, annotation, training) for spec in specs]
        able = [spec for spec, cause in zip(specs, causes, strict=True) if not cause]
        if any(causes) and not sweep.names_methods:
            others = stand_ins(annotation, training)
            able += [own for spec in others for own in _variants(config, spec)]
            sweep.notes.append(
                f"The default methods take only marks. For other evidence: {listed(s.name for s in others)}."
            )
        else:
            sweep.refused |= {cause: spec.name for spec, cause in zip(specs, causes, strict=True) if cause}
        pairings.append((annotation, able))
    return pairings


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


def _load(dataset: dict[str, Any], data_dir: str | None, sweep: _Sweep) -> SupervisedTable | None:
    table = None
    try:
        table = load_dataset(dataset, data_dir)
    except MissingDataError as error:
        sweep.missing[dataset["name"]] = str(error)
    except MlcllError as error:
        sweep.failures.append(f"dataset={dataset['name']}: {error}")
    if "files" in dataset:
        sweep.store.note_missing(dataset["name"], dataset["name"] in sweep.missing)
    return table


def _plan(configs: list[dict[str, Any]], names_methods: bool) -> _Sweep:
    """`configs` has one config for each combination of the settings that were given with commas."""
    store = Store(Path(str(configs[0]["output_dir"])).resolve())
    sweep = _Sweep(configs[0], plain(HydraConfig.get().launcher), [Path.cwd(), *user_folders()], store, names_methods)
    import_from(sweep.import_paths)
    store.require_writable(path for config in configs for entry in _datasets(config) for path in input_files(entry))
    if sweep.config["threads"] is not None:
        require_integer("threads", sweep.config["threads"], 1)
    sweep.gpus = _gpus(sweep.config)
    pairings = [_pairings(config, sweep) for config in configs]
    used = {spec.name for own in pairings for _, specs in own for spec in specs}
    if unusable := [cause for cause, name in sweep.refused.items() if name not in used]:
        raise MlcllError(f"{'; '.join(unusable)}; auto takes every kind of evidence")
    sweep.notes += [f"Skipped where it applies: {cause}." for cause in sweep.refused]
    for config, own in zip(configs, pairings, strict=True):
        hardware = training_settings(config).hardware
        engine = choose_engine(config, hardware, instantiate)
        if hardware.accelerator in ("gpu", "mps") and "Slurm" not in sweep.launcher["_target_"]:
            resolve_accelerator(hardware)
        for dataset in _datasets(config):
            if table := _load(dataset, config["data_dir"], sweep):
                for annotation, methods in own:
                    sweep.jobs += plan_jobs(
                        config, dataset, table, annotation, methods, _as_list(config, "seeds"), engine
                    )
    sweep.jobs = distinct(sweep.jobs)
    return sweep


def _gpus(config: dict[str, Any]) -> list[int] | None:
    if config["gpus"] is None:
        device = config["trainer"]["device"]
        is_named = any(setting.startswith("++trainer.device=") for setting in HydraConfig.get().overrides.task)
        return [device] if device or is_named else None
    for gpu in (gpus := _as_list(config, "gpus")):
        require_integer("each of gpus", gpu, 0)
    return gpus


def _most_processes(worker: Worker) -> int | None:
    """On GPUs, a process for each and one for the other methods: more would crowd a GPU's memory."""
    trained = [batch[0].training.hardware for batch in worker.batches if batch[0].method.is_trained]
    if not trained or trained[0].accelerator == "cpu":
        return None
    import torch

    count = torch.cuda.device_count()
    return len(worker.gpus or range(count)) + 1 if count else None


def _launch(sweep: _Sweep, pending: list[Job], arguments: Sequence[str], pool: Pool) -> None:
    config, store, cores = sweep.config, sweep.store, cpu_count()
    worker = Worker(store, batched(pending), config["force"], config["threads"], sweep.gpus, sweep.import_paths)
    for job in pending:
        store.save_failure(job.job_id, "it did not finish: its process was stopped or killed")
        if config["force"]:
            shutil.rmtree(store.checkpoints(job.job_id), ignore_errors=True)
    if sweep.launcher["_target_"].endswith(".BasicLauncher"):
        one_at_a_time = "hydra/launcher=basic" in arguments
        return pool.run(worker, cores, 1 if one_at_a_time else _most_processes(worker))
    count = len(worker.batches)
    worker = dataclasses.replace(worker, threads=worker.threads or threads_per_job(sweep.launcher, count, cores))

    def work(composed: DictConfig) -> None:
        worker(composed.job)

    try:
        run_task("sweep", work, [f"++job=range(0,{count})", *arguments, "--multirun"])
    except Exception as error:  # the launcher's own, such as a killed worker; finished jobs are safe
        sweep.failures.append(f"the launcher stopped: {' '.join(str(error).split())}")


def _run(sweep: _Sweep, arguments: Sequence[str], axes: Sequence[str], pool: Pool) -> None:
    store = sweep.store
    store.write_config("".join(f"# An axis: {axis}\n" for axis in axes) + OmegaConf.to_yaml(sweep.config))
    store.make_current(job.identity for job in sweep.jobs)
    for note in dict.fromkeys(sweep.notes):
        print(note)
    pending = [job for job in sweep.jobs if sweep.config["force"] or not store.load(job.job_id)]
    print(f"{len(sweep.jobs)} jobs: {len(sweep.jobs) - len(pending)} already done, {len(pending)} to run", flush=True)
    if pending:
        _launch(sweep, pending, arguments, pool)
    for job in pending:
        if (sweep.config["force"] or not store.load(job.job_id)) and (cause := store.failure(job.job_id)):
            sweep.failures.append(f"{job}: {cause} (details: jobs/{job.job_id}.failed)")
    for name, cause in sweep.missing.items():
        print(f"missing: {name}: {cause}")
    store.write_results()
    if finished := [record for job in sweep.jobs if (record := store.load(job.job_id))]:
        for counts in dict.fromkeys((r.dataset, r.dropped_rows, *r.shape[::2]) for r in finished if r.dropped_rows):
            print(dropped_note(*counts))
        if any(record.warnings for record in finished):
            print("Some jobs raised warnings; the report lists them.")
        print(f"Report: {write_report(store.folder)}")
    elif not sweep.failures:
        raise MlcllError(f"none of the datasets could be had: {listed(sweep.missing)}")
    for failure in dict.fromkeys(sweep.failures):
        print(f"failed: {failure}", file=sys.stderr)
    if sweep.failures:
        sys.exit(JOBS_FAILED)


def _axes(settings: Sequence[str]) -> list[list[str]]:
    axes = [axis_values(setting) for setting in settings]
    for setting, values in zip(settings, axes, strict=True):
        if len(values) > 1 and re.match(r"\+*(hydra|(output_dir|force|threads|gpus)=)", setting):
            raise MlcllError(
                f"{setting}: this setting holds for the whole sweep; write a list as [a,b], or quote a comma"
            )
    return axes


def main(arguments: Sequence[str] | None = None) -> None:
    # A sweep is always a multirun, so that flag is accepted and changes nothing.
    given = [a for a in (sys.argv[1:] if arguments is None else arguments) if a not in ("-m", "--multirun")]
    settings, flags = settings_and_flags(given)
    planned: list[_Sweep] = []

    def plan(composed: DictConfig) -> None:
        usual = yaml.safe_load((CONF_DIR / "sweep.yaml").read_text(encoding="utf-8"))["methods"]
        names_methods = composed.methods != usual or any(setting.startswith("methods=") for setting in settings)
        if cpu_count() > 1 and not any(setting.startswith("hydra/launcher=") for setting in settings):
            pool.start_helper()
        with plain_messages(), collector_paused():  # the first exits before Hydra can add its own line
            planned.append(_plan([plain(composed), *(compose("sweep", own) for own in others)], names_methods))

    with plain_messages(), Pool() as pool:
        first, *others = product(*_axes(settings))
        run_task("sweep", plan, [*first, *flags])
        for sweep in planned:  # none after --help or --cfg
            _run(sweep, [*first, *flags], [setting for setting in settings if setting not in first], pool)
