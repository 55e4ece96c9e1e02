"""A composed config, with each setting under its one name, and with no key that nothing reads."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from mlcll.core.conf import CONF_DIR
from mlcll.core.errors import MlcllError, listed
from mlcll.datasets.annotation import PAPERS_LABELS
from mlcll.datasets.formats import FileOptions
from mlcll.experiment.config import default_settings
from mlcll.training.settings import OptimizerSettings

# The names that people know from other projects, and ours.
_ALIASES = {
    "optimizer.lr": "lr",
    "optimizer.weight_decay": "weight_decay",
    "trainer.max_epochs": "epochs",
    "scheduler.milestones": "optimizer.milestones",
    "scheduler.gamma": "optimizer.gamma",
}
_SYNONYMS = {"learning_rate": "lr", "wd": "weight_decay", "dataset_name": "dataset", "data": "dataset", "cv": "folds"}
_GROUPS = ("dataset", "annotation", "model", "optimizer", "scheduler", "trainer", "callbacks", "logger")
_OF_PROGRAMS = {"train": ("method", "loss"), "sweep": ()}
_CATALOGUE_KEYS = ("name", "folder", "url", "files", "or_file", "shape", "keep_features", "half_count")
_OPTIONAL = ("callbacks", "logger", "scheduler", "method", "loss")


def named_keys(overrides: Iterable[str]) -> set[str]:
    return {override.partition("=")[0].lstrip("+") for override in overrides}


def _top_level_keys(program: str) -> list[str]:
    files = (yaml.safe_load((CONF_DIR / f"{name}.yaml").read_text(encoding="utf-8")) for name in ("protocol", program))
    keys = [*default_settings(), *_GROUPS, *_OF_PROGRAMS[program], *(key for file in files for key in file)]
    return [key for key in dict.fromkeys(keys) if key not in ("defaults", "hydra")]


def unknown_setting(key: str, program: str, siblings: Collection[str] = ()) -> MlcllError:
    """It names the nearest real one."""
    nested = [f"{group}.{name}" for group, own in default_settings().items() if isinstance(own, dict) for name in own]
    known = {name: name for name in [*siblings, *_top_level_keys(program), *nested, *_ALIASES]} | _SYNONYMS
    known = {name.rpartition(".")[2]: name for name in nested} | known
    nearest = difflib.get_close_matches(key, siblings, 1, 0.8) or difflib.get_close_matches(key, known, 1, 0)
    return MlcllError(f"unknown setting {key}; the nearest is {known[nearest[0]]}, and --cfg job lists them all")


def _require_known(config: Mapping[str, Any], program: str, written: str) -> None:
    """`written` is the config before interpolation: a key of the user's own is read if another refers to it."""
    known = _top_level_keys(program)
    for key in config.keys() - set(known):
        if not re.search(rf"\${{{re.escape(str(key))}[.}}]", written):
            raise unknown_setting(str(key), program)
    if missing := [key for key in known if key not in config and key not in _OPTIONAL]:
        raise MlcllError(f"{listed(missing)} cannot be removed")
    for group in (group for group in _GROUPS if not isinstance(config.get(group) or {}, dict)):
        raise MlcllError(f"{group} is a group of settings; write {group}={config[group]} with no + before it")
    dataset = config["dataset"]
    is_file = "path" in dataset and "files" not in dataset and dataset.get("name") != "digits"
    valid = (
        ["name", "path", "half_count", *vars(FileOptions())]
        if is_file or dataset.get("path", 0) is None
        else _CATALOGUE_KEYS
    )
    for key in dataset.keys() - set(valid):
        if key == "path" or key in vars(FileOptions()):
            raise MlcllError(
                f"dataset.{key} is a setting of dataset=file, and dataset={dataset['name']} has no such one"
            )
        raise unknown_setting(f"dataset.{key}", program, [f"dataset.{name}" for name in valid])


def _home(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    group, _, name = key.rpartition(".")
    return (config.get(group) or {} if group else config), name


def _resolve_aliases(config: dict[str, Any], named: Collection[str]) -> None:
    """Where both names are set, the command line overrules a config file, and two on it must agree."""
    for alias, key in _ALIASES.items():
        (group, name) = _home(config, alias)
        (home, own_name) = _home(config, key)
        if name not in group or (alias.startswith("scheduler.") and "_target_" in group):
            continue
        value = group.pop(name)
        if key in named and alias in named and home[own_name] != value:
            raise MlcllError(f"{key}={home[own_name]} and {alias}={value} are one setting; give one of them")
        if alias in named or key not in named:
            home[own_name] = value


def _without_inherited(optimizer: dict[str, Any], named: Collection[str]) -> dict[str, Any]:
    """`optimizer._target_=...` is laid over one of our optimizers, whose settings are not the new one's."""
    if not (optimizer.get("_target_") and "name" in optimizer):
        return optimizer
    is_set = {"optimizer._target_", *named, *(key for alias, key in _ALIASES.items() if alias in named)}
    return {
        key: value
        for key, value in optimizer.items()
        if f"optimizer.{key}" in is_set or key not in vars(OptimizerSettings())
    }


def read_config(composed: DictConfig, program: str, overrides: Sequence[str]) -> dict[str, Any]:
    """`program` is "train" or "sweep", and `overrides` are the settings on its command line."""
    config: Any = OmegaConf.to_container(composed, resolve=True)
    named = named_keys(overrides)
    _require_known(config, program, f"{OmegaConf.to_container(composed)} {overrides}")
    if {"lrs"} <= named and {"lr", "optimizer.lr"} & named and (config["optimizer"].get("lr") or config["lr"]):
        raise MlcllError("lr fixes the learning rate, and lrs lists those to select among; give one of them")
    config["optimizer"] = _without_inherited(config["optimizer"], named)
    scheduler = config.get("scheduler") or {}
    if stepped := [key for key in named if re.fullmatch(r"(optimizer|scheduler)\.(milestones|gamma)", key)]:
        is_own = "_target_" in scheduler and all(key.startswith("scheduler") for key in stepped)
        if (scheduler.get("name", "step") != "step" or "_target_" in scheduler) and not is_own:
            raise MlcllError(f"{stepped[0]} is a setting of scheduler=step, and another scheduler was chosen")
    _resolve_aliases(config, named)
    if "annotation=top15" in overrides and config["annotation"]["labels"] == "auto":
        config["annotation"]["labels"] = PAPERS_LABELS
    return dict(config)
