"""What a loss may ask for beside the logits and the evidence, by naming it as a parameter without a default."""

import inspect
from typing import Any

import torch
from torch import Tensor

from mlcll.core.errors import MlcllError

EXTRAS = ("state", "epoch", "lr")


def wanted_extras(loss: Any) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(getattr(loss, "forward", loss)).parameters.values())[2:]
    except ValueError:  # a function that is written in C
        return ()
    return tuple(own.name for own in parameters if own.name in EXTRAS and own.default is own.empty)


def initial_state(loss: Any, targets: Tensor) -> Tensor:
    """(n, ...), for the training rows' (n, K) evidence: the loss's own, or else zeros of that shape."""
    state = getattr(getattr(loss, "func", loss), "initial_state", torch.zeros_like)(targets.float())
    if not isinstance(state, Tensor) or state.shape[:1] != targets.shape[:1]:
        raise MlcllError("a loss's initial_state must map evidence of shape (n, K) to a tensor of shape (n, ...)")
    return state.detach().clone()
