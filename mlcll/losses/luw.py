"""L-UW (Gao and Zhang 2021) for many labels. The 2023 paper gives no formula; this is our reading."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mlcll.losses.base import RowWiseLoss


class LUW(RowWiseLoss):
    """Binary cross-entropy between sigmoid(1 - f) and the mask, where f = sigmoid(logits).

    Takes logits and a mask of marks, both (..., n, K), and gives one value per row, (..., n).
    """

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        absent = torch.sigmoid(-logits)
        return (softplus(absent) - mask.to(logits.dtype) * absent).sum(-1)
