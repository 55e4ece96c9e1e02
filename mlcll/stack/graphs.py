"""A stack's steps as CUDA graphs, each checked against a plain step when it is first used. Never run on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mlcll.core.errors import warn
from mlcll.stack.batches import BatchRows

# The allowed difference, as a share of a tensor's largest value. A library may sum in another order in a graph.
_ROUNDING = 1e-4


class CudaCapture:
    """Records work for replay. Graphs share their memory, which is safe while no tensor outlives its step."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], None]) -> Callable[[], None]:
        """Return a replay of `work`. It first runs once, as libraries cannot set up their workspace in a capture."""
        graph = torch.cuda.CUDAGraph()
        main = torch.cuda.current_stream()
        self._stream.wait_stream(main)
        try:
            # Not torch.cuda.graph, which stays on the side stream if the capture fails as it ends.
            with torch.cuda.stream(self._stream):
                work()
                self._stream.synchronize()
                graph.capture_begin(self._pool)
                try:
                    work()
                finally:
                    graph.capture_end()
        finally:
            main.wait_stream(self._stream)
        return graph.replay


def capture_on(device: torch.device) -> CudaCapture | None:
    return CudaCapture(device) if device.type == "cuda" else None


def _agree(ours: Tensor, expected: Tensor) -> bool:
    """Compare model by model, so that a diverging model neither hides a difference nor counts as one."""
    over = (1, 3) if expected.dim() == 4 else ()
    size = expected.abs().amax(over, keepdim=True)
    return bool((((ours - expected).abs() <= _ROUNDING * size) | ~size.isfinite()).all())


class CapturedSteps:
    """Runs `step` as a graph. The step may change only the tensors of `state`. Batches of one shape share a graph."""

    def __init__(self, step: Callable[[BatchRows], None], state: Sequence[Tensor], capture: CudaCapture) -> None:
        self._step = step
        self._state = state
        self._capture = capture
        self._graphs: dict[Any, tuple[Tensor, Callable[[], None]]] = {}
        self._has_failed = False

    def __call__(self, rows: BatchRows) -> None:
        if self._has_failed:
            self._step(rows)
        elif rows.shape in self._graphs:
            self._replay(rows)
        else:
            self._first_use(rows)

    def _replay(self, rows: BatchRows) -> None:
        numbers, replay = self._graphs[rows.shape]
        numbers.copy_(rows.on_device)
        replay()

    def _restore(self, values: Sequence[Tensor]) -> None:
        for tensor, saved in zip(self._state, values, strict=True):
            tensor.copy_(saved)

    def _first_use(self, rows: BatchRows) -> None:
        """Take a plain step, capture a graph for this shape, and check that the graph gives the same result."""
        before = [tensor.clone() for tensor in self._state]
        self._step(rows)
        expected = [tensor.clone() for tensor in self._state]
        # The capture sees the rows in another order, so the check fails if the graph keeps the rows of its capture.
        fixed = rows._replace(on_device=rows.on_device.flip(0, 1).contiguous())
        try:
            self._graphs[rows.shape] = fixed.on_device, self._capture(lambda: self._step(fixed))
            self._restore(before)
            self._replay(rows)
            fault = "" if all(map(_agree, self._state, expected)) else "it gave other weights than a plain step"
        except RuntimeError as error:
            fault = str(error).strip().partition("\n")[0] or type(error).__name__
        self._restore(expected)
        if fault:
            self._has_failed = True
            self._graphs.clear()
            warn(f"the step cannot run as a CUDA graph ({fault}), so training goes on with plain steps, more slowly")
