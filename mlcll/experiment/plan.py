"""From the composed settings to jobs."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, listed
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import content_hash, dataset_paths
from mlcll.datasets.folds import make_folds
from mlcll.experiment.job import Job, Protocol
from mlcll.experiment.source_hash import source_hash
from mlcll.methods.registry import MethodSpec
from mlcll.stack.settings import Hardware, OptimizerSettings, TrainingSettings


def _from_group(kind: Any, group: str, values: Mapping[str, Any]) -> Any:
    valid = [field.name for field in dataclasses.fields(kind)]
    if unknown := set(values) - set(valid):
        raise MlcllError(f"{group} has no setting {listed(sorted(unknown))}; it has {listed(valid)}")
    return kind(**values)


def default_settings() -> dict[str, Any]:
    """The config's defaults. The dataclasses are their one home."""
    training = dataclasses.asdict(TrainingSettings())
    trainer = {key: value for key, value in training.pop("hardware").items() if key != "progress"}
    groups = {"annotation": vars(Annotation()), "model": {"hidden": training.pop("hidden")}, "trainer": trainer}
    return {"lrs": training.pop("rates")} | training | vars(Protocol()) | groups


def import_from(folders: Sequence[Path]) -> None:
    """Let a user's own code be imported from the working folder and from their config folders."""
    sys.path.extend(str(folder) for folder in (Path.cwd(), *folders) if str(folder) not in sys.path)


def training_settings(config: Mapping[str, Any]) -> TrainingSettings:
    return TrainingSettings(
        rates=config["lrs"] if config["lr"] is None else [config["lr"]],
        hidden=config["model"]["hidden"],
        optimizer=_from_group(OptimizerSettings, "optimizer", config["optimizer"]),
        weight_decay=config["weight_decay"],
        batch_size=config["batch_size"],
        epochs=config["epochs"],
        hardware=_from_group(Hardware, "trainer", {"progress": True, **config["trainer"]}),
    )


def named_dataset(entry: Mapping[str, Any]) -> dict[str, Any]:
    name = entry.get("name")
    return {**entry, "name": dataset_paths(entry)[0].name.partition(".")[0] if name is None else str(name)}


def with_common_settings(spec: MethodSpec, config: Mapping[str, Any]) -> MethodSpec:
    """The top-level `cardinality` and `threshold`, for a method that has such a setting."""
    given = {key: config[key] for key in ("cardinality", "threshold") if config[key] is not None}
    return spec.with_settings({key: value for key, value in given.items() if key in spec.settings})


def variants(spec: MethodSpec, settings: Mapping[str, Any]) -> list[MethodSpec]:
    """One spec for each combination of the listed values."""
    values = [value if isinstance(value, list) else [value] for value in settings.values()]
    return [spec.with_settings(dict(zip(settings, chosen, strict=True))) for chosen in product(*values)]


def plan_jobs(
    config: Mapping[str, Any],
    dataset: Mapping[str, Any],
    table: SupervisedTable,
    methods: Sequence[MethodSpec],
    seeds: Iterable[int],
) -> list[Job]:
    annotation = _from_group(Annotation, "annotation", config["annotation"])
    if annotation.count == "half" and annotation.labels is None and "half_count" in dataset:
        annotation = dataclasses.replace(annotation, count=dataset["half_count"])
    protocol = Protocol(**{field.name: config[field.name] for field in dataclasses.fields(Protocol)})
    make_folds(len(annotation.filter(table).labels), protocol.folds, seed=0)  # too many folds: fail once, here
    training, data_hash = training_settings(config), content_hash(table)
    model, data_dir = config["model"]["name"], config["data_dir"] and str(config["data_dir"])
    sources = {spec.target: source_hash(spec.target) for spec in methods}
    jobs = (
        Job(dataset, annotation, spec, model, training, protocol, seed, data_dir, data_hash, sources[spec.target])
        for seed, spec in product(seeds, methods)
    )
    return list({job.job_id: job for job in jobs}.values())
