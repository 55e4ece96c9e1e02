"""SGD and Adam for a stack. torch's own cannot give each member its rate or let a group sit out a step."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlcll.training.settings import OptimizerSettings

_ADAM_BETA2 = 0.999
_ADAM_EPSILON = 1e-8


def runs(values: Iterable[Any]) -> Iterator[tuple[Any, slice]]:
    """Each stretch of equal neighbours, as its value and its slice."""
    start = 0
    for value, stretch in groupby(values):
        stop = start + len(list(stretch))
        yield value, slice(start, stop)
        start = stop


class StackOptimizer(torch.optim.Optimizer):
    """Parameters are (G, inputs, M, outputs). A group with `scheduled=False` keeps its starting rate."""

    def __init__(
        self, params: list[dict[str, Any]], rates: Sequence[float], settings: OptimizerSettings, weight_decay: float
    ) -> None:
        super().__init__(params, {"scheduled": True})
        self._settings, self._weight_decay = settings, weight_decay
        for group in self.param_groups:
            for weight in group["params"]:
                per_output = torch.tensor(rates, dtype=weight.dtype)[:, None].repeat(1, weight.shape[-1])
                state = self.state[weight]
                state["rates"], state["mean"] = per_output.to(weight.device), torch.zeros_like(weight)
                if settings.name == "adam":
                    state["square"] = torch.zeros_like(weight)
                self._steps = np.zeros(len(weight), dtype=int)

    @torch.no_grad()
    def update(self, active: np.ndarray, epoch: int) -> None:
        """Step the active groups with the parameters' gradients, which are used up."""
        self._steps += active
        is_adam = self._settings.name == "adam"
        for step, groups in runs((self._steps * active if is_adam else active).tolist()):
            for group in self.param_groups if step else ():
                factor = self._settings.rate_factor(epoch) if group["scheduled"] else 1.0
                for weight in group["params"]:
                    self._step(weight, groups, step, factor)

    def _step(self, weight: Tensor, groups: slice, step: int, factor: float) -> None:
        state, own = self.state[weight], weight[groups]
        assert weight.grad is not None
        gradient = weight.grad[groups].add_(own, alpha=self._weight_decay)
        direction = (
            self._adam(gradient, state, groups, step) if "square" in state else self._sgd(gradient, state, groups)
        )
        own.addcmul_(direction, state["rates"], value=-factor)

    def _sgd(self, gradient: Tensor, state: dict[str, Tensor], groups: slice) -> Tensor:
        velocity = state["mean"][groups]
        return torch.add(gradient, velocity, alpha=self._settings.momentum, out=velocity)

    def _adam(self, gradient: Tensor, state: dict[str, Tensor], groups: slice, step: int) -> Tensor:
        beta1 = self._settings.momentum
        mean = state["mean"][groups].lerp_(gradient, 1 - beta1)
        square = state["square"][groups].mul_(_ADAM_BETA2).addcmul_(gradient, gradient, value=1 - _ADAM_BETA2)
        spread = (square / (1 - _ADAM_BETA2**step)).sqrt_().add_(_ADAM_EPSILON).mul_(1 - beta1**step)
        return torch.div(mean, spread, out=spread)
