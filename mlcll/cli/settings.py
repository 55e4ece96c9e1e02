"""Checks a composed config: aliases are replaced by our names, and a key that nothing would read is refused."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from mlcll.core.conf import CONF_DIR
from mlcll.core.errors import MlcllError, listed
from mlcll.datasets.annotation import default_labels
from mlcll.datasets.formats import FileOptions
from mlcll.experiment.config import default_settings
from mlcll.training.settings import OptimizerSettings

# Names that people know from other projects, and the settings that they stand for.
_ALIASES = {
    "optimizer.lr": "lr",
    "optimizer.weight_decay": "weight_decay",
    "trainer.max_epochs": "epochs",
    "scheduler.milestones": "optimizer.milestones",
    "scheduler.gamma": "optimizer.gamma",
}
# These are not accepted, but the error message suggests the right name.
_SYNONYMS = {"learning_rate": "lr", "wd": "weight_decay", "dataset_name": "dataset", "data": "dataset", "cv": "folds"}
_GROUPS = ("dataset", "annotation", "model", "optimizer", "scheduler", "trainer", "callbacks", "logger")
_PROGRAM_GROUPS = {"train": ("method", "loss"), "sweep": ()}
_CATALOGUE_KEYS = ("name", "folder", "url", "files", "or_file", "shape", "keep_features", "half_count")
_OPTIONAL = ("callbacks", "logger", "scheduler", "method", "loss")


def named_keys(overrides: Iterable[str]) -> set[str]:
    """Return the keys that the command line sets."""
    return {override.partition("=")[0].lstrip("+") for override in overrides}


def _top_level_keys(program: str) -> list[str]:
    files = (yaml.safe_load((CONF_DIR / f"{name}.yaml").read_text(encoding="utf-8")) for name in ("protocol", program))
    keys = [*default_settings(), *_GROUPS, *_PROGRAM_GROUPS[program], *(key for file in files for key in file)]
    return [key for key in dict.fromkeys(keys) if key not in ("defaults", "hydra")]


def unknown_setting(key: str, program: str, siblings: Collection[str] = ()) -> MlcllError:
    """Return the error for an unknown key, which suggests the most similar known one, preferring `siblings`."""
    groups = {group: names for group, names in default_settings().items() if isinstance(names, dict)}
    nested = [f"{group}.{name}" for group, names in groups.items() for name in names]
    known = {name: name for name in [*siblings, *_top_level_keys(program), *nested, *_ALIASES]} | _SYNONYMS
    known = {name.rpartition(".")[2]: name for name in nested} | known
    nearest = difflib.get_close_matches(key, siblings, 1, 0.8) or difflib.get_close_matches(key, known, 1, 0)
    return MlcllError(f"unknown setting {key}; the nearest is {known[nearest[0]]}, and --cfg job lists them all")


def _require_known(config: Mapping[str, Any], program: str, written: str) -> None:
    """Refuse unknown and missing keys.

    `written` is the text of the config before interpolation. A user may add a key if another setting refers to it.
    """
    known = _top_level_keys(program)
    for key in config.keys() - set(known):
        if not re.search(rf"\${{{re.escape(str(key))}[.}}]", written):
            raise unknown_setting(str(key), program)
    if missing := [key for key in known if key not in config and key not in _OPTIONAL]:
        raise MlcllError(f"{listed(missing)} cannot be removed")
    for group in _GROUPS:
        if not isinstance(config.get(group) or {}, dict):
            raise MlcllError(f"{group} is a group of settings; write {group}={config[group]} with no + before it")
    _require_known_dataset_keys(config["dataset"], program)


def _require_known_dataset_keys(dataset: Mapping[str, Any], program: str) -> None:
    is_built_in = "files" in dataset or dataset.get("name") == "digits"
    is_file = "path" in dataset and (dataset["path"] is None or not is_built_in)
    valid = ["name", "path", "half_count", *vars(FileOptions())] if is_file else _CATALOGUE_KEYS
    unknown = [key for key in dataset if key not in valid]
    if not unknown:
        return
    key = unknown[0]
    if key == "path" or key in vars(FileOptions()):
        raise MlcllError(f"dataset.{key} is a setting of dataset=file, and does not apply to dataset={dataset['name']}")
    raise unknown_setting(f"dataset.{key}", program, [f"dataset.{name}" for name in valid])


def _locate(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """Return the mapping that holds a dotted key, and the key's name in it."""
    group, _, name = key.rpartition(".")
    if not group:
        return config, name
    return config.get(group) or {}, name


def _resolve_aliases(config: dict[str, Any], named: Collection[str]) -> None:
    """Move each alias's value to the setting that it stands for.

    If both are set, the command line overrules a config file. If both are on the command line, they must agree.
    """
    for alias, key in _ALIASES.items():
        alias_group, alias_name = _locate(config, alias)
        group, name = _locate(config, key)
        is_argument_of_custom_scheduler = alias.startswith("scheduler.") and "_target_" in alias_group
        if alias_name not in alias_group or is_argument_of_custom_scheduler:
            continue
        value = alias_group.pop(alias_name)
        if key in named and alias in named and group[name] != value:
            raise MlcllError(f"{key}={group[name]} and {alias}={value} are one setting; give one of them")
        if alias in named or key not in named:
            group[name] = value


def _without_inherited(optimizer: dict[str, Any], named: Collection[str]) -> dict[str, Any]:
    """Drop the settings that a user's `optimizer._target_` would inherit from the built-in optimizer beneath it."""
    if not (optimizer.get("_target_") and "name" in optimizer):
        return optimizer
    is_set = {"optimizer._target_", *named, *(key for alias, key in _ALIASES.items() if alias in named)}
    return {
        key: value
        for key, value in optimizer.items()
        if f"optimizer.{key}" in is_set or key not in vars(OptimizerSettings())
    }


def _require_step_scheduler(scheduler: Mapping[str, Any], named: Collection[str]) -> None:
    """Refuse milestones and gamma on the command line if the chosen scheduler would ignore them."""
    step_keys = [key for key in named if re.fullmatch(r"(optimizer|scheduler)\.(milestones|gamma)", key)]
    if not step_keys:
        return
    if "_target_" in scheduler:
        are_used = all(key.startswith("scheduler") for key in step_keys)  # as arguments of the user's scheduler
    else:
        are_used = scheduler.get("name", "step") == "step"
    if not are_used:
        raise MlcllError(f"{step_keys[0]} is a setting of scheduler=step, and another scheduler was chosen")


def read_config(composed: DictConfig, program: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the checked config as plain dictionaries.

    `program` is "train" or "sweep", and `overrides` are the settings on its command line.
    """
    config: Any = OmegaConf.to_container(composed, resolve=True)
    named = named_keys(overrides)
    _require_known(config, program, f"{OmegaConf.to_container(composed)} {overrides}")
    if "lrs" in named and {"lr", "optimizer.lr"} & named and (config["optimizer"].get("lr") or config["lr"]):
        raise MlcllError("lr fixes the learning rate, and lrs lists those to select among; give one of them")
    config["optimizer"] = _without_inherited(config["optimizer"], named)
    _require_step_scheduler(config.get("scheduler") or {}, named)
    _resolve_aliases(config, named)
    for override in overrides:
        key, _, name = override.partition("=")
        if key == "annotation" and config["annotation"]["labels"] == "auto":
            config["annotation"]["labels"] = default_labels(name)
    return dict(config)
