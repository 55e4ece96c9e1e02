"""The gradient-descent-friendly loss (Gao, Xu and Zhang 2023, Eq. 12)."""

from torch import Tensor
from torch.nn.functional import softplus

from mlcll.losses.base import ClosedFormLoss


class GDF(ClosedFormLoss):
    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        return softplus(logits * (2 * mask.to(logits.dtype) - 1)).sum(-1)

    def slope_(self, f: Tensor, mask: Tensor) -> None:
        f.add_(mask - 1)
