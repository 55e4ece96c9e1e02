"""What the built-in losses share."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from mlcll.core.errors import MlcllError

LossFunction: TypeAlias = Callable[..., Tensor]  # of logits and evidence, and of any `extras`
_PROBE_ROWS = 64


def as_mask(logits: Tensor, given: Tensor) -> Tensor:
    """Return a mask unchanged, or turn label indices into one. Indices are (..., n) or (..., n, m), padded with -1."""
    n_labels = logits.shape[-1]
    has_mask_shape = (given.ndim > 1 and given.shape[-1] == n_labels) or given.shape == logits.shape
    is_integer = not given.is_floating_point() and given.dtype != torch.bool
    if has_mask_shape:
        has_other_integers = is_integer and given.numel() > 0 and (given.max() > 1 or given.min() < 0)
        if not has_other_integers:
            return given
    indices = given[..., None] if given.shape == logits.shape[:-1] else given
    if has_mask_shape or not is_integer or indices.shape[:-1] != logits.shape[:-1]:
        raise MlcllError(
            f"for logits of shape {tuple(logits.shape)}, give a mask of 0 and 1 of that shape, or whole-number indices "
            f"of shape {tuple(logits.shape[:-1])}; got {given.dtype} of shape {tuple(given.shape)}"
        )
    if indices.numel() and not -1 <= indices.min() <= indices.max() < n_labels:
        raise MlcllError(f"a label's index must be from 0 to {n_labels - 1}, got {indices.min()} to {indices.max()}")
    return (indices[..., None] == torch.arange(n_labels, device=indices.device)).any(-2).to(logits.dtype)


class Loss(nn.Module):
    """The base of the built-in losses. It turns label indices into a mask, since `forward` would broadcast them."""

    def __call__(self, logits: Tensor, *evidence: Tensor, **more: Any) -> Any:
        if not evidence:  # it was given as a keyword, whose name differs between losses
            keyword = list(inspect.signature(self.forward).parameters)[1]
            evidence = (more.pop(keyword),)
        target, *extras = evidence
        if getattr(self, "takes_answers", False) and target.shape[-1:] != logits.shape[-1:]:
            raise MlcllError(f"answers must have the logits' shape {tuple(logits.shape)}, got {tuple(target.shape)}")
        return super().__call__(logits, as_mask(logits, target), *extras, **more)


class RowWiseLoss(Loss):
    """A loss whose value on a row does not depend on the rest of its batch, so that batches may be padded."""


class Probe(NamedTuple):
    """What a loss's own code gives on a fixed sample of rows, in float64."""

    logits: Tensor  # (n, K)
    target: Tensor  # (n, K)
    values: Tensor  # (n,)
    slopes: Tensor  # (n, K): the gradient with respect to the logits, from autograd


def probe(loss: LossFunction, n_labels: int) -> Probe | None:
    """Evaluate the loss and its gradient on fixed random rows. Return None if the loss cannot take them.

    The rows range from small logits to nearly saturated ones, and from one mark to marks on all labels but one.
    """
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
    except (RuntimeError, TypeError):  # a TypeError if the loss needs more arguments, such as the epoch
        return None
    return Probe(logits.detach(), target, values.detach(), slopes) if values.shape == (_PROBE_ROWS,) else None
