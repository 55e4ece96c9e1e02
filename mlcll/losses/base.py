"""What the built-in losses share."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor, nn

LossFunction: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class ClosedFormLoss(nn.Module):
    """A loss that knows its own gradient, which spares training the cost of autograd."""

    def slope_(self, f: Tensor, mask: Tensor) -> None:
        """Overwrite f = sigmoid(logits) with d(loss)/d(logits). `mask` has f's dtype."""
        raise NotImplementedError


def has_closed_form(loss: LossFunction) -> bool:
    """False also for a subclass that changes `forward` and would inherit the wrong slope."""
    for cls in type(loss).__mro__:
        if "slope_" in vars(cls) or "forward" in vars(cls):
            return "slope_" in vars(cls) and cls is not ClosedFormLoss
    return False


def through_sigmoid_(f: Tensor, slope_in_f: Tensor) -> None:
    """Overwrite f with slope_in_f * f * (1 - f), in one pass."""
    torch.ops.aten.sigmoid_backward.grad_input(slope_in_f, f, grad_input=f)
