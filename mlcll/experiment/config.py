"""The composed config, read once into checked values. Planning and running see only those."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from mlcll.core.errors import MlcllError, listed, require_choice
from mlcll.core.scaling import SCALINGS
from mlcll.datasets.annotation import PAPERS_LABELS, Annotation
from mlcll.datasets.catalogue import dataset_paths
from mlcll.experiment.engine import BACKBONE, Engine
from mlcll.experiment.job import Protocol
from mlcll.training.settings import Hardware, OptimizerSettings, TrainingSettings

_HARDWARE_KEYS = tuple(field.name for field in dataclasses.fields(Hardware))
# Trainer arguments that have a setting of their own.
_SET_ELSEWHERE = {"callbacks": "callbacks=NAME", "logger": "logger=NAME", "default_root_dir": "output_dir"}


@dataclass(frozen=True)
class Experiment:
    """What all jobs of one config share."""

    model: str
    training: TrainingSettings
    protocol: Protocol
    engine: Engine | None  # None for the stack
    scalings: list[str]
    method_settings: dict[str, Any]  # the top-level ones, for any method that has them
    choose: dict[str, Any]  # likewise
    data_dir: str | None


def default_annotation() -> dict[str, Any]:
    shown = {key: value for key, value in vars(Annotation()).items() if key not in ("process", "settings")}
    return shown | {"labels": "auto"}


def default_settings() -> dict[str, Any]:
    """The config's defaults. The dataclasses are their one home."""
    training = dataclasses.asdict(TrainingSettings())
    trainer = {key: value for key, value in training.pop("hardware").items() if key != "progress"}
    del training["optimizer"], training["scheduler"]  # a user's own optimizer must not inherit our settings
    groups = {"annotation": default_annotation(), "model": {"hidden": training.pop("hidden")}, "trainer": trainer}
    return {"lrs": training.pop("rates")} | training | vars(Protocol()) | groups


def read_experiment(config: Mapping[str, Any], instantiate: Callable[..., Any]) -> Experiment:
    """`instantiate` is Hydra's."""
    training = _training(config)
    scalings = [own["scaling"] for own in combinations({"scaling": config["scaling"]})]
    for scaling in scalings:
        require_choice("scaling", scaling, SCALINGS)
    return Experiment(
        "backbone" if config["model"].get("_target_") == BACKBONE else config["model"]["name"],
        training,
        Protocol(**{field.name: config[field.name] for field in dataclasses.fields(Protocol)}),
        _engine(config, training.hardware, instantiate),
        scalings,
        {key: config[key] for key in ("cardinality", "threshold") if config[key] is not None},
        _mapping(config["choose"]),
        config["data_dir"] and str(config["data_dir"]),
    )


def _mapping(choose: Any) -> dict[str, Any]:
    if not isinstance(choose, Mapping):
        raise MlcllError(
            f"choose must give settings their candidates, as in choose.weight_decay=[0,0.001]; got {choose!r}"
        )
    return dict(choose)


def _from_group(kind: Any, group: str, values: Mapping[str, Any]) -> Any:
    valid = [field.name for field in dataclasses.fields(kind)]
    if unknown := set(values) - set(valid):
        nearest = difflib.get_close_matches(min(unknown), valid, 1, 0)[0]
        cause = f"{group} has no setting {listed(sorted(unknown))}; it has {listed(valid)}"
        raise MlcllError(f"{cause}. The nearest is {group}.{nearest}")
    return kind(**values)


def _own_target(config: Mapping[str, Any], group: str) -> dict[str, Any]:
    """The `_target_` and the arguments of an optimizer or a scheduler of the user's own. Empty for ours."""
    entry = config.get(group) or {}
    ours = ("name", "_partial_", *("milestones", "gamma") * (group == "optimizer"))
    return {key: value for key, value in entry.items() if key not in ours} if entry.get("_target_") else {}


def _schedule(config: Mapping[str, Any]) -> tuple[OptimizerSettings, str | None]:
    """With no scheduler, the optimizer's own milestones hold."""
    optimizer = dict(config["optimizer"])
    scheduler = config.get("scheduler") or {}
    if optimizer.pop("_target_", None):
        optimizer = {"milestones": []} | {key: optimizer[key] for key in ("milestones", "gamma") if key in optimizer}
    name = "none" if scheduler.get("_target_") else scheduler.get("name")
    if name is not None:
        require_choice("scheduler", name, ("step", "cosine", "none"))
        steps = optimizer.get("milestones") or OptimizerSettings.milestones
        optimizer["milestones"] = steps if name == "step" else []
    if not scheduler.get("_target_") and (unknown := scheduler.keys() - {"name"}):
        raise MlcllError(f"scheduler has no setting {listed(sorted(unknown))}; it has milestones, gamma and _target_")
    return _from_group(OptimizerSettings, "optimizer", optimizer), name if name == "cosine" else None


def _training(config: Mapping[str, Any]) -> TrainingSettings:
    hardware: dict[str, Any] = {"progress": True} | {
        key: value for key, value in config["trainer"].items() if key in _HARDWARE_KEYS
    }
    if hardware.get("accelerator") == "cuda":  # Lightning's name for it
        hardware["accelerator"] = "gpu"
    optimizer, scheduler = _schedule(config)
    return TrainingSettings(
        rates=config["lrs"] if config["lr"] is None else [config["lr"]],
        hidden=[] if config["model"].get("_target_") else config["model"]["hidden"],
        optimizer=optimizer,
        scheduler=scheduler,
        weight_decay=config["weight_decay"],
        batch_size=config["batch_size"],
        epochs=config["epochs"],
        hardware=Hardware(**hardware),
    )


def _configs(config: Mapping[str, Any], group: str) -> dict[str, Any]:
    entries = {name: entry for name, entry in (config.get(group) or {}).items() if entry is not None}
    for name, entry in entries.items():
        if not isinstance(entry, dict) or not isinstance(entry.get("_target_"), str):
            raise MlcllError(f"{group}.{name} needs a _target_; to choose a ready one, add {group}={name}")
    return entries


def _network(model: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in model.items() if (key, value) != ("hidden", [])}
    if own.get("_target_") != BACKBONE:  # whose name is that of the pretrained network
        del own["name"]
    if model["name"] == "custom" and not isinstance(own.get("_target_"), str):
        raise MlcllError("model=custom needs model._target_, a class or function of num_features and num_labels")
    if "_target_" not in own and (unknown := set(own) - {"hidden"}):
        raise MlcllError(f"model={model['name']} has no setting {listed(sorted(unknown))}; it has hidden")
    return own if "_target_" in own else {}


def _trainer_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {key: value for key, value in given.items() if key not in _HARDWARE_KEYS}
    if arguments:
        from lightning import Trainer

        valid = [*_HARDWARE_KEYS, *inspect.signature(Trainer).parameters]
        for key in arguments:
            if key in _SET_ELSEWHERE:
                raise MlcllError(f"in place of trainer.{key}, use {_SET_ELSEWHERE[key]}")
            require_choice("trainer setting", key, valid)
    return arguments


def _engine(config: Mapping[str, Any], hardware: Hardware, instantiate: Callable[..., Any]) -> Engine | None:
    """None for the stack, which `engine=auto` takes unless a setting needs the other."""
    require_choice("engine", config["engine"], ("auto", "stack", "lightning"))
    engine = Engine(
        _network(config["model"]),
        _configs(config, "callbacks"),
        _configs(config, "logger"),
        _trainer_arguments(config["trainer"]),
        config["ckpt_path"] and str(config["ckpt_path"]),
        instantiate,
        _own_target(config, "optimizer"),
        _own_target(config, "scheduler"),
    )
    given = {"model._target_": engine.network, "callbacks": engine.callbacks, "logger": engine.loggers}
    given |= {"optimizer._target_": engine.optimizer, "scheduler._target_": engine.scheduler}
    needs = [key for key, value in (given | {"ckpt_path": engine.ckpt_path}).items() if value]
    needs += [f"trainer.{key}" for key in engine.trainer]
    if config["engine"] == "stack":
        hardware.require_stack()
        if needs:
            raise MlcllError(f"the stack cannot train with {listed(needs)}; engine=lightning can")
    return engine if config["engine"] == "lightning" or needs or not hardware.suits_stack else None


def read_dataset(entry: Mapping[str, Any]) -> dict[str, Any]:
    name = entry.get("name")
    return {**entry, "name": dataset_paths(entry)[0].name.partition(".")[0] if name is None else str(name)}


def combinations(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One mapping for each combination of the listed values."""
    if empty := [key for key, value in settings.items() if value == []]:
        raise MlcllError(f"{empty[0]} is an empty list; give one value or more")
    values = [value if isinstance(value, list) else [value] for value in settings.values()]
    return [dict(zip(settings, chosen, strict=True)) for chosen in product(*values)]


def read_annotation(values: Mapping[str, Any]) -> Annotation:
    """`noise=0` and `noise=0.0` are one setting, and must hash alike."""
    usual = vars(Annotation())
    floats = {
        key: float(value) for key, value in values.items() if type(value) is int and type(usual.get(key)) is float
    }
    own = {**values, **floats}
    if target := own.pop("_target_", None):  # the other keys are its arguments
        own |= {"process": target, "settings": {key: own.pop(key) for key in sorted(own.keys() - usual.keys())}}
    return _from_group(Annotation, "annotation", own)


def read_annotations(config: Mapping[str, Any], read: Callable[[str], dict[str, Any]]) -> list[Annotation]:
    """`annotation`, or each entry of `annotations` over it. A list is an axis, and `read(name)` reads a config file."""
    usual = default_annotation()
    common = config["annotation"]
    found = []
    changed = {
        key: value
        for key, value in common.items()
        if key not in ("name", "kind", "_target_") and value != usual.get(key)
    }
    entries = config.get("annotations") or [{}]
    for entry in entries if isinstance(entries, list) else [entries]:
        own = entry if isinstance(entry, dict) else {"name": entry}
        labels = {"labels": PAPERS_LABELS if own.get("name") == "top15" else "auto"}
        base = labels | read(own["name"]) | changed if "name" in own else common
        found += [read_annotation(values) for values in combinations(base | own)]
    return found
