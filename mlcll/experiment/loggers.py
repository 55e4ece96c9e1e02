"""A fit's Lightning loggers: each run gets a name and its hyper-parameters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from mlcll.experiment.engine import Engine


def in_folder(config: Mapping[str, Any], key: str, folder: Path) -> dict[str, Any]:
    """Each fit writes into a folder of its own."""
    if key not in config:
        return dict(config)
    return {**config, key: str(Path(config[key], *folder.parts[-2:]) if config[key] else folder)}


def _named(engine: Engine, config: dict[str, Any], name: str) -> dict[str, Any]:
    """A logger that writes files takes `name` for a folder, and its fit's own folder tells its runs apart already."""
    arguments = engine.arguments_of(config)
    is_tracker = "project" in arguments or "save_dir" not in config
    key = "run_name" if "run_name" in arguments else "name" if "name" in arguments and is_tracker else None
    return config | ({key: "-".join(filter(None, [config.get(key), name]))} if key else {})


@contextmanager
def open_loggers(engine: Engine, folder: Path, name: str, settings: Mapping[str, Any]) -> Iterator[list[Logger]]:
    """Their runs end with the block."""
    configs = [_named(engine, in_folder(config, "save_dir", folder), name) for config in engine.loggers.values()]
    for config in (config for config in configs if config.get("save_dir")):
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
            if isinstance(logger, WandbLogger):  # or the next fit would go on with this run
                logger.experiment.finish(int(status != "success"))
