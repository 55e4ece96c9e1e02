"""The formulas as torchmetrics classes. Any split into batches gives the same value."""

from typing import Any, ClassVar

import numpy as np
import torch
from torchmetrics import Metric

from mlcll.core.errors import MlcllError
from mlcll.metrics import formulas


def _arrays(preds: torch.Tensor, target: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    if preds.ndim != 2 or preds.shape != target.shape:
        raise MlcllError(f"expected two (n, K) tensors, got {tuple(preds.shape)} and {tuple(target.shape)}")
    return preds.detach().cpu().double().numpy(), target.cpu().numpy() > 0


class _RankingMetric(Metric):
    """`update(scores, target)` takes raw scores of any scale."""

    key: ClassVar[str]
    higher_is_better = False
    full_state_update = False
    total: torch.Tensor
    rows: torch.Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("total", torch.tensor(0.0, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        totals, rows = formulas.ranking_totals(*_arrays(preds, target))
        self.total += float(totals[formulas.RANKING_METRICS.index(self.key)])
        self.rows += rows

    def compute(self) -> torch.Tensor:
        return self.total / self.rows


class _SetMetric(Metric):
    """`update(predicted, target)` takes predicted sets of 0 and 1."""

    key: ClassVar[str]
    higher_is_better = True
    full_state_update = False
    totals: torch.Tensor
    rows: torch.Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # A scalar, which takes the shape (3, K) at the first update.
        self.add_state("totals", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        predicted, truth = _arrays(preds, target)
        if not np.isin(predicted, (0, 1)).all():
            raise MlcllError(f"{type(self).__name__} takes predicted sets of 0 and 1; threshold scores first")
        totals = formulas.set_totals(predicted > 0, truth)
        self.totals = self.totals + torch.as_tensor(totals, device=self.totals.device)
        self.rows += len(truth)

    def compute(self) -> torch.Tensor:
        rows = int(self.rows)
        value = formulas.set_metrics(self.totals.cpu().numpy(), rows)[self.key] if rows else np.nan
        return torch.tensor(float(value), dtype=torch.float64, device=self.rows.device)


class OneError(_RankingMetric):
    key = "one_error"


class Coverage(_RankingMetric):
    key = "coverage"


class RankingLoss(_RankingMetric):
    key = "ranking_loss"


class AveragePrecision(_RankingMetric):
    key = "average_precision"
    higher_is_better = True


class HammingLoss(_SetMetric):
    key = "hamming_loss"
    higher_is_better = False


class MicroF1(_SetMetric):
    key = "micro_f1"


class MacroF1(_SetMetric):
    key = "macro_f1"
