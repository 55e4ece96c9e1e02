"""Settings of gradient training. The defaults are the paper's protocol."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mlcll.core.errors import MlcllError, require_choice, require_integer, require_number, require_positive, warn

# What can be chosen in each fold, besides the learning rate and a method's own settings.
CHOOSABLE = ("weight_decay", "batch_size", "epochs", "hidden", "momentum", "gamma")
_FULL_PRECISIONS = ("32", "64", "32-true", "64-true")
_HALF_PRECISIONS = ("16-mixed", "bf16-mixed", "16-true", "bf16-true")


@dataclass(frozen=True)
class OptimizerSettings:
    """SGD with momentum, Adam or AdamW. The learning rate is multiplied by `gamma` at each of the `milestones`."""

    name: str = "sgd"
    momentum: float = 0.9  # Adam's first beta
    milestones: Sequence[int] = (100, 150)
    gamma: float = 0.1

    def __post_init__(self) -> None:
        require_choice("optimizer", self.name, ("sgd", "adam", "adamw"))
        require_number("optimizer.momentum", self.momentum, 0, 0.9999)
        require_positive("optimizer.gamma", self.gamma)
        if not isinstance(self.milestones, list | tuple):
            raise MlcllError(f"optimizer.milestones must be a list of epochs, got {self.milestones!r}")
        for milestone in self.milestones:
            require_integer("each of optimizer.milestones", milestone, 0)


@dataclass(frozen=True)
class Hardware:
    """Where and how to train. These change results by rounding at most.

    `closed_form=False` turns the compiled kernel off, so that every gradient comes from autograd.
    """

    accelerator: str = "auto"
    device: int = 0
    precision: int | str = 32
    memory_gib: float = 0.5
    closed_form: bool = True
    progress: bool = False

    def __post_init__(self) -> None:
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "gpu", "mps"))
        require_choice("trainer.precision", str(self.precision), (*_FULL_PRECISIONS, *_HALF_PRECISIONS))
        require_integer("trainer.device", self.device, 0)
        require_positive("trainer.memory_gib", self.memory_gib)

    @property
    def bits(self) -> int:
        """The width of a weight in the stack."""
        return 64 if str(self.precision).startswith("64") else 32

    @property
    def suits_stack(self) -> bool:
        """False for what only the ordinary Lightning engine can do."""
        return self.accelerator != "mps" and str(self.precision) in _FULL_PRECISIONS

    def require_stack(self) -> None:
        """Refuse what the stack cannot do."""
        if not self.suits_stack:
            setting = "accelerator=mps" if self.accelerator == "mps" else f"precision={self.precision}"
            raise MlcllError(f"the stack cannot train with trainer.{setting}; engine=lightning can")


@dataclass(frozen=True)
class TrainingSettings:
    """The candidate learning rates, the widths of the hidden layers (none for a linear model), and the schedule."""

    rates: Sequence[float] = (0.1, 0.01, 0.001)
    hidden: Sequence[int] = ()
    optimizer: OptimizerSettings = OptimizerSettings()
    weight_decay: float = 0.001
    batch_size: int = 256
    epochs: int = 200
    hardware: Hardware = Hardware()
    scheduler: str | None = None  # "cosine", in place of the optimizer's steps

    def __post_init__(self) -> None:
        if not isinstance(self.rates, list | tuple) or not self.rates:
            raise MlcllError(f"lrs must be a list of learning rates such as [0.1,0.01], got {self.rates!r}")
        for rate in self.rates:
            require_positive("lr", rate)
        if len(set(self.rates)) < len(self.rates):
            raise MlcllError(f"lrs lists a learning rate twice: {self.rates!r}")
        if not isinstance(self.hidden, list | tuple):
            raise MlcllError(f"model.hidden must be a list of widths such as [256], got {self.hidden!r}")
        for width in self.hidden:
            require_integer("each of model.hidden", width, 1)
        require_number("weight_decay", self.weight_decay, 0)
        require_integer("batch_size", self.batch_size, 1)
        require_integer("epochs", self.epochs, 1)

    def rate_factor(self, epoch: int) -> float:
        """Return the factor by which the learning rate is multiplied in this epoch, counted from 0."""
        if self.scheduler == "cosine":
            return (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return self.optimizer.gamma ** sum(epoch >= milestone for milestone in self.optimizer.milestones)

    def replace(self, **chosen: Any) -> "TrainingSettings":
        """Return a copy with other values for some of the settings in `CHOOSABLE`."""
        of_optimizer = {key: chosen.pop(key) for key in ("momentum", "gamma") if key in chosen}
        return replace(self, optimizer=replace(self.optimizer, **of_optimizer), **chosen)


@cache
def _gpu_fault(device: int) -> str:
    """Return why a tiny computation fails on this GPU, which may be too old for this torch. Empty if it works."""
    import torch

    try:
        torch.ones(2, device=f"cuda:{device}").sum().item()
    except torch.cuda.OutOfMemoryError:
        return "it has no free memory"
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built with CUDA
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""


def resolve_accelerator(hardware: Hardware) -> str:
    """Return Lightning's name for the accelerator to use. Imports torch unless the CPU was asked for."""
    if hardware.accelerator == "cpu":
        return "cpu"
    import torch

    if hardware.accelerator == "mps":
        if not torch.backends.mps.is_available():
            raise MlcllError("trainer.accelerator=mps needs an Apple GPU and none was found; use trainer=cpu")
        return "mps"
    count = torch.cuda.device_count()
    if hardware.accelerator == "gpu" and not count:
        raise MlcllError("trainer=gpu needs a CUDA GPU and none was found; choose from trainer=cpu, trainer=auto")
    if count and hardware.device >= count:
        raise MlcllError(f"there is no GPU {hardware.device}; choose trainer.device from 0 to {count - 1}")
    if count and (fault := _gpu_fault(hardware.device)):
        cause = f"torch cannot use GPU {hardware.device} ({fault})"
        if hardware.accelerator == "gpu":
            raise MlcllError(f"{cause}; use trainer=cpu, or install a torch that was built for this GPU")
        warn(f"{cause}, so training runs on the CPU")
        return "cpu"
    return "cuda" if count else "cpu"
