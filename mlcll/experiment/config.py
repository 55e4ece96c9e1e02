"""Reads the composed config into checked dataclasses, which are all that planning and running see of it."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from mlcll.core.errors import MlcllError, listed, require_choice
from mlcll.core.scaling import SCALINGS
from mlcll.datasets.annotation import Annotation, default_labels
from mlcll.datasets.catalogue import dataset_paths
from mlcll.experiment.engine import Engine, is_backbone
from mlcll.experiment.job import Protocol
from mlcll.training.settings import Hardware, OptimizerSettings, TrainingSettings

_HARDWARE_KEYS = tuple(field.name for field in dataclasses.fields(Hardware))
# Trainer arguments that are set through another config key.
_SET_ELSEWHERE = {"callbacks": "callbacks=NAME", "logger": "logger=NAME", "default_root_dir": "output_dir"}


@dataclass(frozen=True)
class Experiment:
    """The settings that all jobs of one config share."""

    model: str
    training: TrainingSettings
    protocol: Protocol
    engine: Engine | None  # None for the stack
    scalings: list[str]
    method_settings: dict[str, Any]  # top-level `cardinality` and `threshold`, for any method that has them
    choose: dict[str, Any]  # top-level candidates to tune, for any method that has those settings
    data_dir: str | None


def default_annotation() -> dict[str, Any]:
    shown = {key: value for key, value in vars(Annotation()).items() if key not in ("process", "settings")}
    return shown | {"labels": "auto"}


def default_settings() -> dict[str, Any]:
    """Return the config's defaults for Hydra, taken from the dataclasses that define them."""
    training = dataclasses.asdict(TrainingSettings())
    trainer = {key: value for key, value in training.pop("hardware").items() if key != "progress"}
    del training["optimizer"], training["scheduler"]  # a user's own optimizer must not inherit our settings
    groups = {"annotation": default_annotation(), "model": {"hidden": training.pop("hidden")}, "trainer": trainer}
    return {"lrs": training.pop("rates")} | training | vars(Protocol()) | groups


def read_experiment(config: Mapping[str, Any], instantiate: Callable[..., Any]) -> Experiment:
    """Check the config and return its shared settings. `instantiate` is `hydra.utils.instantiate`."""
    training = _training(config)
    scalings = [combination["scaling"] for combination in combinations({"scaling": config["scaling"]})]
    for scaling in scalings:
        require_choice("scaling", scaling, SCALINGS)
    return Experiment(
        model="backbone" if is_backbone(config["model"]) else config["model"]["name"],
        training=training,
        protocol=Protocol(**{field.name: config[field.name] for field in dataclasses.fields(Protocol)}),
        engine=_engine(config, training.hardware, instantiate),
        scalings=scalings,
        method_settings={key: config[key] for key in ("cardinality", "threshold") if config[key] is not None},
        choose=_candidates(config["choose"]),
        data_dir=config["data_dir"] and str(config["data_dir"]),
    )


def _candidates(choose: Any) -> dict[str, Any]:
    if not isinstance(choose, Mapping):
        raise MlcllError(
            f"choose must list the values to try for a setting, as in choose.weight_decay=[0,0.001]; got {choose!r}"
        )
    return dict(choose)


def _from_group(kind: Any, group: str, values: Mapping[str, Any]) -> Any:
    """Build the dataclass `kind` from a config group, and refuse any key that is not one of its fields."""
    valid = [field.name for field in dataclasses.fields(kind)]
    if unknown := set(values) - set(valid):
        nearest = difflib.get_close_matches(min(unknown), valid, 1, 0)[0]
        cause = f"{group} has no setting {listed(sorted(unknown))}; it has {listed(valid)}"
        raise MlcllError(f"{cause}. The nearest is {group}.{nearest}")
    return kind(**values)


def _custom_config(config: Mapping[str, Any], group: str) -> dict[str, Any]:
    """Return the `_target_` and the arguments of a user's optimizer or scheduler, or nothing for a built-in one."""
    entry = config.get(group) or {}
    if not entry.get("_target_"):
        return {}
    not_arguments = {"name", "_partial_"}
    if group == "optimizer":
        not_arguments |= {"milestones", "gamma"}  # these belong to the step schedule
    return {key: value for key, value in entry.items() if key not in not_arguments}


def _schedule(config: Mapping[str, Any]) -> tuple[OptimizerSettings, str | None]:
    """Return the optimizer's settings, and "cosine" if that is the scheduler.

    A step schedule is expressed by the optimizer's milestones, which also apply if no scheduler is chosen.
    """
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
    """Return the callbacks or the loggers, as configs by name."""
    entries = {name: entry for name, entry in (config.get(group) or {}).items() if entry is not None}
    for name, entry in entries.items():
        if not isinstance(entry, dict) or not isinstance(entry.get("_target_"), str):
            raise MlcllError(f"{group}.{name} needs a _target_; to choose a built-in one, add {group}={name}")
    return entries


def _network(model: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `_target_` and the arguments of the network, or nothing for the linear model and the MLP."""
    network = {key: value for key, value in model.items() if (key, value) != ("hidden", [])}
    if not is_backbone(model):  # a backbone's name is an argument: it says which pretrained network to load
        del network["name"]
    if model["name"] == "custom" and not isinstance(network.get("_target_"), str):
        raise MlcllError("model=custom needs model._target_, a class or function of num_features and num_labels")
    if "_target_" in network:
        return network
    if unknown := set(network) - {"hidden"}:
        raise MlcllError(f"model={model['name']} has no setting {listed(sorted(unknown))}; it has hidden")
    return {}


def _trainer_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `trainer` settings that go straight to Lightning's `Trainer`."""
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
    """Return the Lightning engine's settings, or None for the stack, which `engine=auto` takes whenever it can."""
    require_choice("engine", config["engine"], ("auto", "stack", "lightning"))
    engine = Engine(
        network=_network(config["model"]),
        callbacks=_configs(config, "callbacks"),
        loggers=_configs(config, "logger"),
        trainer=_trainer_arguments(config["trainer"]),
        ckpt_path=config["ckpt_path"] and str(config["ckpt_path"]),
        instantiate=instantiate,
        optimizer=_custom_config(config, "optimizer"),
        scheduler=_custom_config(config, "scheduler"),
    )
    lightning_only = {
        "model._target_": engine.network,
        "callbacks": engine.callbacks,
        "logger": engine.loggers,
        "optimizer._target_": engine.optimizer,
        "scheduler._target_": engine.scheduler,
        "ckpt_path": engine.ckpt_path,
    }
    need_lightning = [key for key, value in lightning_only.items() if value]
    need_lightning += [f"trainer.{key}" for key in engine.trainer]
    if config["engine"] == "stack":
        hardware.require_stack()
        if need_lightning:
            raise MlcllError(f"the stack cannot train with {listed(need_lightning)}; engine=lightning can")
    return engine if config["engine"] == "lightning" or need_lightning or not hardware.suits_stack else None


def read_dataset(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dataset's config with a name, which by default is that of its first file."""
    name = entry.get("name")
    return {**entry, "name": dataset_paths(entry)[0].name.partition(".")[0] if name is None else str(name)}


def combinations(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return one mapping for each combination of the values of those settings that are lists."""
    if empty := [key for key, value in settings.items() if value == []]:
        raise MlcllError(f"{empty[0]} is an empty list; give one value or more")
    values = [value if isinstance(value, list) else [value] for value in settings.values()]
    return [dict(zip(settings, chosen, strict=True)) for chosen in product(*values)]


def read_annotation(values: Mapping[str, Any]) -> Annotation:
    """Return the annotation that these settings describe."""
    defaults = vars(Annotation())
    settings = dict(values)
    for key, value in values.items():
        if type(value) is int and type(defaults.get(key)) is float:
            settings[key] = float(value)  # noise=0 and noise=0.0 must give the same job id
    if process := settings.pop("_target_", None):
        # The keys that Annotation does not know are arguments of the user's process.
        arguments = {key: settings.pop(key) for key in sorted(settings.keys() - defaults.keys())}
        settings |= {"process": process, "settings": arguments}
    return _from_group(Annotation, "annotation", settings)


def read_annotations(config: Mapping[str, Any], read: Callable[[str], dict[str, Any]]) -> list[Annotation]:
    """Return a sweep's annotations: each entry of `annotations` laid over `annotation`, or that alone.

    A setting that is a list gives one annotation for each value. `read(name)` reads a file of conf/annotation.
    """
    defaults = default_annotation()
    common = config["annotation"]
    changed = {
        key: value
        for key, value in common.items()
        if key not in ("name", "kind", "_target_") and value != defaults.get(key)
    }
    annotations = []
    entries = config.get("annotations") or [{}]
    for entry in entries if isinstance(entries, list) else [entries]:
        settings = entry if isinstance(entry, dict) else {"name": entry}
        base = common
        if "name" in settings:
            base = {"labels": default_labels(settings["name"])} | read(settings["name"]) | changed
        annotations += [read_annotation(values) for values in combinations(base | settings)]
    return annotations
