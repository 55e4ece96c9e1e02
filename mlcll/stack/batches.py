"""One copy of the data on the training device, and batches gathered from it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import with_constant
from mlcll.models.inputs import Bags, DenseInputs, Inputs, SparseInputs
from mlcll.training.targets import dense_targets

_SPARE_ROOM = 1.1  # so that a later batch with a few more values still fits


class BatchRows(NamedTuple):
    """Which rows of the table make a step's batches. Each group's first `counts` are real."""

    on_host: np.ndarray  # (G, B)
    on_device: Tensor  # the same
    counts: np.ndarray  # (G,)
    step: int
    room: int  # how many stored values of sparse rows to allocate on a GPU; 0 for dense rows or the CPU

    @property
    def shape(self) -> Hashable:
        """A key that two steps have in common if all their tensors have the same sizes."""
        return self.counts.tobytes(), self.room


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
    """Return the groups' rows padded into one rectangle, and each group's number of real rows.

    A group is padded with its first row, because a row of zeros could make a loss divide by zero.
    """
    counts = np.array([len(group_rows) for group_rows in rows])
    rectangle = np.empty((len(rows), counts.max()), dtype=np.int64)
    for line, group_rows in zip(rectangle, rows, strict=True):
        line[: len(group_rows)] = group_rows
        line[len(group_rows) :] = group_rows[0]
    return rectangle, counts


def to_device(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy an array to the device, without making the host wait."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"])).to(dtype=dtype)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class ResidentTable:
    """Keeps the features, with a constant column added, and the loss's targets on the training device."""

    def __init__(self, table: EvidenceTable, device: torch.device, dtype: torch.dtype, is_host: bool) -> None:
        self.device = device
        self.dtype = dtype
        self._is_host = is_host
        self._rooms: dict[bytes, int] = {}
        self._known_weights: dict[bytes, Tensor] = {}
        self._mask = torch.from_numpy(np.require(dense_targets(table.evidence), requirements=["C", "W"])).to(device)
        features = with_constant(table.features)
        self._sparse = None if isinstance(features, np.ndarray) else features
        if isinstance(features, np.ndarray):
            self._dense = torch.from_numpy(np.ascontiguousarray(features)).to(device, dtype)
        else:
            self._indptr = torch.from_numpy(features.indptr).to(device)
            self._indices = torch.from_numpy(features.indices).to(device)
            self._values = torch.from_numpy(features.data).to(device, dtype)

    def divided(self, rows: Sequence[np.ndarray], size: int) -> Iterator[BatchRows]:
        """Cut the rows of the first len(rows) groups into batches. Their indices go to the device all at once."""
        rectangle, totals = padded(rows)
        parts = [rectangle[:, start : start + size] for start in range(0, rectangle.shape[1], size)]
        numbers = to_device(np.concatenate(parts, axis=None), self.device).split([part.size for part in parts])
        for step, (part, on_device) in enumerate(zip(parts, numbers, strict=True)):
            counts = (totals - step * size).clip(0, size)
            yield BatchRows(part, on_device.view(part.shape), counts, step, self._room(part, counts))

    def _room(self, rows: np.ndarray, counts: np.ndarray) -> int:
        """Return how many stored values to allocate for these rows. It only grows, so batches soon keep one shape."""
        if self._sparse is None or self._is_host:
            return 0
        needed = int((self._sparse.indptr[rows + 1] - self._sparse.indptr[rows]).sum())
        key = counts.tobytes()
        if needed > self._rooms.get(key, 0):
            self._rooms[key] = int(needed * _SPARE_ROOM)
        return self._rooms[key]

    def batch(self, rows: BatchRows) -> StackBatch:
        groups, width = rows.on_host.shape
        index = rows.on_device.view(-1)
        inputs: Inputs
        if self._sparse is None:
            inputs = DenseInputs(self._dense.index_select(0, index).view(groups, width, -1))
        elif self._is_host:
            inputs = self._gather_with_scipy(self._sparse, rows.on_host)
        else:
            inputs = self._gather_with_torch(index, groups, self._sparse.shape[1], rows.room)
        mask = inputs.like_outputs(self._mask.index_select(0, index).view(groups, 1, width, -1))
        return StackBatch(inputs, mask, self._weights(rows.counts, width), rows.counts, rows.on_device, rows.step)

    def _weights(self, counts: np.ndarray, width: int) -> Tensor:
        key = counts.tobytes()
        if key not in self._known_weights:  # every epoch has the same few
            weights = (np.arange(width) < counts[:, None]) / np.maximum(counts, 1)[:, None]
            self._known_weights[key] = to_device(weights[:, None], self.device, self.dtype)
        return self._known_weights[key]

    def _gather_with_scipy(self, features: sparse.csr_array, rows: np.ndarray) -> SparseInputs:
        """Gather sparse rows on the CPU, where SciPy's counting-sort transpose is several times faster than torch's."""
        groups = len(rows)
        width = features.shape[1]
        picked = features[rows.ravel()]
        kind = np.int32 if groups * width < 2**31 else np.int64
        shifts = np.repeat(np.arange(groups, dtype=kind) * width, np.diff(picked.indptr[:: rows.shape[1]]))
        parts = picked.data, picked.indices + shifts, picked.indptr
        blocks = sparse.csr_array(parts, shape=(rows.size, groups * width))

        def bags(matrix: sparse.csr_array | sparse.csc_array) -> Bags:
            values = torch.from_numpy(matrix.data).to(self.dtype)
            return Bags(torch.from_numpy(matrix.indices), torch.from_numpy(matrix.indptr), values)

        return SparseInputs(groups, bags(blocks), lambda: bags(blocks.tocsc()))

    def _gather_with_torch(self, index: Tensor, groups: int, width: int, room: int) -> SparseInputs:
        """Gather sparse rows on a GPU, into exactly `room` values.

        The spare room is filled with zeros, which are spread over the rows and columns so that no sum grows long.
        """
        starts = self._indptr[index].long()
        n_rows = len(index)
        lengths = self._indptr[index + 1] - starts
        places = torch.arange(room, device=self.device)
        ends = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        offsets = ends + (room - ends[-1]) * torch.arange(n_rows + 1, device=self.device) // n_rows
        owners = torch.searchsorted(offsets[1:], places, right=True)
        within = places - offsets[owners]
        is_stored = within < lengths[owners]
        sources = (starts[owners] + within) * is_stored
        columns = torch.where(is_stored, self._indices[sources], places % width) + owners // (n_rows // groups) * width
        values = self._values[sources] * is_stored

        def transpose() -> Bags:
            ordered, order = columns.sort(stable=True)
            edges = torch.searchsorted(ordered, torch.arange(groups * width + 1, device=self.device))
            return Bags(owners[order], edges, values[order])

        return SparseInputs(groups, Bags(columns, offsets, values), transpose)
