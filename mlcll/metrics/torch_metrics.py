"""The formulas as torchmetrics classes. Any split into batches, or among processes, gives the same value."""

from typing import Any, ClassVar

import numpy as np
import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat
from torchmetrics.utilities.distributed import gather_all_tensors

from mlcll.core.errors import MlcllError
from mlcll.metrics import formulas

# Sums are whole numbers of this unit, since MPS has no float64. It leaves room for two billion rows.
_UNIT = 2.0**-32


def _require_alike(preds: torch.Tensor, target: torch.Tensor) -> None:
    if preds.ndim != 2 or preds.shape != target.shape:
        raise MlcllError(f"expected two (n, K) tensors, got {tuple(preds.shape)} and {tuple(target.shape)}")


def _arrays(preds: torch.Tensor, target: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    _require_alike(preds, target)
    return preds.detach().cpu().double().numpy(), target.cpu().numpy() > 0


def _result(value: float, device: torch.device) -> torch.Tensor:
    return torch.tensor(float(value), dtype=torch.float32 if device.type == "mps" else torch.float64, device=device)


def _gather_alike(state: torch.Tensor, group: Any = None) -> list[torch.Tensor]:
    """Gather a state from all processes. One that saw no row does not know K, so its zeros take the others' shape."""
    return list(torch.broadcast_tensors(*gather_all_tensors(state, group)))


class _RankingMetric(Metric):
    """Each holds the sums of all four, so a `MetricCollection` is right to let them share one state."""

    key: ClassVar[str]
    higher_is_better = False
    full_state_update = False
    sums: torch.Tensor
    rows: torch.Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("sums", torch.zeros(len(formulas.RANKING_METRICS), dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        """Add a batch: raw scores of any scale, (n, K), and the true labels as 0 and 1, (n, K)."""
        totals, rows = formulas.ranking_totals(*_arrays(preds, target))
        self.sums += torch.as_tensor(np.rint(totals / _UNIT).astype(np.int64), device=self.sums.device)
        self.rows += rows

    def compute(self) -> torch.Tensor:
        """Return the mean over the rows that have some labels but not all: a scalar, NaN if there was none."""
        total = int(self.sums[formulas.RANKING_METRICS.index(self.key)]) * _UNIT
        return _result(total / (int(self.rows) or np.nan), self.rows.device)


class _SetMetric(Metric):
    key: ClassVar[str]
    higher_is_better = True
    full_state_update = False
    totals: torch.Tensor
    rows: torch.Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dist_sync_fn": _gather_alike} | kwargs)
        # It takes the shape (3, K) at the first update.
        self.add_state("totals", torch.zeros(3, 1, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        """Add a batch: the predicted and the true sets, both (n, K) of 0 and 1."""
        predicted, truth = _arrays(preds, target)
        if not np.isin(predicted, (0, 1)).all():
            raise MlcllError(f"{type(self).__name__} takes predicted sets of 0 and 1; threshold scores first")
        totals = formulas.set_totals(predicted > 0, truth)
        self.totals = self.totals + torch.as_tensor(totals, device=self.totals.device)
        self.rows += len(truth)

    def compute(self) -> torch.Tensor:
        """Return the metric over all rows so far: a scalar, NaN if there was none."""
        rows = int(self.rows)
        value = formulas.set_metrics(self.totals.cpu().numpy(), rows)[self.key] if rows else np.nan
        return _result(float(value), self.rows.device)


class OneError(_RankingMetric):
    """How often a row's top label is irrelevant; lower is better. A tie at the top counts against the model."""

    key = "one_error"


class Coverage(_RankingMetric):
    """The rank of a row's last relevant label, minus one, divided by K; lower is better."""

    key = "coverage"


class RankingLoss(_RankingMetric):
    """The share of a row's pairs in which an irrelevant label scores at least a relevant one; lower is better."""

    key = "ranking_loss"


class AveragePrecision(_RankingMetric):
    """The precision at each relevant label's rank, averaged within a row and then over rows; higher is better.

    Examples:
        >>> float(AveragePrecision()(torch.tensor([[2.0, 5.0, -1.0]]), torch.tensor([[1, 0, 0]])))
        0.5
    """

    key = "average_precision"
    higher_is_better = True


class LabelAveragePrecision(Metric):
    """mAP: each label's average precision over the rows, averaged over labels; higher is better.

    It ranks rows, so it keeps every score until it is reset.
    """

    key = "label_average_precision"
    higher_is_better = True
    full_state_update = False
    scores: list[torch.Tensor]
    truth: list[torch.Tensor]
    width: torch.Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Flat and float32, which is what torchmetrics sends for a process that saw no row.
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("truth", [], dist_reduce_fx="cat")
        self.add_state("width", torch.tensor(0), dist_reduce_fx="max")

    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        """Add a batch: raw scores of any scale, (n, K), and the true labels as 0 and 1, (n, K)."""
        _require_alike(preds, target)
        self.scores.append(preds.detach().float().flatten())
        self.truth.append(target.float().flatten())
        self.width.fill_(preds.shape[1])

    def compute(self) -> torch.Tensor:
        """Return the mean over the labels that some rows have but not all: a scalar, NaN if there was none."""
        value = None
        if self.width:
            scores = dim_zero_cat(self.scores).view(-1, int(self.width)).cpu().numpy()
            truth = dim_zero_cat(self.truth).view(-1, int(self.width)).cpu().numpy()
            value = formulas.label_average_precision(scores, truth > 0)
        return _result(np.nan if value is None else value, self.width.device)


class HammingLoss(_SetMetric):
    """The share of cells that are predicted wrongly; lower is better."""

    key = "hamming_loss"
    higher_is_better = False


class MicroF1(_SetMetric):
    """F1 over all cells together; higher is better."""

    key = "micro_f1"


class MacroF1(_SetMetric):
    """The mean of the labels' F1, where a label that is never true or predicted has 0; higher is better."""

    key = "macro_f1"
