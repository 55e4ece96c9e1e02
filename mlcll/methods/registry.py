"""Finding a method by its name, and building it from its settings.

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
_NOT_METHODS = {"mlcll.methods.selector"}  # it defines a class of its own name, as a method's module does
_SPELLINGS = {"bce_ure": "bce", "mae_ure": "mae", "l_uw": "luw"}  # from the paper's names to ours
_NOT_SETTINGS = ("_target_", "oracle", "trained", "choose")
# Only a loss that learns from answers has calibrated sigmoids. The others' are rescaled before the threshold.
_USUAL_RULES = {"marks": SetRule(), "named": SetRule("minmax", 0.5), "answers": SetRule("sigmoid", 0.5)}
_RULE_KEYS = tuple(field.name for field in dataclasses.fields(SetRule))


def _resolved(target: str) -> Any:
    """Import what a dotted path names.

    `pkgutil.resolve_name` alone would report a module that fails to import as a missing attribute.
    """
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
        """Import and return the class or function that the entry names."""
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
        """The entry's values, with the plain defaults in the target's signature for those that it does not give."""
        target = self.load()
        defaults = dataclasses.asdict(_USUAL_RULES[kind_taken(target)]) if self.group == "loss" else {}
        for parameter in inspect.signature(target).parameters.values():
            if isinstance(parameter.default, int | float | str | tuple | None):
                defaults[parameter.name] = parameter.default
        return defaults | dict(self.entry)

    def with_settings(self, settings: Mapping[str, Any]) -> "MethodSpec":
        """Return a copy with these settings. Those under `choose` are added to the ones that it already has."""
        entry = {**self.entry, **settings}
        old_choose = self.entry.get("choose")
        new_choose = settings.get("choose")
        if isinstance(old_choose, Mapping) and isinstance(new_choose, Mapping):
            entry["choose"] = {**old_choose, **new_choose}
        return MethodSpec(self.name, self.group, entry)

    @property
    def _setting_names(self) -> list[str]:
        """The target's keyword arguments and, for a loss, the settings of its rule for sets."""
        names = [
            name
            for name, parameter in inspect.signature(self.load()).parameters.items()
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and name != "training"
        ]
        return [*names, *_RULE_KEYS] if self.group == "loss" else names

    @property
    def choosable(self) -> list[str]:
        """The names of the settings that each fold can select."""
        names = self._setting_names
        if self.is_trained:
            names.extend(CHOOSABLE)
        if self.takes_scaling:
            names.append("scaling")
        return list(dict.fromkeys(names))

    @property
    def takes_scaling(self) -> bool:
        """Whether `scaling` applies. The floor uses no features, and auto scales them itself."""
        return self.name != "floor" and not str(self.entry.get("_target_")).startswith("mlcll.methods.auto.")

    @property
    def scalings_to_choose(self) -> list[str]:
        """The candidates in `choose.scaling`. `build` leaves them out, and its caller selects among them."""
        choose = self.entry.get("choose")
        if not isinstance(choose, Mapping) or "scaling" not in choose:
            return []
        if not isinstance(scalings := choose["scaling"], list | tuple) or not scalings:
            raise MlcllError(f"choose.scaling must be a list such as [none,standard]; got {scalings!r}")
        for scaling in scalings:
            require_choice("scaling", scaling, SCALINGS)
        return list(scalings)

    def build(self, training: TrainingSettings) -> Method:
        """Return the method, with a `Choice` for each combination of the settings under `choose`."""
        settings = {key: value for key, value in self.settings.items() if key not in _NOT_SETTINGS}
        choose = self.entry.get("choose")
        self._require_known(settings, self._setting_names, "has no setting")
        if isinstance(choose, Mapping):
            self._require_known(choose, self.choosable, "cannot choose")
            if self.scalings_to_choose:
                choose = {key: values for key, values in choose.items() if key != "scaling"} or None
        if choose is None:
            return self._make(training, settings)
        choices = make_choices(partial(self._make, training, settings), choose)
        first = choices[0].method
        return dataclasses.replace(first, choices=choices) if isinstance(first, GradientMethod) else Tuned(choices)

    def _require_known(self, given: Mapping[str, Any], valid: Sequence[str], complaint: str) -> None:
        """Refuse settings that are not `valid`, unless the target is a user's and takes any keyword."""
        target = self.load()
        parameters = inspect.signature(target).parameters.values()
        takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if takes_any_keyword and not target.__module__.startswith("mlcll."):
            return
        if unknown := sorted(set(given) - set(valid)):
            raise MlcllError(f"{self.name} {complaint} {listed(unknown)}; it has {listed(valid, 20) or 'none'}")

    def _make(self, training: TrainingSettings, settings: dict[str, Any], /, **chosen: Any) -> Method:
        """Return the method with one combination of `chosen` values, which override the other settings."""
        target = self.load()
        of_training = {key: chosen.pop(key) for key in CHOOSABLE if key in chosen and key not in self._setting_names}
        training = training.replace(**of_training)
        keywords = settings | chosen
        if self.group == "method":
            return target(**keywords, training=training) if self.is_trained else target(**keywords)
        rule = SetRule(**{key: keywords.pop(key) for key in _RULE_KEYS})
        if inspect.isclass(target):
            return GradientMethod(target(**keywords), rule, training)
        return GradientMethod(partial(target, **keywords) if keywords else target, rule, training)


@cache
def _namesake(name: str, source: bytes) -> str | None:
    """Return the name of the class or function that is called like its module, unless that is a scorer."""
    try:
        definitions = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    except SyntaxError:  # reported when it is imported
        return name
    for definition in definitions:
        is_scorer = "Scorer" in map(ast.unparse, getattr(definition, "bases", ()))
        if not is_scorer and definition.name.lower().replace("_", "") == name.lower().replace("_", ""):
            return definition.name
    return None


def _modules(group: str, folders: Sequence[Path]) -> dict[str, str]:
    """Return each method's dotted path by its name. The modules are only parsed, as importing them would load torch."""
    homes = [(f"mlcll.{package}", PACKAGE.joinpath(*package.split("."))) for package in _PACKAGES[group]]
    return {
        path.stem: f"{package}.{path.stem}.{name}"
        for package, folder in [*homes, *((group, folder / group) for folder in folders)]
        for path in folder.glob("*.py")
        if f"{package}.{path.stem}" not in _NOT_METHODS and (name := _namesake(path.stem, path.read_bytes()))
    }


def method_names(group: str | None = None, folders: Sequence[Path] = ()) -> list[str]:
    """Return the names in one group, "loss" or "method", or by default in both."""
    names: set[str] = set()
    for searched_group in [group] if group else _PACKAGES:
        names.update(conf_names(searched_group, folders), _modules(searched_group, folders))
    return sorted(names)


def usual_spelling(name: str, folders: Sequence[Path] = ()) -> str:
    """Return mlcll's name for a method that is spelled as in a paper, such as L-UW. Other names are unchanged."""
    known = method_names(None, folders)
    plain = str(name).lower().replace("-", "_")
    respelled = _SPELLINGS.get(plain, plain)
    return respelled if name not in known and respelled in known else name


def find_method(
    name: str, folders: Sequence[Path] = (), read: Callable[[str, str], dict[str, Any]] = conf_entry
) -> MethodSpec:
    """Look a method up by name. `folders` are the user's config folders, and `read(group, name)` reads one file."""
    name = usual_spelling(name, folders)
    require_choice("method", name, method_names(None, folders))
    group = "loss" if name in method_names("loss", folders) else "method"
    entry = read(group, name) if name in conf_names(group, folders) else {}
    return MethodSpec(name, group, {"_target_": _modules(group, folders).get(name)} | entry)


def method_title(method: Any) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)


def named_method(method: Any, folders: Sequence[Path]) -> MethodSpec:
    """Return the spec for a method's name, a loss itself, or the dotted path of a loss."""
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)
    if callable(method) or (isinstance(method, str) and "." in method):
        return MethodSpec(method_title(method), "loss", {"_target_": method})
    return find_method(method, folders, partial(conf_entry, folders=folders))


def _built(spec: MethodSpec, training: TrainingSettings, scaling: str) -> Method:
    """Build the method, and wrap it in its feature scaling, or in a selection among several scalings."""
    method = spec.build(training)
    if not (scalings := spec.scalings_to_choose):
        return scaled(method, scaling)
    return Tuned(make_choices(partial(scaled, method), {"scaling": scalings}))


def configured_method(method: Any, settings: Mapping[str, Any], folders: Sequence[Path] = ()) -> Method:
    """Build a method that needs no true labels, from one flat mapping of its settings and the training settings."""
    spec = named_method(method, folders)
    remaining = dict(settings)
    name = spec.name
    scaling = remaining.pop("scaling", "none")
    if spec.is_oracle:
        require_choice("method", name, (other for other in method_names() if not find_method(other).is_oracle))
    if not spec.is_trained:
        return _built(spec.with_settings(remaining), TrainingSettings(), scaling)
    training: dict[str, Any] = {
        key: remaining.pop(key) for key in ("epochs", "batch_size", "weight_decay", "hidden") if key in remaining
    }
    if (rate := remaining.pop("lr", None)) is not None:
        training["rates"] = rate if isinstance(rate, list | tuple) else [rate]
    if "weight_decay" in spec.settings and "weight_decay" in training:
        remaining["weight_decay"] = training["weight_decay"]
    hardware = Hardware(accelerator=remaining.pop("accelerator", Hardware.accelerator))
    return _built(spec.with_settings(remaining), TrainingSettings(**training, hardware=hardware), scaling)
