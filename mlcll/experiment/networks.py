"""The Lightning engine's networks, optimizers and schedules, made to match the stack's."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from mlcll.models.network import stacked_layer
from mlcll.training.settings import TrainingSettings


def plain_network(widths: Sequence[int], seed: int) -> nn.Sequential:
    """The linear model or the MLP, at the starting point that the stack has for this seed."""
    generator, network = torch.Generator().manual_seed(seed), nn.Sequential()
    for inputs, outputs in pairwise(widths):
        start, layer = stacked_layer([generator], inputs, 1, outputs).detach()[0, :, 0], nn.Linear(inputs, outputs)
        layer.load_state_dict({"weight": start[:-1].T, "bias": start[-1]})
        network.extend([nn.ReLU(), layer] if len(network) else [layer])
    return network


def layers_of(network: nn.Module) -> tuple[np.ndarray, ...]:
    """A plain network as the stack gives it: each layer (inputs + 1, outputs), bias last."""
    linear = (layer for layer in network.children() if isinstance(layer, nn.Linear))
    return tuple(torch.vstack([layer.weight.T, layer.bias]).detach().numpy() for layer in linear)


def optimization(settings: TrainingSettings) -> dict[str, Any]:
    """`optimizer` and `scheduler`, for ComplementaryModule."""
    own, decay = settings.optimizer, settings.weight_decay
    sgd = partial(torch.optim.SGD, momentum=own.momentum, weight_decay=decay)
    adam = partial(torch.optim.Adam, betas=(own.momentum, 0.999), weight_decay=decay)
    schedule = partial(torch.optim.lr_scheduler.MultiStepLR, milestones=own.milestones, gamma=own.gamma)
    return {"optimizer": sgd if own.name == "sgd" else adam, "scheduler": schedule}
