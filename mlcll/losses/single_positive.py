"""Losses for rows that each name one of their true labels. Each is a mean over a row's labels."""

import math

from torch import Tensor
from torch.nn.functional import softplus

from mlcll.core.errors import require_number, require_positive
from mlcll.losses.base import Loss, RowWiseLoss


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Return the binary cross-entropy of each cell."""
    return softplus(logits) - target * logits


def cardinality_penalty(logits: Tensor, cardinality: float) -> Tensor:
    """Return (..., 1): the squared gap between the batch's expected labels per row and `cardinality`, divided by K²."""
    return ((logits.sigmoid().sum(-1).mean(-1, keepdim=True) - cardinality) / logits.shape[-1]).square()


class AN(RowWiseLoss):
    """Assume negative (Cole and others 2021): cross-entropy that reads every label but the named one as absent.

    Takes logits and a mask of named labels, both (..., n, K), and gives one value per row, (..., n).
    """

    takes_named = True
    smoothing = 0.0

    def absent_weight(self, n_labels: int) -> float:
        """Return the weight of a label that is not named."""
        return 1.0

    def _weights_and_targets(self, named: Tensor) -> tuple[Tensor, Tensor]:
        weights = (named + (1 - named) * self.absent_weight(named.shape[-1])) / named.shape[-1]
        return weights, self.smoothing + (1 - 2 * self.smoothing) * named

    def forward(self, logits: Tensor, named: Tensor) -> Tensor:
        weights, targets = self._weights_and_targets(named.to(logits.dtype))
        return (weights * cross_entropy(logits, targets)).sum(-1)


class WAN(AN):
    """`AN` in which a label that is not named counts for 1 / (K - 1) (Cole and others 2021)."""

    def absent_weight(self, n_labels: int) -> float:
        """Return the weight at which a row's other labels together weigh as much as its named one."""
        return 1 / max(n_labels - 1, 1)


class ANLS(AN):
    """`AN` with label smoothing (Cole and others 2021).

    Args:
        smoothing: The target of a label that is not named. The named label's target is one minus this.
    """

    def __init__(self, smoothing: float = 0.1) -> None:
        super().__init__()
        require_number("loss.smoothing", smoothing, 0, 0.5)
        self.smoothing = smoothing


class EPR(Loss):
    """Expected positive regularisation (Cole and others 2021): only the number of the other labels is held in check.

    Args:
        cardinality: The expected number of true labels per row.
    """

    takes_named = True

    def __init__(self, cardinality: float = 2.0) -> None:
        super().__init__()
        require_positive("loss.cardinality", cardinality)
        self.cardinality = cardinality

    def forward(self, logits: Tensor, named: Tensor) -> Tensor:
        return (named * softplus(-logits)).mean(-1) + cardinality_penalty(logits, self.cardinality)


class EM(RowWiseLoss):
    """Entropy maximisation (Zhou and others 2022): a label that is not named is rewarded for staying in doubt.

    Args:
        alpha: The weight of the entropy.
    """

    takes_named = True

    def __init__(self, alpha: float = 0.1) -> None:
        super().__init__()
        require_number("loss.alpha", alpha, 0)
        self.alpha = alpha

    def forward(self, logits: Tensor, named: Tensor) -> Tensor:
        named = named.to(logits.dtype)
        entropy = cross_entropy(logits, logits.sigmoid())
        return (named * softplus(-logits) - self.alpha * (1 - named) * entropy).mean(-1)


class LLR(Loss):
    """Large-loss rejection (Kim and others 2022): `AN` without the batch's largest losses on unnamed labels.

    It is also called with the `epoch`, from 0.

    Args:
        growth: The share of a batch's cells that is dropped grows by this much in each epoch.
    """

    takes_named = True

    def __init__(self, growth: float = 0.001) -> None:
        super().__init__()
        require_number("loss.growth", growth, 0, 1)
        self.growth = growth

    def forward(self, logits: Tensor, named: Tensor, epoch: int) -> Tensor:
        named = named.to(logits.dtype)
        absent = ((1 - named) * softplus(logits)).flatten(-2)
        count = min(math.ceil(round(absent.shape[-1] * epoch * self.growth, 6)), absent.shape[-1])
        kept = absent.scatter(-1, absent.detach().topk(count, sorted=False).indices, 0).view_as(logits)
        return (named * softplus(-logits) + kept).mean(-1)
