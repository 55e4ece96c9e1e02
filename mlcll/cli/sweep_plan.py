"""From a sweep's composed settings to its jobs."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.utils import instantiate

from mlcll.cli.hydra_app import group_entry, plain, user_folders
from mlcll.core.errors import MlcllError, listed, require_integer
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.download import MissingDataError
from mlcll.experiment.config import Experiment, combinations, read_annotations, read_dataset, read_experiment
from mlcll.experiment.job import Job
from mlcll.experiment.plan import (
    distinct,
    import_from,
    input_files,
    plan_jobs,
    refusal,
    require_choosable,
    stand_ins,
    with_common_settings,
)
from mlcll.methods.registry import MethodSpec, find_method, usual_spelling
from mlcll.store import Store
from mlcll.training.settings import resolve_accelerator


@dataclass
class Sweep:
    """A planned sweep: its jobs, and what the user should be told about those that cannot run."""

    config: dict[str, Any]
    launcher: dict[str, Any]
    import_paths: list[Path]
    store: Store
    names_methods: bool  # whether the user or a preset chose the methods
    gpus: list[int] | None = None
    jobs: list[Job] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)  # by dataset, why it could not be downloaded
    failures: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # from the reason for a refusal to the method's name
    notes: list[str] = field(default_factory=list)


def _as_list(config: dict[str, Any], key: str) -> list[Any]:
    values = config[key] if isinstance(config[key], list) else [config[key]]
    if not values:
        raise MlcllError(f"{key} is empty; give a list such as {key}=[a,b]")
    return values


def _variants(config: dict[str, Any], experiment: Experiment, spec: MethodSpec) -> list[MethodSpec]:
    """Return the method once for each combination of the values in `settings.NAME`."""
    spec = with_common_settings(spec, experiment)
    return [spec.with_settings(settings) for settings in combinations(config["settings"].get(spec.name, {}))]


def _methods(config: dict[str, Any], experiment: Experiment) -> list[MethodSpec]:
    """Return every variant of the sweep's methods, with the floor and, if it is wanted, the ceiling."""
    spelt = partial(usual_spelling, folders=user_folders())
    config["settings"] = {spelt(name): settings for name, settings in config["settings"].items()}
    names = ["floor", *map(spelt, _as_list(config, "methods"))]
    if config["ceiling"]:
        names.append("supervised")
    names = list(dict.fromkeys(names))
    for name, settings in config["settings"].items():
        if name not in names or not isinstance(settings, dict):
            raise MlcllError(f"settings.{name} must hold settings of one of the methods {listed(names)}")
    specs = []
    for name in names:
        specs += _variants(config, experiment, find_method(name, user_folders(), group_entry))
    require_choosable(experiment, specs)
    return specs


def _pairings(
    config: dict[str, Any], experiment: Experiment, sweep: Sweep
) -> list[tuple[Annotation, list[MethodSpec]]]:
    """Return each annotation, with the methods that can learn from it."""
    specs = _methods(config, experiment)
    pairings = []
    for annotation in read_annotations(config, partial(group_entry, "annotation")):
        causes = [refusal(spec, annotation, experiment.training) for spec in specs]
        usable = [spec for spec, cause in zip(specs, causes, strict=True) if not cause]
        if any(causes) and not sweep.names_methods:
            alternatives = stand_ins(annotation, experiment.training)
            for spec in alternatives:
                usable += _variants(config, experiment, spec)
            names = listed(spec.name for spec in alternatives)
            sweep.notes.append(f"The default methods take only marks. For other evidence: {names}.")
        else:
            sweep.refused |= {cause: spec.name for spec, cause in zip(specs, causes, strict=True) if cause}
        pairings.append((annotation, usable))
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
    return list(map(read_dataset, entries))


def _load(dataset: dict[str, Any], experiment: Experiment, sweep: Sweep) -> SupervisedTable | None:
    """Return the dataset. If it cannot be loaded, note why in `sweep` and return None."""
    table = None
    try:
        table = load_dataset(dataset, experiment.data_dir, experiment.protocol.split)
    except MissingDataError as error:
        sweep.missing[dataset["name"]] = str(error)
    except MlcllError as error:
        sweep.failures.append(f"dataset={dataset['name']}: {error}")
    if "files" in dataset:
        sweep.store.note_missing(dataset["name"], dataset["name"] in sweep.missing)
    return table


def plan_sweep(configs: list[dict[str, Any]], names_methods: bool) -> Sweep:
    """Check the settings, load the datasets and list the jobs.

    `configs` has one config for each combination of the settings that were given with commas.
    """
    store = Store(Path(str(configs[0]["output_dir"])).resolve())
    sweep = Sweep(configs[0], plain(HydraConfig.get().launcher), [Path.cwd(), *user_folders()], store, names_methods)
    import_from(sweep.import_paths)
    store.require_writable(path for config in configs for entry in _datasets(config) for path in input_files(entry))
    if sweep.config["ckpt_path"]:
        raise MlcllError("a sweep needs no ckpt_path: run it again with the same output_dir, and it resumes")
    if sweep.config["threads"] is not None:
        require_integer("threads", sweep.config["threads"], 1)
    sweep.gpus = _gpus(sweep.config)
    experiments = [read_experiment(config, instantiate) for config in configs]
    pairings_by_config = [
        _pairings(config, experiment, sweep) for config, experiment in zip(configs, experiments, strict=True)
    ]
    used = {spec.name for pairings in pairings_by_config for _, specs in pairings for spec in specs}
    if unusable := [cause for cause, name in sweep.refused.items() if name not in used]:
        raise MlcllError(f"{'; '.join(unusable)}; auto takes every kind of evidence")
    sweep.notes += [f"Some jobs are skipped, because {cause}." for cause in sweep.refused]
    for config, experiment, pairings in zip(configs, experiments, pairings_by_config, strict=True):
        hardware = experiment.training.hardware
        seeds = _as_list(config, "seeds")
        if hardware.accelerator in ("gpu", "mps") and "Slurm" not in sweep.launcher["_target_"]:
            resolve_accelerator(replace(hardware, device=max(sweep.gpus or [0])))
        for dataset in _datasets(config):
            if table := _load(dataset, experiment, sweep):
                for annotation, methods in pairings:
                    sweep.jobs += plan_jobs(experiment, dataset, table, annotation, methods, seeds)
    sweep.jobs = distinct(sweep.jobs)
    return sweep


def _gpus(config: dict[str, Any]) -> list[int] | None:
    """Return the GPUs that the user named, with `gpus` or `trainer.device`, or None for all visible ones."""
    if config["gpus"] is None:
        device = config["trainer"]["device"]
        is_named = any(setting.startswith("++trainer.device=") for setting in HydraConfig.get().overrides.task)
        return [device] if device or is_named else None
    gpus = _as_list(config, "gpus")
    for gpu in gpus:
        require_integer("each of gpus", gpu, 0)
    return gpus
