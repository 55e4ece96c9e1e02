"""Running a task under Hydra, and reading config groups by name."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlcll.errors import MlcllError, listed, require_choice
from mlcll.files import conf_dir
from mlcll.methods.registry import MethodSpec


def _one_line(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"unknown {group} {name!r}; choose from {listed(error.options, 40)}"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if type(error).__name__ == "OverrideParseException":
        return f"cannot parse the setting {getattr(error, 'override', '')!r}; quote odd values, as in 'key=\"a=b (1)\"'"
    if lines[0].startswith("Ambiguous value"):
        return f"{lines[0]}; write a list as [a,b], quote a comma, or add -m for a multirun"
    return " ".join(lines[:2])


def run_task(config_name: str, task: Callable[[DictConfig], None], arguments: Sequence[str]) -> None:
    # Without this, Hydra prints its own traceback for our errors and exits.
    previous, argv = os.environ.get("HYDRA_FULL_ERROR"), sys.argv
    os.environ["HYDRA_FULL_ERROR"], sys.argv = "1", [argv[0], *arguments]
    try:
        hydra.main(config_path=str(conf_dir()), config_name=config_name, version_base="1.3")(task)()
    except (HydraException, OmegaConfBaseException) as error:
        raise MlcllError(_one_line(error)) from error
    finally:
        sys.argv = argv
        if previous is None:
            del os.environ["HYDRA_FULL_ERROR"]


def plain(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=True)


def user_folders() -> list[str]:
    """Where a user's own loss may live: the working folder and any --config-dir."""
    sources = HydraConfig.get().runtime.config_sources
    folders = [source.path for source in sources if source.schema == "file" and Path(source.path) != conf_dir()]
    return [os.getcwd(), *folders]


def group_names(group: str) -> list[str]:
    """Read from the search path, because a launcher's worker has no config loader."""
    folders = [conf_dir(), *map(Path, user_folders()[1:])]
    return sorted({path.stem for folder in folders for path in (folder / group).glob("*.yaml")})


def group_entry(group: str, name: str) -> dict[str, Any]:
    require_choice(group, name, group_names(group))
    return dict(plain(hydra.compose(f"{group}/{name}")[group]))


def require_method(name: object) -> None:
    require_choice("method", name, sorted({*group_names("loss"), *group_names("method")}))


def method_spec(name: str) -> MethodSpec:
    require_method(name)
    group = "loss" if name in group_names("loss") else "method"
    return MethodSpec(name, group, group_entry(group, name))
