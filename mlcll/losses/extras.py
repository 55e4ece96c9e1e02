"""What a loss may ask for beside the logits and the evidence, by naming it as a parameter without a default."""

import inspect
from typing import Any

import torch
from torch import Tensor

from mlcll.core.errors import MlcllError

EXTRAS = ("state", "epoch", "lr")


def wanted_extras(loss: Any) -> tuple[str, ...]:
    """Return the names in `EXTRAS` that the loss requires after its logits and its evidence."""
    try:
        parameters = list(inspect.signature(getattr(loss, "forward", loss)).parameters.values())[2:]
    except ValueError:  # a function that is written in C
        return ()
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return tuple(name for name in required if name in EXTRAS)


def initial_state(loss: Any, targets: Tensor) -> Tensor:
    """Return the state, (n, ...), for the training rows' (n, K) evidence: the loss's `initial_state`, or else zeros."""
    state = getattr(getattr(loss, "func", loss), "initial_state", torch.zeros_like)(targets.float())
    if not isinstance(state, Tensor) or state.shape[:1] != targets.shape[:1]:
        raise MlcllError("a loss's initial_state must map evidence of shape (n, K) to a tensor of shape (n, ...)")
    return state.detach().clone()
