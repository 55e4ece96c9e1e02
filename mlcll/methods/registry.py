"""The one resolver from a method's name to the method.

A name is a file in a `loss` or `method` config folder, or a module of that name which defines a class or function of
that name too. A method's defaults stand in its signature.
"""

import ast
import dataclasses
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from mlcll.core.conf import PACKAGE, conf_entry, conf_names
from mlcll.core.errors import MlcllError, listed, require_choice
from mlcll.core.installs import MissingPackageError, needed_by
from mlcll.core.scaling import SCALINGS
from mlcll.methods.base import Method
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.tuning import Tuned, make_choices
from mlcll.methods.with_scaling import scaled
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import CHOOSABLE, Hardware, TrainingSettings
from mlcll.training.targets import kind_taken

_PACKAGES = {"loss": ["losses"], "method": ["methods", "methods.baselines"]}
_SPELLINGS = {"bce_ure": "bce", "mae_ure": "mae", "l_uw": "luw"}  # the paper's
_NOT_SETTINGS = ("_target_", "oracle", "trained", "choose")
# Only from answers does a loss learn the level of its sigmoids.
_USUAL_RULES = {"marks": SetRule(), "named": SetRule("minmax", 0.5), "answers": SetRule("sigmoid", 0.5)}
_RULE_KEYS = tuple(field.name for field in dataclasses.fields(SetRule))


def _resolved(target: str) -> Any:
    """`pkgutil.resolve_name` alone would take a module that fails to import for a missing attribute."""
    if ":" not in target and (parent := target.rpartition(".")[0]):
        try:
            import_module(parent)
        except ModuleNotFoundError as error:
            if not target.startswith(f"{error.name}."):  # else it may name a class, not a module
                raise
    return pkgutil.resolve_name(target)


@dataclass(frozen=True)
class MethodSpec:
    """A method or a loss, named but not yet imported."""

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

    def load(self) -> Any:
        if callable(self.entry.get("_target_")):
            return self.entry["_target_"]
        try:
            with needed_by(f"the {self.group} {self.name}"):
                return _resolved(self.target)
        except MissingPackageError:
            raise
        except (ImportError, AttributeError, ValueError, SyntaxError) as error:
            raise MlcllError(f"{self.group} {self.name}: cannot import {self.target} ({error})") from error

    @property
    def settings(self) -> dict[str, Any]:
        """The entry, over the plain defaults in the target's signature."""
        given = inspect.signature(self.load()).parameters.values()
        defaults = {p.name: p.default for p in given if isinstance(p.default, int | float | str | tuple | None)}
        rule = _USUAL_RULES[kind_taken(self.load())]
        return (dataclasses.asdict(rule) if self.group == "loss" else {}) | defaults | dict(self.entry)

    def with_settings(self, settings: Mapping[str, Any]) -> "MethodSpec":
        """Settings to `choose` are added to those that it has."""
        lists = self.entry.get("choose"), settings.get("choose")
        both = {"choose": {**lists[0], **lists[1]}} if all(isinstance(own, Mapping) for own in lists) else {}  # type: ignore[dict-item]
        return MethodSpec(self.name, self.group, {**self.entry, **settings, **both})

    @property
    def _own_keys(self) -> list[str]:
        parameters = inspect.signature(self.load()).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        return [name for name in names if name != "training"] + [*_RULE_KEYS] * (self.group == "loss")

    @property
    def choosable(self) -> list[str]:
        return list(dict.fromkeys([*self._own_keys, *CHOOSABLE * self.is_trained, *["scaling"] * self.takes_scaling]))

    @property
    def takes_scaling(self) -> bool:
        """The floor uses no features, and auto scales its own."""
        return self.name != "floor" and not str(self.entry.get("_target_")).startswith("mlcll.methods.auto.")

    @property
    def scalings_to_choose(self) -> list[str]:
        """They are chosen around the method that `build` gives."""
        choose = self.entry.get("choose")
        if not isinstance(choose, Mapping) or "scaling" not in choose:
            return []
        if not isinstance(scalings := choose["scaling"], list | tuple) or not scalings:
            raise MlcllError(f"choose.scaling must be a list such as [none,standard]; got {scalings!r}")
        for scaling in scalings:
            require_choice("scaling", scaling, SCALINGS)
        return list(scalings)

    def build(self, training: TrainingSettings) -> Method:
        target = self.load()
        own = {key: value for key, value in self.settings.items() if key not in _NOT_SETTINGS}
        choose = self.entry.get("choose")
        parameters = inspect.signature(target).parameters.values()
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters) and not target.__module__.startswith("mlcll.")
        for given, valid in ((own, self._own_keys), (choose if isinstance(choose, Mapping) else (), self.choosable)):
            if (unknown := sorted(set(given) - set(valid))) and not takes_any:
                verb = "has no setting" if given is own else "cannot choose"
                raise MlcllError(f"{self.name} {verb} {listed(unknown)}; it has {listed(valid, 20) or 'none'}")

        def make(**chosen: Any) -> Method:
            shared = {key: chosen.pop(key) for key in CHOOSABLE if key in chosen and key not in self._own_keys}
            given = own | chosen
            settings = training.replace(**shared)
            if self.group == "method":
                return target(**given, **({"training": settings} if self.is_trained else {}))
            rule = SetRule(**{key: given.pop(key) for key in _RULE_KEYS})
            loss = target(**given) if inspect.isclass(target) else partial(target, **given) if given else target
            return GradientMethod(loss, rule, settings)

        if self.scalings_to_choose and isinstance(choose, Mapping):
            choose = {key: values for key, values in choose.items() if key != "scaling"} or None
        if choose is None:
            return make()
        first = (choices := make_choices(make, choose))[0].method
        return dataclasses.replace(first, choices=choices) if isinstance(first, GradientMethod) else Tuned(choices)


@cache
def _namesake(name: str, source: bytes) -> str | None:
    """The module's class or function of its own name, unless that is a scorer."""
    try:
        definitions = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    except SyntaxError:  # reported when it is imported
        return name
    names = (own.name for own in definitions if "Scorer" not in map(ast.unparse, getattr(own, "bases", ())))
    return next((own for own in names if own.lower().replace("_", "") == name.lower().replace("_", "")), None)


def _modules(group: str, folders: Sequence[Path]) -> dict[str, str]:
    """Targets by name. The modules are parsed, since importing them all would load torch."""
    homes = [(f"mlcll.{package}", PACKAGE.joinpath(*package.split("."))) for package in _PACKAGES[group]]
    return {
        path.stem: f"{package}.{path.stem}.{name}"
        for package, folder in [*homes, *((group, folder / group) for folder in folders)]
        for path in folder.glob("*.py")
        if (name := _namesake(path.stem, path.read_bytes()))
    }


def method_names(group: str | None = None, folders: Sequence[Path] = ()) -> list[str]:
    groups = [group] if group else _PACKAGES
    return sorted({name for own in groups for name in (*conf_names(own, folders), *_modules(own, folders))})


def usual_spelling(name: str, folders: Sequence[Path] = ()) -> str:
    """Our name for a method that is written as in a paper, such as L-UW."""
    known = method_names(None, folders)
    plain = str(name).lower().replace("-", "_")
    return next((own for own in (name, _SPELLINGS.get(plain, plain)) if own in known), name)


def find_method(
    name: str, folders: Sequence[Path] = (), read: Callable[[str, str], dict[str, Any]] = conf_entry
) -> MethodSpec:
    """`folders` are the user's config folders, and `read(group, name)` reads a config file."""
    require_choice("method", name := usual_spelling(name, folders), method_names(None, folders))
    group = "loss" if name in method_names("loss", folders) else "method"
    entry = read(group, name) if name in conf_names(group, folders) else {}
    return MethodSpec(name, group, {"_target_": _modules(group, folders).get(name)} | entry)


def method_title(method: Any) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)


def named_method(method: Any, folders: Sequence[Path]) -> MethodSpec:
    """A name, a loss itself, or the dotted path of a loss."""
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)
    if callable(method) or (isinstance(method, str) and "." in method):
        return MethodSpec(method_title(method), "loss", {"_target_": method})
    return find_method(method, folders, partial(conf_entry, folders=folders))


def _built(spec: MethodSpec, training: TrainingSettings, scaling: str) -> Method:
    method = spec.build(training)
    if not (scalings := spec.scalings_to_choose):
        return scaled(method, scaling)
    return Tuned(make_choices(partial(scaled, method), {"scaling": scalings}))


def configured_method(method: Any, settings: Mapping[str, Any], folders: Sequence[Path] = ()) -> Method:
    """A method that needs no true labels, from one flat mapping of its own and its training settings."""
    spec = named_method(method, folders)
    own = dict(settings)
    name = spec.name
    scaling = own.pop("scaling", "none")
    if spec.is_oracle:
        require_choice("method", name, (other for other in method_names() if not find_method(other).is_oracle))
    if not spec.is_trained:
        return _built(spec.with_settings(own), TrainingSettings(), scaling)
    training: dict[str, Any] = {
        key: own.pop(key) for key in ("epochs", "batch_size", "weight_decay", "hidden") if key in own
    }
    if (rate := own.pop("lr", None)) is not None:
        training["rates"] = rate if isinstance(rate, list | tuple) else [rate]
    if "weight_decay" in spec.settings and "weight_decay" in training:
        own["weight_decay"] = training["weight_decay"]
    hardware = Hardware(accelerator=own.pop("accelerator", Hardware.accelerator))
    return _built(spec.with_settings(own), TrainingSettings(**training, hardware=hardware), scaling)
