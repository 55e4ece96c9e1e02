"""The Lightning engine's networks, optimizers and schedules, made to match the stack's."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, MultiStepLR

from mlcll.core.errors import MlcllError
from mlcll.experiment.engine import Engine
from mlcll.models.network import stacked_layer
from mlcll.training.settings import TrainingSettings


def plain_network(widths: Sequence[int], seed: int) -> nn.Sequential:
    """Return the linear model or the MLP, with the initial weights that the stack gives it for this seed."""
    generator = torch.Generator().manual_seed(seed)
    network = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        start = stacked_layer([generator], inputs, 1, outputs).detach()[0, :, 0]
        layer = nn.Linear(inputs, outputs)
        layer.load_state_dict({"weight": start[:-1].T, "bias": start[-1]})
        network.extend([nn.ReLU(), layer] if len(network) else [layer])
    return network


def layers_of(network: nn.Module) -> tuple[np.ndarray, ...]:
    """Return a plain network's weights in the stack's layout: (inputs + 1, outputs) for each layer, bias last."""
    linear = (layer for layer in network.children() if isinstance(layer, nn.Linear))
    return tuple(torch.vstack([layer.weight.T, layer.bias]).detach().numpy() for layer in linear)


def _optimizer(settings: TrainingSettings, engine: Engine) -> Callable[..., Any]:
    built_in = settings.optimizer
    decay: dict[str, Any] = {"weight_decay": settings.weight_decay}
    if engine.optimizer:
        takes_decay = "weight_decay" in engine.arguments_of(engine.optimizer)
        make = engine.make(engine.optimizer, _partial_=True, **decay if takes_decay else {})
        return partial(_with_short_errors, make, **make.keywords)
    if built_in.name == "sgd":
        return partial(torch.optim.SGD, momentum=built_in.momentum, **decay)
    adam = torch.optim.Adam if built_in.name == "adam" else torch.optim.AdamW
    return partial(adam, betas=(built_in.momentum, 0.999), **decay)


def _scheduler(settings: TrainingSettings, engine: Engine) -> Callable[..., Any]:
    if engine.scheduler:
        return partial(_with_short_errors, engine.make(engine.scheduler, _partial_=True))
    if settings.scheduler == "cosine":
        return partial(CosineAnnealingLR, T_max=settings.epochs)
    return partial(MultiStepLR, milestones=settings.optimizer.milestones, gamma=settings.optimizer.gamma)


def _with_short_errors(make: partial[Any], *given: Any, **keywords: Any) -> Any:
    """Build a user's optimizer or scheduler, and turn a bad argument into an error of one line."""
    try:
        return make(*given, **keywords)
    except (TypeError, ValueError) as error:
        raise MlcllError(f"cannot make {make.func.__name__}: {error}") from error


def optimization(settings: TrainingSettings, engine: Engine) -> dict[str, Any]:
    """Return the `optimizer` and `scheduler` arguments of `ComplementaryModule`."""
    return {"optimizer": _optimizer(settings, engine), "scheduler": _scheduler(settings, engine)}
