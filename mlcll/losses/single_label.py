"""Losses for rows that have exactly one label. Each reads the logits through a softmax.

All take logits and a mask of marks, both (..., n, K), and give one value per row, (..., n).
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mlcll.core.errors import MlcllError
from mlcll.losses.base import RowWiseLoss

_MASKED = -1e9  # a logit that a softmax gives no weight, and whose gradient stays finite
_LEAST_PROBABILITY = 1e-30
_ROUNDING = 0.02


def _log_of_rest(logits: Tensor) -> Tensor:
    """Return log(1 - p) for each label's softmax probability p. It stays accurate where p rounds to 1."""
    log_probabilities = logits.log_softmax(-1)
    is_top = torch.zeros_like(logits, dtype=torch.bool).scatter(-1, logits.argmax(-1, keepdim=True), True)
    others = log_probabilities.masked_fill(is_top, _MASKED)
    return torch.where(is_top, others.logsumexp(-1, keepdim=True), torch.log1p(-others.exp()))


class SCLNL(RowWiseLoss):
    """The surrogate complementary loss with negative learning (Chou, Niu, Lin and Sugiyama 2020).

    It is -log(1 - p) for the probability p of each marked label.

    Examples:
        >>> SCLNL()(torch.zeros(1, 4), torch.tensor([[0, 0, 0, 1]]))
        tensor([0.2877])
    """

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        return -(mask.to(logits.dtype) * _log_of_rest(logits)).sum(-1)


class MCL(RowWiseLoss):
    """The LOG loss for multiple complementary labels (Feng, Kaneko, Han, Niu, An and Sugiyama 2020).

    It is -log of the unmarked labels' total probability, times (2K - 2) / the number of marks.
    """

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        log_unmarked = logits.log_softmax(-1).masked_fill(mask > 0, _MASKED).logsumexp(-1)
        return -(2 * logits.shape[-1] - 2) / mask.sum(-1).clamp(min=1).to(logits.dtype) * log_unmarked


class FWD(RowWiseLoss):
    """Forward correction (Yu, Liu, Gong and Tao 2018): -log of the probability that the model gives each mark.

    Args:
        transition: K rows of K numbers: for each true label, the probability of each mark. By default every other
            label is equally likely, and the loss then differs from `SCLNL` only by a constant.
    """

    def __init__(self, transition: Sequence[Sequence[float]] | None = None) -> None:
        super().__init__()
        self.transition = None if transition is None else _checked(transition)

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        n_labels = logits.shape[-1]
        if self.transition is None:
            log_marked = _log_of_rest(logits) - math.log(n_labels - 1)
        elif len(self.transition) == n_labels:
            log_marked = (logits.softmax(-1) @ logits.new_tensor(self.transition)).clamp(min=_LEAST_PROBABILITY).log()
        else:
            raise MlcllError(f"transition is for {len(self.transition)} labels, and the data has {n_labels}")
        return -(mask.to(logits.dtype) * log_marked).sum(-1)


def _checked(transition: Sequence[Sequence[float]]) -> list[list[float]]:
    try:
        matrix = np.array(transition, dtype=float)
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
    if not is_square or (matrix < 0).any() or not np.allclose(matrix.sum(1), 1, atol=_ROUNDING):
        raise MlcllError("transition must be K lists of K probabilities, and each list must add up to 1")
    return list(matrix.tolist())
