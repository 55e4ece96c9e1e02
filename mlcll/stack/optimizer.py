"""SGD, Adam and AdamW for a stack. torch's cannot give each member a learning rate, or let a group skip a step."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mlcll.training.settings import OptimizerSettings

_ADAM_BETA2 = 0.999
_ADAM_EPSILON = 1e-8


class StackOptimizer(torch.optim.Optimizer):
    """Parameters are (G, inputs, M, outputs). A parameter group with `scheduled=False` keeps its learning rate.

    Whatever differs between steps is a tensor that is changed in place, so that a captured step sees it.
    """

    def __init__(
        self, params: list[dict[str, Any]], rates: Sequence[float], settings: OptimizerSettings, weight_decay: float
    ) -> None:
        super().__init__(params, {"scheduled": True})
        self._settings = settings
        self._weight_decay = weight_decay
        for group in self.param_groups:
            for weight in group["params"]:
                per_output = torch.tensor(rates, dtype=weight.dtype)[:, None].repeat(1, weight.shape[-1])
                state = self.state[weight]
                state["first_rates"] = per_output.to(weight.device)
                state["mean"] = torch.zeros_like(weight)
                state["rates"] = state["first_rates"].clone()
                if settings.name != "sgd":
                    state["square"] = torch.zeros_like(weight)
                    state["steps"] = weight.new_zeros(len(weight), 1, 1, 1)

    @property
    def tensors(self) -> list[Tensor]:
        """Everything that a step changes."""
        return [tensor for weight, state in self.state.items() for tensor in (weight.detach(), *state.values())]

    def start_epoch(self, rate_factor: float) -> None:
        """Set the learning rates, as a multiple of the starting ones."""
        for group in self.param_groups:
            for state in (self.state[weight] for weight in group["params"] if group["scheduled"]):
                torch.mul(state["first_rates"], rate_factor, out=state["rates"])

    @torch.no_grad()
    def update(self, active: Tensor) -> None:
        """Take a step and clear the gradients. `active` is (G, 1, 1, 1): 1, or 0 for a group with no rows left."""
        for weight, state in self.state.items():
            assert weight.grad is not None
            gradient = weight.grad
            if self._settings.name == "adamw":
                weight.mul_(1 - self._weight_decay * state["rates"] * active)
            else:
                gradient.addcmul_(weight, active, value=self._weight_decay)
            direction = (self._adam if "square" in state else self._sgd)(gradient, state, active)
            weight.addcmul_(direction, state["rates"] * active, value=-1)
            weight.grad = None

    def _sgd(self, gradient: Tensor, state: dict[str, Tensor], active: Tensor) -> Tensor:
        kept = torch.add(1 - active, active, alpha=self._settings.momentum)
        return torch.addcmul(gradient, state["mean"], kept, out=state["mean"])

    def _adam(self, gradient: Tensor, state: dict[str, Tensor], active: Tensor) -> Tensor:
        beta1 = self._settings.momentum
        steps = state["steps"].add_(active)
        mean = state["mean"].lerp_(gradient, active * (1 - beta1))
        square = state["square"].mul_(1 - active * (1 - _ADAM_BETA2))
        square.addcmul_(gradient, gradient, value=1 - _ADAM_BETA2)
        spread = (square / -torch.expm1(steps * math.log(_ADAM_BETA2))).sqrt_().add_(_ADAM_EPSILON)
        return torch.div(mean, spread.mul_(1 - beta1**steps), out=spread)
