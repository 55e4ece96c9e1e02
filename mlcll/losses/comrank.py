"""ComRank (Zhu, Gao, Xu and Zhang 2025): every candidate should outrank every complementary label."""

import torch
from torch import Tensor

from mlcll.losses.base import RowWiseLoss


class ComRank(RowWiseLoss):
    """The sum of exp(f[j] - f[k]) over each marked label j and unmarked label k, where f = sigmoid(logits).

    Takes logits and a mask of marks, both (..., n, K), and gives one value per row, (..., n).
    """

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        mask = mask.to(logits.dtype)
        exp_f = torch.sigmoid(logits).exp()
        return (mask * exp_f).sum(-1) * ((1 - mask) / exp_f).sum(-1)
