"""The LightningModule: any network, any loss, one batch a step."""

import signal
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor, nn
from torchmetrics import MeanMetric

from mlcll.core.errors import MlcllError, newer_format_error, require_number, require_positive
from mlcll.lightning.blueprints import USERS_CODE, build, describe, only_plain
from mlcll.lightning.row_states import RowStates
from mlcll.lightning.safe_loading import LoadsSafely, SafeCheckpointIO
from mlcll.lightning.test_metrics import TestMetrics
from mlcll.losses import GDF
from mlcll.losses.base import as_mask
from mlcll.losses.extras import initial_state, wanted_extras
from mlcll.training.selection import rank_errors
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import OptimizerSettings, TrainingSettings
from mlcll.training.targets import kind_taken

FORMAT = "mlcll-checkpoint"
VERSION = 1
# For each kind of evidence, the logged metric that a callback should minimise.
MONITORS = {"marks": "val/mark_rank", "named": "val/named_error", "answers": "val/loss"}
# For error messages: what each kind of evidence is called, and a loss that takes it.
_EVIDENCE_NAMES = {"marks": "marks", "named": "named labels", "answers": "answers"}
_SUITABLE_LOSSES = {"marks": "GDF", "named": "WAN", "answers": "PBCE"}
_PAPERS_SGD = partial(torch.optim.SGD, momentum=OptimizerSettings.momentum, weight_decay=TrainingSettings.weight_decay)


class _FailWhenStopped(Callback):
    """Lightning answers SIGTERM with an exit of status 0, which a scheduler takes for success."""

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SIGTERMException):
            exception.code = 128 + signal.SIGTERM


def check_version(checkpoint: Mapping[str, Any], path: object = "the checkpoint") -> None:
    if (version := checkpoint.get("mlcll", {}).get("version", VERSION)) > VERSION:
        raise newer_format_error(path, version, VERSION)


class ComplementaryModule(LoadsSafely, LightningModule):
    """Trains any network from marks, from answers, or from named labels.

    It logs `train/loss`, `val/loss`, `val/mark_rank` and `test/METRIC`. `val/mark_rank` is the mean reciprocal rank of
    the held-out marks: it needs no true label, and lower is better. With answers, monitor `val/loss`, and
    with named labels `val/named_error`, which is one minus their mean reciprocal rank.

    Args:
        net: Maps a batch of inputs to logits (B, K), or to an object with `logits`. A dict is passed as keywords.
        loss: Maps logits and a float mask, both (B, K), to a value per row, (B,). It gets answers in place of the mask
            if it has `takes_answers = True`, and named labels if it has `takes_named = True`. It may also ask for
            `state`, `epoch` and `lr`. Its parameters, if it has any, are trained too. By default `GDF()`.
        lr: The learning rate.
        optimizer: Called as `optimizer(parameters, lr=lr)`. By default SGD with momentum 0.9 and weight decay 0.001.
        scheduler: Called with the optimizer. It gives a scheduler, stepped each epoch, or Lightning's dict for one.
        rule: How scores become predicted sets: `minmax`, `sigmoid` or `raw`.
        threshold: The threshold of that rule.

    Examples:
        >>> module = ComplementaryModule(nn.Linear(103, 14), loss=GDF(), lr=0.01)
        >>> module(torch.zeros(8, 103)).shape
        torch.Size([8, 14])
    """

    def __init__(
        self,
        net: nn.Module,
        loss: Callable[..., Tensor] | None = None,
        lr: float = 0.01,
        optimizer: Callable[..., torch.optim.Optimizer] = _PAPERS_SGD,
        scheduler: Callable[[torch.optim.Optimizer], Any] | None = None,
        rule: str = SetRule.rule,
        threshold: float = SetRule.threshold,
    ) -> None:
        super().__init__()
        require_positive("lr", lr)
        require_number("threshold", threshold)
        if isinstance(loss, type):
            raise MlcllError(f"loss must be an instance: write {loss.__name__}()")
        # A checkpoint passes blueprints. Scoring needs no loss, so one that cannot be rebuilt fails only when called.
        self.net = build(net, "net") if isinstance(net, dict) else net
        self.loss: Any = GDF() if loss is None else loss
        if isinstance(loss, dict):
            self.loss = partial(_missing_loss, loss) if USERS_CODE in loss else build(loss, "loss")
        self.make_optimizer = optimizer
        self.make_scheduler = scheduler
        plain = {"lr": float(lr), "rule": rule, "threshold": float(threshold)}
        blueprints = {"net": describe(self.net), "loss": loss if isinstance(loss, dict) else describe(self.loss)}
        optimizer_settings = only_plain(getattr(optimizer, "keywords", {}))
        self.save_hyperparameters(plain | blueprints | {"optimizer_settings": optimizer_settings})
        self._extras = wanted_extras(self.loss)
        self._row_states = RowStates()
        self.test_metrics = TestMetrics(SetRule(rule, threshold))
        self.val_loss = MeanMetric()
        self.val_rank = MeanMetric()
        self._random_state: dict[str, Tensor] = {}

    @property
    def takes_answers(self) -> bool:
        """Whether the loss takes answers in place of a mask."""
        return kind_taken(self.loss) == "answers"

    def forward(self, inputs: Any) -> Tensor:
        """Return logits (B, K), which are higher for a likelier label."""
        output = self.net(**inputs) if isinstance(inputs, Mapping) else self.net(inputs)
        logits = getattr(output, "logits", output)
        return logits.to(torch.promote_types(logits.dtype, torch.float32))  # sums over labels outgrow 16 bits

    def _logits(self, batch: Any) -> tuple[Tensor, Tensor]:
        logits = self(batch[0])
        target = batch[1]
        if (target.ndim == 1 or target.shape[-1] == 1) and not self.takes_answers:
            target = as_mask(logits, target)
        if logits.shape != target.shape:
            raise MlcllError(f"the network gave logits of shape {tuple(logits.shape)} for {tuple(target.shape)} labels")
        return logits, target

    def _informed_rows(self, batch: Any) -> list[Tensor]:
        """Return the logits, the evidence and, if the loss keeps a state, the indices of the rows that have evidence.

        The other rows are left out, because a loss may divide by a row's amount of evidence.
        """
        logits, target = self._logits(batch)
        target = target.to(logits.dtype)
        if not self.takes_answers and not ((target == 0) | (target == 1)).all():
            raise MlcllError("a mask of marks holds only 0 and 1; for answers with NaN, use the loss PBCE")
        informed = (~target.isnan() if self.takes_answers else target > 0).any(-1)
        tensors = [logits, target]
        if "state" in self._extras:
            tensors.extend(batch[2:3])  # only training batches have indices
        return tensors if informed.all() else [tensor[informed] for tensor in tensors]

    def _losses(self, logits: Tensor, target: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return each row's loss. Held-out rows have no indices and no kept state, so they get a fresh state."""
        if not self._extras:
            return self.loss(logits, target)
        rate = self.trainer.optimizers[0].param_groups[0]["lr"] if self.trainer.optimizers else self.hparams["lr"]
        extras = {"epoch": self.current_epoch, "lr": logits.new_full((1, 1), float(rate))}
        if "state" in self._extras:
            state = initial_state(self.loss, target) if rows is None else self._row_states.take(rows)
            extras["state"] = state.to(logits.dtype) if state.is_floating_point() else state
        values = self.loss(logits, target, **{name: extras[name] for name in self._extras})
        if rows is not None:
            self._row_states.put(rows, extras["state"])  # type: ignore[arg-type]
        return values

    def setup(self, stage: str) -> None:
        """Refuse a loss that would misread the data's evidence, and keep `ckpt_path` from running code."""
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = SafeCheckpointIO()
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        taken = kind_taken(self.loss)
        held = getattr(data, "evidence_kind", taken)
        if stage in ("fit", "validate") and held != taken:
            raise MlcllError(
                f"the data holds {_EVIDENCE_NAMES[held]}, and this loss takes {_EVIDENCE_NAMES[taken]}; "
                f"use {_SUITABLE_LOSSES[held]}"
            )
        if stage == "fit" and "state" in self._extras:
            if not hasattr(data, "number_training_rows"):
                raise MlcllError("this loss keeps a state for each row, so it needs a ComplementaryDataModule")
            self._row_states.start(initial_state(self.loss, data.number_training_rows()))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Return the mean loss over a batch `(x, evidence)`."""
        logits, *others = self._informed_rows(batch)
        # If no row has evidence, the empty sum is a zero that still gives every parameter a gradient.
        loss = self._losses(logits, *others).mean() if len(logits) else logits.sum()
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=len(batch[1]))
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """At an epoch's end, each process learns the states of the others' rows."""
        if "state" in self._extras and self.trainer.world_size > 1 and self.trainer.is_last_batch:
            self._row_states.share(partial(self.trainer.strategy.reduce, reduce_op="sum"))

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Score held-out evidence. A model that has diverged gets infinity, so that it is never the best."""
        losses = ranks = torch.zeros(0)
        kind = kind_taken(self.loss)
        logits, target = self._informed_rows(batch)[:2] if batch else (torch.zeros(0), torch.zeros(0))
        if len(logits):
            losses = self._losses(logits, target).expand(len(logits)).nan_to_num(torch.inf, torch.inf)
            ranks = torch.full((len(logits),), torch.inf)
            if not self.takes_answers and logits.isfinite().all():
                ranks = torch.as_tensor(rank_errors(logits.cpu().numpy(), target.cpu().numpy() > 0, kind))
        self.val_loss.update(losses.float().to(self.device))
        self.log("val/loss", self.val_loss, batch_size=len(losses))
        if not self.takes_answers:
            self.val_rank.update(ranks.float().to(self.device))
            self.log(MONITORS[kind], self.val_rank, prog_bar=True, batch_size=len(ranks))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        """Score a batch `(x, true labels)`."""
        if batch:
            self.test_metrics.update(*self._logits(batch))

    def on_test_epoch_end(self) -> None:
        """Log every test metric, over the rows of all processes."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*before the ``update``")  # a process may have had no row
            for name, metric in self.test_metrics.by_name.items():
                # Every process holds the same value by now, so their maximum is that value.
                self.log(f"test/{name}", float(metric.compute()), sync_dist=True, reduce_fx="max")
                metric.reset()

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """Return logits (B, K) for a batch of inputs, or of `(x, anything)`."""
        if isinstance(batch, tuple | list):
            return self(batch[0]) if batch else torch.zeros(0)
        return self(batch)

    def predicted_sets(self, logits: Tensor) -> Tensor:
        """Return the label sets that `rule` and `threshold` give for logits (B, K): booleans (B, K), on the CPU."""
        return self.test_metrics.sets(logits)

    def configure_optimizers(self) -> Any:
        """Return one optimizer, for the parameters of both the network and the loss, and any scheduler."""
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = self.make_optimizer(trainable, lr=self.hparams["lr"])
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            scheduler = {"scheduler": scheduler, "monitor": MONITORS[kind_taken(self.loss)]}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def configure_callbacks(self) -> Callback:
        """Make a run that SIGTERM stops exit with a failing status."""
        return _FailWhenStopped()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the format's version, and the random state, without which dropout would differ after resuming."""
        states = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            states["cuda"] = torch.cuda.get_rng_state(self.device)
        checkpoint["mlcll"] = {"format": FORMAT, "version": VERSION, "random_state": states}
        if self._row_states.values is not None:
            checkpoint["mlcll"]["row_states"] = self._row_states.values.cpu()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Refuse a checkpoint of a newer format."""
        check_version(checkpoint)
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self._random_state = checkpoint.get("mlcll", {}).get("random_state", {})
            if (states := checkpoint.get("mlcll", {}).get("row_states")) is not None:
                self._row_states.resume(states)

    def on_train_start(self) -> None:
        """Restore the random state of the checkpoint that this training run resumes."""
        states = self._random_state
        self._random_state = {}
        if "cpu" in states:
            torch.set_rng_state(states["cpu"].cpu())
        if "cuda" in states and self.device.type == "cuda":
            torch.cuda.set_rng_state(states["cuda"].cpu(), self.device)


def _missing_loss(blueprint: dict[str, Any], logits: Tensor, target: Tensor) -> Any:
    """Stand in for a loss that a checkpoint could not rebuild. Calling it raises the error that says so."""
    return build(blueprint, "loss")(logits, target)
