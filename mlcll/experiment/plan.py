"""From the composed settings to jobs."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, listed
from mlcll.core.evidence import KINDS
from mlcll.core.repeats import first_copies
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import content_hash, dataset_paths
from mlcll.datasets.folds import make_folds
from mlcll.experiment.engine import HARDWARE_KEYS, Engine
from mlcll.experiment.job import Job, Protocol
from mlcll.experiment.source_hash import source_hash
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.registry import MethodSpec, find_method
from mlcll.stack.settings import Hardware, OptimizerSettings, TrainingSettings
from mlcll.store import Record


def from_group(kind: Any, group: str, values: Mapping[str, Any]) -> Any:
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
    hardware: dict[str, Any] = {"progress": True} | {
        key: value for key, value in config["trainer"].items() if key in HARDWARE_KEYS
    }
    if hardware.get("accelerator") == "cuda":  # Lightning's name for it
        hardware["accelerator"] = "gpu"
    return TrainingSettings(
        rates=config["lrs"] if config["lr"] is None else [config["lr"]],
        hidden=[] if config["model"].get("_target_") else config["model"]["hidden"],
        optimizer=from_group(OptimizerSettings, "optimizer", config["optimizer"]),
        weight_decay=config["weight_decay"],
        batch_size=config["batch_size"],
        epochs=config["trainer"].get("max_epochs", config["epochs"]),
        hardware=Hardware(**hardware),
    )


def takes_scaling(spec: MethodSpec) -> bool:
    """The floor uses no features, and auto scales its own."""
    return spec.name != "floor" and not spec.target.startswith("mlcll.methods.auto.")


def engine_for(spec: MethodSpec, training: TrainingSettings, engine: Engine | None) -> Engine | None:
    """The Lightning engine serves losses. It refuses other trained methods, and is nothing to the rest."""
    if not engine or not spec.is_trained:
        return None
    method = spec.build(training)
    if not isinstance(method, GradientMethod) or method.module_type:
        raise MlcllError(f"{spec.name} is more than a loss, so it trains only in the stack, with engine=stack")
    if method.choices:
        raise MlcllError(f"only the stack can choose the settings of {spec.name}; use engine=stack, or fix them")
    return engine


def code_hash(spec: MethodSpec, engine: Engine | None) -> str:
    own = [target for target in (engine.targets if engine else ()) if not target.startswith(("lightning.", "torch."))]
    return "".join(map(source_hash, [spec.target, *own]))


def named_dataset(entry: Mapping[str, Any]) -> dict[str, Any]:
    name = entry.get("name")
    return {**entry, "name": dataset_paths(entry)[0].name.partition(".")[0] if name is None else str(name)}


def with_common_settings(spec: MethodSpec, config: Mapping[str, Any]) -> MethodSpec:
    """The top-level `cardinality` and `threshold`, for a method that has such a setting."""
    given = {key: config[key] for key in ("cardinality", "threshold") if config[key] is not None}
    return spec.with_settings({key: value for key, value in given.items() if key in spec.settings})


def combinations(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One mapping for each combination of the listed values."""
    if empty := [key for key, value in settings.items() if value == []]:
        raise MlcllError(f"{empty[0]} is an empty list; give one value or more")
    values = [value if isinstance(value, list) else [value] for value in settings.values()]
    return [dict(zip(settings, chosen, strict=True)) for chosen in product(*values)]


def annotation_from(values: Mapping[str, Any]) -> Annotation:
    """`noise=0` and `noise=0.0` are one setting, and must hash alike."""
    usual = vars(Annotation())
    floats = {
        key: float(value) for key, value in values.items() if type(value) is int and type(usual.get(key)) is float
    }
    return from_group(Annotation, "annotation", {**values, **floats})


def annotations(config: Mapping[str, Any], read: Callable[[str], dict[str, Any]]) -> list[Annotation]:
    """`annotation`, or each entry of `annotations` over it. A list is an axis, and `read(name)` reads a config file."""
    usual, common, found = vars(Annotation()), config["annotation"], []
    changed = {key: value for key, value in common.items() if key not in ("name", "kind") and value != usual.get(key)}
    entries = config.get("annotations") or [{}]
    for entry in entries if isinstance(entries, list) else [entries]:
        own = entry if isinstance(entry, dict) else {"name": entry}
        base = read(own["name"]) | changed if "name" in own else common
        found += [annotation_from(values) for values in combinations(base | own)]
    return found


def refusal(spec: MethodSpec, annotation: Annotation, training: TrainingSettings) -> str | None:
    """Why the method cannot learn from this annotation, if it cannot."""
    drawn = {"answers" if annotation.kind == "questions" else "marks": annotation.count, "audit": annotation.audit}
    uses = spec.build(training).uses
    if spec.is_oracle or not (refused := [KINDS[kind] for kind, count in drawn.items() if count and kind not in uses]):
        return None
    return (
        f"{spec.name} cannot use {' or '.join(refused)}: it takes only {listed(KINDS[k] for k in KINDS if k in uses)}"
    )


def stand_ins(annotation: Annotation, training: TrainingSettings) -> list[MethodSpec]:
    """What runs where the user named no method and the usual ones, which take only marks, cannot."""
    return [spec for spec in map(find_method, ("pbce", "auto")) if not refusal(spec, annotation, training)]


def plan_jobs(
    config: Mapping[str, Any],
    dataset: Mapping[str, Any],
    table: SupervisedTable,
    annotation: Annotation,
    methods: Sequence[MethodSpec],
    seeds: Iterable[int],
    engine: Engine | None = None,
) -> list[Job]:
    if annotation.count == "half" and annotation.labels is None and "half_count" in dataset:
        annotation = dataclasses.replace(annotation, count=dataset["half_count"])
    protocol = Protocol(**{field.name: config[field.name] for field in dataclasses.fields(Protocol)})
    kept = annotation.filter(table)
    make_folds(len(kept.labels), protocol.folds, seed=0)  # too many folds: fail once, here
    annotation.draw(kept.labels[:1], 0)  # and too many marks a row
    common: dict[str, Any] = {
        "model": config["model"]["name"],
        "training": training_settings(config),
        "protocol": protocol,
        "data_dir": config["data_dir"] and str(config["data_dir"]),
        "data_hash": content_hash(table),
        "has_repeats": protocol.folds <= len(np.unique(first_copies(kept.features))) < len(kept.labels),
    }
    variants = []
    for spec, scaling in product(methods, combinations({"scaling": config["scaling"]})):
        own_engine = engine_for(spec, common["training"], engine)
        own = {"method": spec, "engine": own_engine, "source_hash": code_hash(spec, own_engine)}
        variants.append(own | (scaling if takes_scaling(spec) else {}))
    return [Job(dataset, annotation, seed=seed, **common, **own) for seed, own in product(seeds, variants)]


def input_files(dataset: Mapping[str, Any]) -> list[Path]:
    return dataset_paths(dataset) if "path" in dataset else []


def distinct(jobs: Iterable[Job]) -> list[Job]:
    return list({job.job_id: job for job in jobs}.values())


def dropped_notes(records: Iterable[Record]) -> list[str]:
    notes = (
        f"{record.dataset}: {record.dropped_rows:,} of {record.dropped_rows + record.shape[0]:,} rows are left out, "
        f"as they have none of the {record.shape[2]} labels kept, or all of them."
        for record in records
        if record.dropped_rows
    )
    return list(dict.fromkeys(notes))
