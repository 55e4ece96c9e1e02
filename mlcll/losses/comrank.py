"""ComRank (Zhu, Gao, Xu and Zhang 2025): every candidate should outrank every complementary label."""

import torch
from torch import Tensor

from mlcll.losses.base import ClosedFormLoss, through_sigmoid_


def _terms(f: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    grown = f.exp()
    return mask * grown, (1 - mask) / grown


class ComRank(ClosedFormLoss):
    """The sum of exp(f[j] - f[k]) over each marked label j and unmarked label k, where f = sigmoid(logits).

    Takes logits and a mask of marks, both (..., n, K), and gives one value a row, (..., n).
    """

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        marked, candidates = _terms(torch.sigmoid(logits), mask.to(logits.dtype))
        return marked.sum(-1) * candidates.sum(-1)

    def slope_(self, f: Tensor, mask: Tensor) -> None:
        marked, candidates = _terms(f, mask)
        through_sigmoid_(f, marked * candidates.sum(-1, True) - candidates * marked.sum(-1, True))
