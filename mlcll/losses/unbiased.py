"""The unbiased risk estimator (Gao, Xu and Zhang 2023, Eq. 6) and its two published base losses."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mlcll.losses.base import Loss, RowWiseLoss


def _candidate_share(mask: Tensor) -> Tensor:
    """Return, for each row, the share of the non-empty subsets of its candidates that hold any given candidate."""
    # 0.5 / (1 - 2^-n) for n candidates, because 2^n overflows for hundreds of labels.
    return mask.sum(-1, keepdim=True).sub_(mask.shape[-1]).clamp_(max=-1).exp2_().mul_(-2).add_(2).reciprocal_()


class UnbiasedRisk(Loss):
    """A base loss, averaged over every non-empty label set that the row's marks allow.

    Takes logits and a mask of marks, both (..., n, K), and gives one value per row, (..., n).

    Args:
        positive: Maps logits to what each label costs if the row has it, in the same shape.
        negative: The same, if the row lacks it.
    """

    def __init__(self, positive: Callable[[Tensor], Tensor], negative: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.positive = positive
        self.negative = negative

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        mask = mask.to(logits.dtype)
        relevant = (1 - mask) * _candidate_share(mask)
        return (relevant * self.positive(logits) + (1 - relevant) * self.negative(logits)).sum(-1)


def _minus_log_f(logits: Tensor) -> Tensor:
    return softplus(-logits)


def _one_minus_f(logits: Tensor) -> Tensor:
    return torch.sigmoid(-logits)


class BCE(UnbiasedRisk, RowWiseLoss):
    """`UnbiasedRisk` of binary cross-entropy: -log(f) for a relevant label and -log(1 - f) for an irrelevant one.

    Takes logits and a mask of marks, both (..., n, K), and gives one value per row, (..., n). f is sigmoid(logits).
    """

    def __init__(self) -> None:
        super().__init__(_minus_log_f, nn.Softplus())


class MAE(UnbiasedRisk, RowWiseLoss):
    """`UnbiasedRisk` of the absolute error: 1 - f for a relevant label and f for an irrelevant one.

    Takes logits and a mask of marks, both (..., n, K), and gives one value per row, (..., n). f is sigmoid(logits).
    """

    def __init__(self) -> None:
        super().__init__(_one_minus_f, nn.Sigmoid())
