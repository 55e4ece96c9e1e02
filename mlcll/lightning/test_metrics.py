"""What the module measures on test rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from mlcll import metrics
from mlcll.metrics import formulas


class _LabelAveragePrecision(Metric):
    """The mean over labels. It ranks rows, so it keeps every score."""

    key = "label_average_precision"
    full_state_update = False
    scores: list[Tensor]
    truth: list[Tensor]
    width: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Flat and float32, which is what torchmetrics sends for a process that saw no row.
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("truth", [], dist_reduce_fx="cat")
        self.add_state("width", torch.tensor(0), dist_reduce_fx="max")

    def update(self, preds: Tensor, target: Tensor) -> None:
        self.scores.append(preds.float().flatten())
        self.truth.append(target.float().flatten())
        self.width.fill_(preds.shape[1])

    def compute(self) -> Tensor:
        scores, truth = (dim_zero_cat(v).view(-1, int(self.width)).cpu().numpy() for v in (self.scores, self.truth))
        value = formulas.label_average_precision(scores, truth > 0)
        return torch.tensor(np.nan if value is None else value)


class TestMetrics(nn.Module):
    """Every metric of `train.py`. `set_rule` turns scores into predicted sets."""

    def __init__(self, set_rule: Any) -> None:
        super().__init__()
        self.set_rule = set_rule
        made = [*(getattr(metrics, name)() for name in metrics.__all__), _LabelAveragePrecision()]
        self.each: Any = nn.ModuleDict({metric.key: metric for metric in made})

    def sets(self, logits: Tensor) -> Tensor:
        return torch.as_tensor(self.set_rule(logits.detach().cpu().double().numpy()))

    def update(self, logits: Tensor, truth: Tensor) -> None:
        predicted = self.sets(logits)
        for name, metric in self.each.items():
            metric.update(predicted if name in formulas.SET_METRICS else logits, truth)
