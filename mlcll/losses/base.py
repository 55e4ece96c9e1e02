"""What the built-in losses share."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

LossFunction: TypeAlias = Callable[..., Tensor]  # of logits and evidence, and of any `extras`
_PROBE_ROWS = 64


class ClosedFormLoss(nn.Module):
    """A loss of each row alone, which knows its gradient. That replaces autograd's only while the two agree."""

    def slope_(self, f: Tensor, mask: Tensor) -> None:
        """Overwrite f = sigmoid(logits) with d(loss)/d(logits). `mask` has f's dtype."""
        raise NotImplementedError


class Probe(NamedTuple):
    """What a loss's own code gives on a fixed sample of rows, in float64."""

    logits: Tensor  # (n, K)
    target: Tensor  # (n, K)
    values: Tensor  # (n,)
    slopes: Tensor  # (n, K), from autograd


def probe(loss: LossFunction, n_labels: int) -> Probe | None:
    """Rows from timid to nearly saturated, and from one mark to all but one. None if the loss cannot take them."""
    rng = torch.Generator().manual_seed(0)
    spread = torch.logspace(-1, 1, _PROBE_ROWS)[:, None]
    logits = (spread * torch.randn(_PROBE_ROWS, n_labels, generator=rng)).clamp(-15, 15).double().requires_grad_()
    counts = torch.randint(1, max(n_labels, 2), (_PROBE_ROWS, 1), generator=rng)
    counts[::4] = 1
    target = (torch.rand(logits.shape, generator=rng).argsort() < counts).double()
    if getattr(loss, "takes_answers", False):  # yes, no, or people who disagree
        target = torch.where(target > 0, torch.randint(3, logits.shape, generator=rng).double() / 2, torch.nan)
    try:
        with torch.enable_grad():
            values = loss(logits, target)
            (slopes,) = torch.autograd.grad(values.sum(), logits)
    except (RuntimeError, TypeError):  # the latter if it asks for more, such as the epoch
        return None
    return Probe(logits.detach(), target, values.detach(), slopes) if values.shape == (_PROBE_ROWS,) else None


def has_closed_form(loss: LossFunction, n_labels: int = 7) -> bool:
    """Whether `slope_` agrees with autograd on this very loss, so that an edit to `forward` always counts."""
    if not isinstance(loss, ClosedFormLoss) or (expected := probe(loss, n_labels)) is None:
        return False
    slopes = expected.logits.sigmoid()
    try:
        loss.slope_(slopes, expected.target)
    except RuntimeError:  # it has none, or one that cannot take the probe: autograd will serve
        return False
    return torch.allclose(slopes, expected.slopes, rtol=1e-6, atol=1e-9)


def through_sigmoid_(f: Tensor, slope_in_f: Tensor) -> None:
    """Overwrite f with slope_in_f * f * (1 - f), in one pass."""
    torch.ops.aten.sigmoid_backward.grad_input(slope_in_f, f, grad_input=f)
