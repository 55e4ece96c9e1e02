"""Which engine trains, and the settings that only the Lightning one has. It is imported only if chosen."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mlcll.core.errors import MlcllError, listed, require_choice
from mlcll.stack.imports import import_lightning
from mlcll.stack.settings import Hardware

HARDWARE_KEYS = tuple(field.name for field in dataclasses.fields(Hardware))
# Trainer arguments that have a setting of their own.
_SET_ELSEWHERE = {"callbacks": "callbacks=NAME", "logger": "logger=NAME", "default_root_dir": "output_dir"}


@dataclass(frozen=True)
class Engine:
    """Configs with a `_target_`, for `instantiate` to make anew for each fit, and further arguments of `Trainer`."""

    network: Mapping[str, Any]  # empty for the linear model and the MLP
    callbacks: Mapping[str, Any]
    loggers: Mapping[str, Any]
    trainer: Mapping[str, Any]
    ckpt_path: str | None
    instantiate: Callable[..., Any]

    @property
    def settings(self) -> dict[str, Any]:
        """What bears on a result."""
        own = {"network": self.network, "callbacks": self.callbacks, "trainer": self.trainer}
        return {"engine": "lightning"} | {key: value for key, value in own.items() if value}

    @property
    def targets(self) -> list[str]:
        return [config["_target_"] for config in (self.network, *self.callbacks.values()) if config]

    def make(self, config: Mapping[str, Any], **more: Any) -> Any:
        try:
            return self.instantiate(config, _convert_="all", **more)
        except Exception as error:  # Hydra wraps whatever the user's code raised
            cause = error.__cause__ or error
            raise MlcllError(f"cannot make {config['_target_']}: {str(cause).splitlines()[0]}") from error


def _configs(config: Mapping[str, Any], group: str) -> dict[str, Any]:
    entries = {name: entry for name, entry in (config.get(group) or {}).items() if entry is not None}
    for name, entry in entries.items():
        if not isinstance(entry, dict) or not isinstance(entry.get("_target_"), str):
            raise MlcllError(f"{group}.{name} needs a _target_; to choose a ready one, add {group}={name}")
    return entries


def _network(model: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in model.items() if key != "name" and (key, value) != ("hidden", [])}
    if model["name"] == "custom" and not isinstance(own.get("_target_"), str):
        raise MlcllError("model=custom needs model._target_, a class or function of num_features and num_labels")
    if "_target_" not in own and (unknown := set(own) - {"hidden"}):
        raise MlcllError(f"model={model['name']} has no setting {listed(sorted(unknown))}; it has hidden")
    return own if "_target_" in own else {}


def _trainer_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {key: value for key, value in given.items() if key not in (*HARDWARE_KEYS, "max_epochs")}
    if arguments:
        import_lightning()
        from lightning import Trainer

        valid = [*HARDWARE_KEYS, *inspect.signature(Trainer).parameters]
        for key in arguments:
            if key in _SET_ELSEWHERE:
                raise MlcllError(f"in place of trainer.{key}, use {_SET_ELSEWHERE[key]}")
            require_choice("trainer setting", key, valid)
    return arguments


def choose_engine(config: Mapping[str, Any], hardware: Hardware, instantiate: Callable[..., Any]) -> Engine | None:
    """None for the stack, which `engine=auto` takes unless a setting needs the other."""
    require_choice("engine", config["engine"], ("auto", "stack", "lightning"))
    engine = Engine(
        _network(config["model"]),
        _configs(config, "callbacks"),
        _configs(config, "logger"),
        _trainer_arguments(config["trainer"]),
        config["ckpt_path"] and str(config["ckpt_path"]),
        instantiate,
    )
    given = {"model._target_": engine.network, "callbacks": engine.callbacks, "logger": engine.loggers}
    needs = [key for key, value in (given | {"ckpt_path": engine.ckpt_path}).items() if value]
    needs += [f"trainer.{key}" for key in engine.trainer]
    if config["engine"] == "stack":
        hardware.require_stack()
        if needs:
            raise MlcllError(f"the stack cannot train with {listed(needs)}; engine=lightning can")
    return engine if config["engine"] == "lightning" or needs or not hardware.suits_stack else None
