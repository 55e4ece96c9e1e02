"""The gradient-descent-friendly loss (Gao, Xu and Zhang 2023, Eq. 12)."""

from torch import Tensor
from torch.nn.functional import softplus

from mlcll.losses.base import RowWiseLoss


class GDF(RowWiseLoss):
    """Binary cross-entropy that reads a marked label as absent and every other label as present.

    Takes logits and a mask of marks, both (..., n, K), and gives one value per row, (..., n).

    Examples:
        >>> import torch
        >>> GDF()(torch.zeros(1, 3), torch.tensor([[0, 0, 1]]))
        tensor([2.0794])
    """

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        return softplus(logits * (2 * mask.to(logits.dtype) - 1)).sum(-1)
