"""Keeping each fit of the Lightning engine resumable, and finding the checkpoint to resume it from."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint

from mlcll.core.errors import file_error, listed
from mlcll.core.files import atomic_file, replace_file
from mlcll.lightning.module import check_version

LAST = "last.ckpt"
_STATE_KEY = "mlcll-fit"
# Saving takes as long as an epoch of a small model, so it waits this long between saves.
_SECONDS_BETWEEN_SAVES = 2.0
# A resumed fit may differ in these. Any other difference would give a record that misstates its own settings.
_MAY_DIFFER = ("max_folds", "method.curves", "method.training.epochs", "method.training.rates", "method.trainer.")


class Keeper(Checkpoint):
    """Writes `last.ckpt`, with the fit's curve in it: all that the caller learns of a fit, even from other processes.

    As a `Checkpoint` it runs after the other callbacks, so their state is saved up to date.
    """

    def __init__(self, folder: Path, settings: dict[str, Any], measure: Callable[..., list[float]] | None) -> None:
        self._measure = measure
        self._saved_at = time.monotonic()
        self._path = folder / LAST
        self._state: dict[str, Any] = {"folder": str(folder), "settings": settings, "curve": {}, "outcome": None}

    @property
    def state_key(self) -> str:
        return _STATE_KEY

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state |= {"curve": state_dict["curve"], "rates": state_dict.get("rates", {})}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._state.setdefault("rates", {})[trainer.current_epoch] = float(trainer.optimizers[0].param_groups[0]["lr"])

    def _save(self, trainer: Trainer) -> None:
        partial = self._path.with_suffix(".partial")  # Lightning's own write is not atomic across file systems
        trainer.save_checkpoint(partial)
        if trainer.is_global_zero:
            replace_file(partial, self._path)
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = float(trainer.callback_metrics.get("train/loss", torch.nan))  # every process must join in this mean
        if self._measure and trainer.is_global_zero:
            self._state["curve"][trainer.current_epoch] = [loss, *self._measure(pl_module)]
        is_due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES or not self._path.exists()
        if trainer.strategy.broadcast(is_due) and not trainer.should_stop:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        best = (own.best_model_path for own in callbacks if isinstance(own, ModelCheckpoint) and own.monitor)
        stopped_early = trainer.should_stop and any(
            isinstance(own, EarlyStopping) and own.stopped_epoch for own in callbacks
        )
        self._state["outcome"] = {
            "best": next(best, ""),
            "epochs": trainer.current_epoch,
            "stopped": bool(stopped_early),
        }
        self._save(trainer)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint, and the Keeper's part of it."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        state = checkpoint.get("callbacks", {}).get(_STATE_KEY)
    except Exception as error:  # zip, pickle and torch each raise their own
        raise file_error(path, "is cut short, damaged or not a checkpoint of plain values and tensors") from error
    check_version(checkpoint, path)
    if state is None:
        raise file_error(path, "was not written by train.py or sweep.py, so the rows that it trained on are unknown")
    return checkpoint, state


def _differences(stored: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    keys = sorted(key for key in stored | settings if stored.get(key) != settings.get(key))
    return [key for key in keys if not key.startswith(_MAY_DIFFER)]


def _earlier_checkpoint(ckpt_path: Path, name: str, settings: dict[str, Any]) -> Path | None:
    """A file resumes the fit that wrote it, and the run's other fits lie beside it. A folder is searched."""
    if not ckpt_path.exists():
        raise file_error(ckpt_path, "there is no such checkpoint or folder")
    given = [ckpt_path] if ckpt_path.is_file() else sorted(ckpt_path.glob(f"**/fold*/{LAST}"))
    runs = {path.parent.parent: path for path in given}
    if not runs:
        raise file_error(ckpt_path, "holds no checkpoints; give a .ckpt file, or a run of engine=lightning")
    faults = {run: _differences(read_checkpoint(path)[1]["settings"], settings) for run, path in runs.items()}
    run = min(faults, key=lambda run: len(faults[run]))
    if faults[run]:
        raise file_error(runs[run], f"comes from a run that differs in {listed(faults[run])}")
    is_own_file = ckpt_path.is_file() and Path(read_checkpoint(ckpt_path)[1]["folder"]).name == name
    path = ckpt_path if is_own_file else run / name / LAST
    return path if path.is_file() else None


def prepare_resume(folder: Path, settings: dict[str, Any], ckpt_path: str | None) -> bool:
    """Bring the checkpoint to go on from, if there is one, to `folder / LAST`. True if that fit needs no more work."""
    source = folder / LAST
    if ckpt_path and not source.is_file():
        source = _earlier_checkpoint(Path(ckpt_path).expanduser(), folder.name, settings) or source
    if not source.is_file():
        return False
    checkpoint, state = read_checkpoint(source)
    if state["folder"] != str(folder):
        # ModelCheckpoint forgets its best model unless the paths in its state are those of the new folder.
        for path in source.parent.glob("*.ckpt") if source.parent != folder else ():
            if path.name != LAST and source.parent.name == folder.name:
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / path.name)
        checkpoint["callbacks"] = _moved(checkpoint["callbacks"], state["folder"], str(folder))
        with atomic_file(folder / LAST, "wb") as file:
            torch.save(checkpoint, file)
    if (done := checkpoint["epoch"]) > settings["method.training.epochs"]:
        raise file_error(source, f"has trained for {done} epochs already; give epochs={done} or more")
    return bool(state["outcome"]) and (state["outcome"]["stopped"] or state["settings"] == settings)


def _moved(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {_moved(key, old, new): _moved(own, old, new) for key, own in value.items()}
    return new + value.removeprefix(old) if isinstance(value, str) and value.startswith(old) else value
