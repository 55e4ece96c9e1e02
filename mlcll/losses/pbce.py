"""Partial binary cross-entropy: the usual loss, over the cells that someone answered."""

from torch import Tensor, nn
from torch.nn.functional import softplus


class PBCE(nn.Module):
    """Takes logits and answers of shape (..., n, K), where 1 is yes, 0 is no and NaN was not asked. Gives (..., n)."""

    takes_answers = True  # in place of a mask of marks

    def forward(self, logits: Tensor, answers: Tensor) -> Tensor:
        return (~answers.isnan() * (softplus(logits) - answers.nan_to_num().to(logits.dtype) * logits)).sum(-1)
