"""CTL (Gao, Zhu, Xu and Zhang 2025): low-scoring candidates are also pushed down."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mlcll.core.errors import require_number
from mlcll.losses.base import RowWiseLoss


class CTL(RowWiseLoss):
    """A weighted `GDF` in which an unmarked label that scores low also counts as absent.

    Takes logits and a mask of marks, both (..., n, K), and gives one value per row, (..., n).

    Args:
        cutoff: How far up a row's range of sigmoids, from 0 to 1, an unmarked label still scores low.
    """

    def __init__(self, cutoff: float = 0.3) -> None:
        super().__init__()
        require_number("loss.cutoff", cutoff, 0, 1)
        self.cutoff = cutoff

    def _weights(self, f: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights of each label's positive and negative cross-entropy terms."""
        low = f.amin(-1, keepdim=True)
        span = f.amax(-1, keepdim=True) - low
        doubted = (f > low) & (f - low <= self.cutoff * span)
        halved = torch.exp2(-mask.sum(-1, keepdim=True))
        positive = torch.exp(-halved) * (1 - mask)
        return positive, doubted * positive + torch.exp(2 * halved) * mask

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        positive, negative = self._weights(torch.sigmoid(logits.detach()), mask.to(logits.dtype))
        return (positive * softplus(-logits) + negative * softplus(logits)).sum(-1)
