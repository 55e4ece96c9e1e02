"""What the module measures on test rows."""

from typing import Any

import torch
from torch import Tensor, nn

from mlcll import metrics
from mlcll.metrics import formulas


class TestMetrics(nn.Module):
    """Holds every metric that `train.py` reports. `set_rule` turns scores into predicted sets."""

    def __init__(self, set_rule: Any) -> None:
        super().__init__()
        self.set_rule = set_rule
        instances = [getattr(metrics, name)() for name in metrics.__all__]
        self.by_name: Any = nn.ModuleDict({metric.key: metric for metric in instances})

    def sets(self, logits: Tensor) -> Tensor:
        return torch.as_tensor(self.set_rule(logits.detach().cpu().double().numpy()))

    def update(self, logits: Tensor, truth: Tensor) -> None:
        predicted = self.sets(logits)
        for name, metric in self.by_name.items():
            metric.update(predicted if name in formulas.SET_METRICS else logits, truth)
