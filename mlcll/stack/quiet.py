"""One Lightning fit, without its tips, notices and cluster detection."""

import logging
import warnings
from collections.abc import Sequence

from lightning import Callback, Trainer
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.plugins.environments import LightningEnvironment

from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.module import StackModule
from mlcll.stack.settings import resolve_accelerator


def fit_quietly(module: StackModule, data: StackDataModule, callbacks: Sequence[Callback] = ()) -> None:
    settings = module.settings
    accelerator = resolve_accelerator(settings.hardware)
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*(LeafSpec|GPU available but not used).*")
            Trainer(
                accelerator=accelerator,
                devices=[settings.hardware.device] if accelerator == "cuda" else 1,
                max_epochs=settings.epochs,
                callbacks=list(callbacks),
                # A fit is one process; under Slurm, Lightning would take it for a rank of many.
                plugins=[LightningEnvironment()],
                barebones=True,
            ).fit(module.to(data.dtype), datamodule=data)
    except SystemExit as stop:
        # Lightning turns Ctrl-C into an exit, which would end a notebook's kernel.
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
