"""What a loss keeps for each training row."""

from collections.abc import Callable

import torch
from torch import Tensor

from mlcll.core.errors import MlcllError


class RowStates:
    """Holds `values`, (training rows, ...). It is not a buffer, because its size is unknown until there is data."""

    def __init__(self) -> None:
        self.values: Tensor | None = None
        self._is_touched = torch.zeros(0)

    def start(self, values: Tensor) -> None:
        self.values = values
        self._is_touched = torch.zeros(len(values))

    def resume(self, values: Tensor) -> None:
        if self.values is not None and self.values.shape != values.shape:
            raise MlcllError(f"the checkpoint has a state for {len(values)} rows, and the data has {len(self.values)}")
        self.start(values)

    def take(self, rows: Tensor) -> Tensor:
        assert self.values is not None
        self.values = self.values.to(rows.device)
        self._is_touched = self._is_touched.to(rows.device)
        return self.values[rows]

    def put(self, rows: Tensor, states: Tensor) -> None:
        assert self.values is not None
        self.values = self.values.to(states.dtype)
        self.values[rows] = states.detach()
        self._is_touched[rows] = 1

    def share(self, total: Callable[[Tensor], Tensor]) -> None:
        """Give each row the state from the process that trained on it. `total` sums a tensor over the processes."""
        assert self.values is not None
        touched = self._is_touched.view(-1, *[1] * (self.values.ndim - 1))
        sums = total(self.values * touched)
        counts = total(touched.clone())
        self.values = torch.where(counts > 0, sums / counts.clamp(min=1), self.values).to(self.values.dtype)
        self._is_touched.zero_()
