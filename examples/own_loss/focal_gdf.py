"""A loss from outside mlcll: GDF, with less weight on the labels that a model already gets right."""

import torch
from torch import Tensor


def focal_gdf(logits: Tensor, mask: Tensor, power: float) -> Tensor:
    """Logits and mask are (..., n, K); the result is (..., n)."""
    wrongness = logits * (2 * mask - 1)
    return (torch.sigmoid(wrongness) ** power * torch.nn.functional.softplus(wrongness)).sum(-1)
