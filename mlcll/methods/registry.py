"""From a config entry to a method. A loss or a method is a `_target_` and its settings."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from mlcll.errors import MlcllError, listed, require_choice
from mlcll.files import conf_entry, conf_names
from mlcll.methods.base import Method
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.network_scorer import SetRule
from mlcll.training.settings import Hardware, TrainingSettings

_SET_RULE_KEYS = ("rule", "threshold")


@dataclass(frozen=True)
class MethodSpec:
    name: str
    group: str  # loss or method
    entry: Mapping[str, Any]

    @property
    def target(self) -> str:
        if not isinstance(self.entry.get("_target_"), str):
            raise MlcllError(f"{self.group}/{self.name}.yaml needs a _target_, such as my_module.my_function")
        return str(self.entry["_target_"])

    @property
    def is_oracle(self) -> bool:
        """Whether the experiment hands it every irrelevant label, which is to say the truth."""
        return bool(self.entry.get("oracle"))

    @property
    def is_trained(self) -> bool:
        """Whether the model, the optimizer and the learning rates apply."""
        return self.group == "loss" or bool(self.entry.get("trained"))

    def build(self, training: TrainingSettings) -> Method:
        try:
            target = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise MlcllError(f"{self.group} {self.name}: cannot import {self.target} ({error})") from error
        settings = {k: v for k, v in self.entry.items() if k not in ("_target_", "oracle", "trained")}
        if self.group == "method":
            settings |= {"training": training} if self.is_trained else {}
            self._check_settings(target, settings)
            return target(**settings)
        rule = SetRule(**{key: settings.pop(key) for key in _SET_RULE_KEYS if key in settings})
        self._check_settings(target, settings)
        loss = target(**settings) if inspect.isclass(target) else partial(target, **settings)
        return GradientMethod(loss, rule, training)

    def _check_settings(self, target: Any, settings: Mapping[str, Any]) -> None:
        parameters = inspect.signature(target).parameters.values()
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters) and not self.target.startswith("mlcll.")
        valid = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if not takes_any and (unknown := set(settings) - set(valid)):
            valid = [key for key in (*valid, *(_SET_RULE_KEYS if self.group == "loss" else ())) if key != "training"]
            raise MlcllError(f"{self.name} has no setting {listed(sorted(unknown))}; it has {listed(valid) or 'none'}")

    def has_setting(self, key: str) -> bool:
        return key in self.entry or (self.group == "loss" and key in _SET_RULE_KEYS)

    def with_settings(self, settings: Mapping[str, Any]) -> "MethodSpec":
        return MethodSpec(self.name, self.group, {**self.entry, **settings})


def shipped_spec(name: str) -> MethodSpec:
    """A shipped method that can learn from marks alone."""
    losses = conf_names("loss")
    if name in losses:
        return MethodSpec(name, "loss", conf_entry("loss", name))
    honest = {other: conf_entry("method", other) for other in conf_names("method")}
    honest = {other: entry for other, entry in honest.items() if not entry.get("oracle")}
    require_choice("method", name, sorted([*losses, *honest]))
    return MethodSpec(name, "method", honest[name])


def configured_method(name: str, settings: Mapping[str, Any]) -> Method:
    """A shipped method from one flat mapping of its own and its training settings."""
    spec, own = shipped_spec(name), dict(settings)
    if not spec.is_trained:
        return spec.with_settings(own).build(TrainingSettings())
    training: dict[str, Any] = {
        key: own.pop(key) for key in ("epochs", "batch_size", "weight_decay", "hidden") if key in own
    }
    if (rate := own.pop("lr", None)) is not None:
        training["rates"] = rate if isinstance(rate, list | tuple) else [rate]
    if spec.has_setting("weight_decay") and "weight_decay" in training:
        own["weight_decay"] = training["weight_decay"]
    hardware = Hardware(accelerator=own.pop("accelerator", "auto"))
    return spec.with_settings(own).build(TrainingSettings(**training, hardware=hardware))
