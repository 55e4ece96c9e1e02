"""The linear model and the MLP, as a stack."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from mlcll.models.inputs import Inputs


def stacked_layer(generators: Sequence[torch.Generator], inputs: int, members: int, outputs: int) -> nn.Parameter:
    """Return a layer for every group and member, initialised like `nn.Linear`. A group's members start equal."""
    bound = inputs**-0.5
    starts = [torch.empty(inputs + 1, 1, outputs).uniform_(-bound, bound, generator=rng) for rng in generators]
    return nn.Parameter(torch.stack(starts).repeat(1, 1, members, 1))


def _packed(values: Tensor) -> Tensor:
    """Return a contiguous copy. It always copies, so that a step rounds the same way for one group as for many."""
    return values.clone(memory_format=torch.contiguous_format)


def apply_layer(layer: Tensor, values: Tensor) -> Tensor:
    """Apply a stacked layer to values of shape (G, M or 1, B, inputs), and return (G, M, B, outputs)."""
    per_member = _packed(layer[: len(values)].transpose(1, 2))
    rows = values if values.mT.is_contiguous() else _packed(values)
    return rows @ per_member[:, :, :-1] + per_member[:, :, -1:]


class StackedNetwork(nn.Module):
    """`widths` is (features, labels) for the linear model; any widths between are ReLU layers."""

    def __init__(self, widths: Sequence[int], seeds: Sequence[int], members: int) -> None:
        super().__init__()
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.layers = nn.ParameterList(
            stacked_layer(generators, inputs, members, outputs) for inputs, outputs in pairwise(widths)
        )

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(inputs.times(self.layers[0]))

    def head(self, values: Tensor) -> Tensor:
        """Apply every layer after the first."""
        for index in range(1, len(self.layers)):
            values = apply_layer(self.layers[index], values.relu())
        return values

    def member(self, group: int, member: int) -> tuple[np.ndarray, ...]:
        """Return a copy of one model's layers, as NumPy arrays."""
        return tuple(layer[group, :, member].detach().cpu().numpy().copy() for layer in self.layers)
