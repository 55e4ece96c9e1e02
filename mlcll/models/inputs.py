"""One batch of rows per group, and its products with a stack of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


@dataclass
class DenseInputs:
    """Dense batches. Their outputs keep rows innermost in memory, so element-wise work runs over long stretches."""

    values: Tensor  # (G, B, D)

    def times(self, weight: Tensor) -> Tensor:
        groups, rows, width = self.values.shape
        product = torch.bmm(weight[:groups].reshape(groups, width, -1).mT, self.values.mT)
        return product.view(groups, *weight.shape[2:], rows).mT

    def transposed_times(self, gradient: Tensor) -> Tensor:
        """Return the gradient of the weights, given that of the outputs of `times`."""
        groups, members, rows, outputs = gradient.shape
        product = torch.bmm(self.values.mT, gradient.mT.reshape(groups, -1, rows).mT)
        return product.view(groups, -1, members, outputs)

    def like_outputs(self, mask: Tensor) -> Tensor:
        """Return the mask with the dtype and the memory layout of the outputs of `times`."""
        return mask.mT.to(self.values.dtype, memory_format=torch.contiguous_format, copy=True).mT


class Bags(NamedTuple):
    """A CSR matrix in the form that `embedding_bag` multiplies fastest."""

    indices: Tensor
    offsets: Tensor
    values: Tensor

    def times(self, matrix: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.indices, matrix, self.offsets, mode="sum", per_sample_weights=self.values, include_last_offset=True
        )


@dataclass
class SparseInputs:
    """The groups' batches as one block-diagonal matrix of G * B rows and G * D columns."""

    groups: int
    bags: Bags
    transpose: Callable[[], Bags]

    def times(self, weight: Tensor) -> Tensor:
        return _SparseProduct.apply(weight[: self.groups], self)

    def transposed_times(self, gradient: Tensor) -> Tensor:
        groups, members, rows, outputs = gradient.shape
        flat = gradient.transpose(1, 2).clone(memory_format=torch.contiguous_format).view(groups * rows, -1)
        return self.transpose().times(flat).view(groups, -1, members, outputs)

    def like_outputs(self, mask: Tensor) -> Tensor:
        return mask.to(self.bags.values.dtype)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, inputs: SparseInputs) -> Tensor:
        ctx.inputs = inputs
        groups, width, members, outputs = weight.shape
        product = inputs.bags.times(weight.detach().reshape(groups * width, -1))
        return product.view(groups, -1, members, outputs).transpose(1, 2)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.inputs.transposed_times(gradients[0]), None


Inputs = DenseInputs | SparseInputs
