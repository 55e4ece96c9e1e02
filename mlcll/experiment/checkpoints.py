"""Saving each training run of the Lightning engine as it goes, and finding the checkpoint to resume it from."""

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
# A resumed run may differ in these settings. With any other difference, its record would misstate how it was trained.
_MAY_DIFFER = ("max_folds", "method.curves", "method.training.epochs", "method.training.rates", "method.trainer.")


class LastCheckpoint(Checkpoint):
    """Writes `last.ckpt`, with the training run's settings, curve and outcome in it.

    The caller reads the results from that file, which also works if training took place in other processes.
    Lightning runs a `Checkpoint` after the other callbacks, so their saved state is up to date.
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
        best_paths = [
            callback.best_model_path
            for callback in callbacks
            if isinstance(callback, ModelCheckpoint) and callback.monitor
        ]
        stopped_early = trainer.should_stop and any(
            isinstance(callback, EarlyStopping) and callback.stopped_epoch for callback in callbacks
        )
        self._state["outcome"] = {
            "best": best_paths[0] if best_paths else "",
            "epochs": trainer.current_epoch,
            "stopped": bool(stopped_early),
        }
        self._save(trainer)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the checkpoint, and the state that `LastCheckpoint` stored in it."""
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
    """Return the keys of the settings that forbid resuming from a checkpoint."""
    keys = sorted(key for key in stored | settings if stored.get(key) != settings.get(key))
    return [key for key in keys if not key.startswith(_MAY_DIFFER)]


def _earlier_checkpoint(ckpt_path: Path, name: str, settings: dict[str, Any]) -> Path | None:
    """Return the checkpoint for the training run called `name`, from the user's `ckpt_path`, if there is one.

    A file resumes the training run that wrote it, and the job's other runs are found beside it.
    A folder is searched for the job whose settings match.
    """
    if not ckpt_path.exists():
        raise file_error(ckpt_path, "there is no such checkpoint or folder")
    paths = [ckpt_path] if ckpt_path.is_file() else sorted(ckpt_path.glob(f"**/fold*/{LAST}"))
    path_of_job = {path.parent.parent: path for path in paths}
    if not path_of_job:
        raise file_error(ckpt_path, "holds no checkpoints; give a .ckpt file, or a run of engine=lightning")
    differences = {
        job: _differences(read_checkpoint(path)[1]["settings"], settings) for job, path in path_of_job.items()
    }
    closest = min(differences, key=lambda job: len(differences[job]))
    if differences[closest]:
        raise file_error(path_of_job[closest], f"comes from a run that differs in {listed(differences[closest])}")
    is_of_this_run = ckpt_path.is_file() and Path(read_checkpoint(ckpt_path)[1]["folder"]).name == name
    path = ckpt_path if is_of_this_run else closest / name / LAST
    return path if path.is_file() else None


def prepare_resume(folder: Path, settings: dict[str, Any], ckpt_path: str | None) -> bool:
    """Put the checkpoint to resume from, if there is one, at `folder / LAST`. Return whether its training is over."""
    source = folder / LAST
    if ckpt_path and not source.is_file():
        source = _earlier_checkpoint(Path(ckpt_path).expanduser(), folder.name, settings) or source
    if not source.is_file():
        return False
    checkpoint, state = read_checkpoint(source)
    if state["folder"] != str(folder):
        if source.parent != folder and source.parent.name == folder.name:
            _copy_other_checkpoints(source.parent, folder)
        # ModelCheckpoint forgets its best model unless the paths in its state are those of the new folder.
        checkpoint["callbacks"] = _with_new_folder(checkpoint["callbacks"], state["folder"], str(folder))
        with atomic_file(folder / LAST, "wb") as file:
            torch.save(checkpoint, file)
    if (done := checkpoint["epoch"]) > settings["method.training.epochs"]:
        raise file_error(source, f"has trained for {done} epochs already; give epochs={done} or more")
    return bool(state["outcome"]) and (state["outcome"]["stopped"] or state["settings"] == settings)


def _copy_other_checkpoints(source: Path, target: Path) -> None:
    """Copy every checkpoint but the last, such as the best one that ModelCheckpoint kept."""
    target.mkdir(parents=True, exist_ok=True)
    for path in source.glob("*.ckpt"):
        if path.name != LAST:
            shutil.copyfile(path, target / path.name)


def _with_new_folder(state: Any, old: str, new: str) -> Any:
    """Return a callback's state with every path under the `old` folder moved to the `new` one."""
    if isinstance(state, dict):
        return {_with_new_folder(key, old, new): _with_new_folder(value, old, new) for key, value in state.items()}
    return new + state.removeprefix(old) if isinstance(state, str) and state.startswith(old) else state
