"""Partial binary cross-entropy: the usual loss, over the cells that someone answered."""

from torch import Tensor
from torch.nn.functional import softplus

from mlcll.losses.base import RowWiseLoss


class PBCE(RowWiseLoss):
    """Binary cross-entropy, summed over a row's answered cells.

    Takes logits and answers, both (..., n, K), and gives one value per row, (..., n). An answer is 1 for yes, 0 for no,
    the share of yeses where people disagree, and NaN where nobody asked.
    """

    takes_answers = True  # in place of a mask of marks

    def forward(self, logits: Tensor, answers: Tensor) -> Tensor:
        return (~answers.isnan() * (softplus(logits) - answers.nan_to_num().to(logits.dtype) * logits)).sum(-1)
