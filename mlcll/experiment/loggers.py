"""The Lightning loggers of a training run, which are given its name and its hyper-parameters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from mlcll.experiment.engine import Engine


def in_folder(config: Mapping[str, Any], key: str, folder: Path) -> dict[str, Any]:
    """Return a copy of a config whose `key`, if it has one, names a separate folder for this training run."""
    if key not in config:
        return dict(config)
    return {**config, key: str(Path(config[key], *folder.parts[-2:]) if config[key] else folder)}


def _named(engine: Engine, config: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a logger's config with the run's name added, if the logger is a tracker such as MLflow.

    A logger that only writes files uses `name` for a subfolder, and the run's folder already tells it apart.
    """
    arguments = engine.arguments_of(config)
    is_tracker = "project" in arguments or "save_dir" not in config
    if "run_name" in arguments:
        key = "run_name"
    elif "name" in arguments and is_tracker:
        key = "name"
    else:
        return config
    return config | {key: f"{config[key]}-{name}" if config.get(key) else name}


@contextmanager
def open_loggers(engine: Engine, folder: Path, name: str, settings: Mapping[str, Any]) -> Iterator[list[Logger]]:
    """Start the loggers of one training run, and finalise them when the block ends."""
    configs = [_named(engine, in_folder(config, "save_dir", folder), name) for config in engine.loggers.values()]
    for config in configs:
        if config.get("save_dir"):
            Path(config["save_dir"]).mkdir(parents=True, exist_ok=True)  # or Weights & Biases would choose another
    loggers = list(map(engine.make, configs))
    status = "failed"
    try:
        for logger in loggers:
            logger.log_hyperparams(dict(settings))
        yield loggers
        status = "success"
    finally:
        for logger in loggers:
            logger.finalize(status)
            if isinstance(logger, WandbLogger):  # or the next training run would be logged into this one
                logger.experiment.finish(int(status != "success"))
