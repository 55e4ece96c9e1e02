"""One copy of the data on the training device, and batches gathered from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import with_constant
from mlcll.models.inputs import Bags, DenseInputs, Inputs, SparseInputs
from mlcll.training.targets import dense_targets


@dataclass
class StackBatch:
    """A batch per group. Short ones are padded with rows of weight 0."""

    inputs: Inputs
    mask: Tensor  # (G, 1, B, K): the evidence, of the kind that the loss takes
    weights: Tensor  # (G, 1, B): 1 / count on a real row
    counts: np.ndarray  # (G,), on the host, so that no step has to ask the device
    rows: Tensor  # (G, B): their numbers in the table
    step: int = 0


def padded(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each group's rows in one rectangle, and their counts.

    A group repeats one of its own rows: a row of zeros could make a loss divide by zero.
    """
    counts = np.array([len(own) for own in rows])
    rectangle = np.empty((len(rows), counts.max()), dtype=np.int64)
    for line, own in zip(rectangle, rows, strict=True):
        line[: len(own)], line[len(own) :] = own, own[0]
    return rectangle, counts


def to_device(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A copy that the host does not wait for."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"])).to(dtype=dtype)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class ResidentTable:
    """The features, with a constant column, and the loss's targets."""

    def __init__(self, table: EvidenceTable, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._known_weights: dict[bytes, Tensor] = {}
        self._mask = torch.from_numpy(np.require(dense_targets(table.evidence), requirements=["C", "W"])).to(device)
        features = with_constant(table.features)
        self._sparse = None if isinstance(features, np.ndarray) else features
        if isinstance(features, np.ndarray):
            self._dense = torch.from_numpy(np.ascontiguousarray(features)).to(device, dtype)
        else:
            self._indptr, self._indices = (torch.from_numpy(a).to(device) for a in (features.indptr, features.indices))
            self._values = torch.from_numpy(features.data).to(device, dtype)

    def batch(self, rows: np.ndarray, counts: np.ndarray, step: int = 0) -> StackBatch:
        """`rows` is (G, B), of which each group's first `counts` are real."""
        groups, width = rows.shape
        index = to_device(rows, self.device).view(-1)
        inputs: Inputs
        if self._sparse is None:
            inputs = DenseInputs(self._dense.index_select(0, index).view(groups, width, -1))
        elif self.device.type == "cpu":
            inputs = self.gather_with_scipy(self._sparse, rows)
        else:
            inputs = self.gather_with_torch(self._sparse, rows, index)
        mask = inputs.like_outputs(self._mask.index_select(0, index).view(groups, 1, width, -1))
        return StackBatch(inputs, mask, self._weights(counts, width), counts, index.view(groups, width), step)

    def _weights(self, counts: np.ndarray, width: int) -> Tensor:
        key = counts.tobytes()
        if key not in self._known_weights:  # every epoch has the same few
            weights = (np.arange(width) < counts[:, None]) / np.maximum(counts, 1)[:, None]
            self._known_weights[key] = to_device(weights[:, None], self.device, self.dtype)
        return self._known_weights[key]

    def gather_with_scipy(self, features: sparse.csr_array, rows: np.ndarray) -> SparseInputs:
        """For the CPU, where SciPy's counting-sort transpose beats a torch sort several times over."""
        groups, width = len(rows), features.shape[1]
        picked = features[rows.ravel()]
        kind = np.int32 if groups * width < 2**31 else np.int64
        shifts = np.repeat(np.arange(groups, dtype=kind) * width, np.diff(picked.indptr[:: rows.shape[1]]))
        parts = picked.data, picked.indices + shifts, picked.indptr
        blocks = sparse.csr_array(parts, shape=(rows.size, groups * width))

        def bags(matrix: sparse.csr_array | sparse.csc_array) -> Bags:
            values = torch.from_numpy(matrix.data).to(self.dtype)
            return Bags(torch.from_numpy(matrix.indices), torch.from_numpy(matrix.indptr), values)

        return SparseInputs(groups, bags(blocks), lambda: bags(blocks.tocsc()))

    def gather_with_torch(self, features: sparse.csr_array, rows: np.ndarray, index: Tensor) -> SparseInputs:
        """For a GPU. Sizes come from the host's copy of the row lengths, so nothing waits on the device."""
        (groups, batch), width = rows.shape, features.shape[1]
        total = int((features.indptr[rows + 1] - features.indptr[rows]).sum())
        starts = self._indptr[index].long()
        lengths = self._indptr[index + 1] - starts
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        owners = torch.repeat_interleave(lengths, output_size=total)
        sources = torch.arange(total, device=self.device) + (starts - offsets[:-1])[owners]
        columns, values = self._indices[sources] + owners // batch * width, self._values[sources]

        def transpose() -> Bags:
            ordered, order = columns.sort(stable=True)
            edges = torch.searchsorted(ordered, torch.arange(groups * width + 1, device=self.device))
            return Bags(owners[order], edges, values[order])

        return SparseInputs(groups, Bags(columns, offsets, values), transpose)
