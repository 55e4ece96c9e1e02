"""Running a task under Hydra, and reading config groups by name."""

import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlcll.cli.launchers import replaced, waiting_for_all, with_our_gpus, without_time_limit
from mlcll.cli.settings import read_config, unknown_setting
from mlcll.core.conf import CONF_DIR, conf_names
from mlcll.core.errors import MlcllError, listed, require_choice
from mlcll.datasets.formats import FileOptions
from mlcll.experiment.config import default_settings
from mlcll.training.settings import OptimizerSettings

_FLAGS_WITH_A_VALUE = ("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn")
# The keys of these groups are checked against a signature or a dataclass, so Hydra need not know them.
_OPEN_GROUPS = (
    "loss",
    "method",
    "choose",
    "settings",
    "trainer",
    "model",
    "optimizer",
    "scheduler",
    "annotation",
    "logger",
)


def _one_line(error: Exception, program: str = "sweep") -> str:
    """Return one of Hydra's errors as a single line that says what to change."""
    if unknown := re.match(r"Could not override '([^']+)'\.\s+(To append|No match)", str(error)):
        siblings = [f"dataset.{name}" for name in ("path", *vars(FileOptions()))]
        if unknown[1] in siblings:
            return f"{unknown[1]} is a setting of dataset=file"
        return str(unknown_setting(unknown[1], program, siblings))
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"unknown {group} {name!r}; choose from {listed(error.options, 40)}"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if type(error).__name__ == "OverrideParseException":
        return f"cannot parse the setting {getattr(error, 'override', '')!r}; quote odd values, as in 'key=\"a=b (1)\"'"
    if lines[0].startswith("Ambiguous value"):
        return f"{lines[0]}; write a list as [a,b], quote a comma, or add -m for a multirun"
    return " ".join(lines[:2])


def _with_open_keys(arguments: Sequence[str]) -> list[str]:
    """Put ++ before each setting of an open group, so that Hydra accepts it whether or not its config has the key."""
    return [re.sub(rf"^\+?(?=({'|'.join(_OPEN_GROUPS)})\.)", "++", argument) for argument in arguments]


def settings_and_flags(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the key=value settings from the flags, because Hydra accepts no setting after a flag."""
    settings: list[str] = []
    flags: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_setting = re.match(r"~|[+\w][^=]*=", argument) and before not in _FLAGS_WITH_A_VALUE
        if is_setting:
            settings.append(argument)
        else:
            flags.append(argument)
    return settings, flags


def axis_values(setting: str) -> list[str]:
    """Split `a=1,2` into `a=1` and `a=2`, by Hydra's grammar. A setting with one value is returned as it is."""
    try:
        (parsed,) = OverridesParser.create().parse_overrides([setting])
        if not parsed.is_sweep_override():
            return [setting]
        return [f"{parsed.get_key_element()}={value}" for value in parsed.sweep_string_iterator()]
    except HydraException as error:
        raise MlcllError(_one_line(error)) from error


def compose(config_name: str, settings: Sequence[str]) -> dict[str, Any]:
    """Compose and check another config, from inside a running task."""
    return read_config(hydra.compose(config_name, _with_open_keys(settings)), config_name, settings)


def is_multirun(arguments: Sequence[str]) -> bool:
    return bool({"-m", "--multirun"} & set(arguments))


def _lenient_argparse() -> AbstractContextManager[None]:
    """From Python 3.14, argparse checks that a help text is a string, and one of Hydra's is not."""
    has_check = hasattr(ArgumentParser, "_check_help")
    return replaced(ArgumentParser, "_check_help", lambda *_: None) if has_check else nullcontext()


def _register_annotation_modules(arguments: Sequence[str]) -> None:
    """Give each annotation/NAME.py in a --config-dir a config, so that it needs no YAML file. It must define NAME."""
    words = [part for argument in arguments for part in re.split(r"(?<=^--config-dir)=", argument)]
    folders = [Path(folder) for flag, folder in pairwise(words) if flag in ("--config-dir", "-cd")]
    ConfigStore.instance().repo.pop("annotation", None)
    for path in (path for folder in folders for path in folder.glob("annotation/*.py")):
        if not path.with_suffix(".yaml").exists():
            entry = {"name": path.stem, "_target_": f"annotation.{path.stem}.{path.stem}"}
            ConfigStore.instance().store(path.stem, entry, "annotation")


def run_task(config_name: str, task: Callable[[DictConfig], Any], arguments: Sequence[str]) -> None:
    """Have Hydra compose conf/`config_name`.yaml with these arguments, and call `task` with the result."""
    ConfigStore.instance().store("settings", default_settings())
    ConfigStore.instance().store("file_options", vars(FileOptions()))
    ConfigStore.instance().store("optimizer_options", vars(OptimizerSettings()))
    _register_annotation_modules(arguments)
    previous = os.environ.get("HYDRA_FULL_ERROR")
    argv = sys.argv
    # Without this variable, Hydra prints its own traceback for our errors and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv = [argv[0], *_with_open_keys(without_time_limit(arguments))]
    try:
        with _lenient_argparse(), waiting_for_all(is_multirun(arguments)):
            hydra.main(config_path=str(CONF_DIR), config_name=config_name, version_base="1.3")(with_our_gpus(task))()
    except (HydraException, OmegaConfBaseException) as error:
        raise MlcllError(_one_line(error, config_name)) from error
    finally:
        sys.argv = argv
        if previous is None:
            del os.environ["HYDRA_FULL_ERROR"]


def plain(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=True)


def user_folders() -> list[Path]:
    """Return the --config-dir folders. They come from the search path, as a launcher's worker has no config loader."""
    sources = HydraConfig.get().runtime.config_sources
    return [Path(source.path) for source in sources if source.schema == "file" and Path(source.path) != CONF_DIR]


def group_entry(group: str, name: str) -> dict[str, Any]:
    """Return the config that `group=name` selects."""
    stored = [file.removesuffix(".yaml") for file in ConfigStore.instance().repo.get(group, ())]
    require_choice(group, name, [*conf_names(group, user_folders()), *stored])
    return dict(plain(hydra.compose(f"{group}/{name}")[group]))
