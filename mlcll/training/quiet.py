"""Running a Lightning Trainer without its tips and notices, and with ordinary handling of signals."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.utilities.exceptions import SIGTERMException

from mlcll.core.errors import MlcllError


@contextmanager
def quiet_lightning(memory_advice: str = "lower batch_size") -> Iterator[None]:
    """Hide Lightning's tips, make a stopped run exit with a failing status, and report a full GPU in one line."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*(LeafSpec|GPU available but not used).*")
            warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # a run's logs are in it
            yield
    except SIGTERMException:  # Lightning's own has the status 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        # Lightning turns Ctrl-C into an exit, which would end a notebook's kernel.
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    except torch.cuda.OutOfMemoryError as error:
        raise MlcllError(f"the GPU ran out of memory; {memory_advice}, or use trainer=cpu") from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class KeepSigterm(Callback):
    """Takes SIGTERM back from Lightning, which sits on it until the epoch ends. A stack has nothing to save."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._handler is not None and signal.getsignal(signal.SIGTERM) is not self._handler:
            signal.signal(signal.SIGTERM, self._handler)
