"""`metrics.formulas.all_metrics` for a whole stack, in a fixed number of operations and with no read by the host."""

import torch
from torch import Tensor

from mlcll.training.set_rule import RULES


def _predicted(logits: Tensor, rules: Tensor, thresholds: Tensor) -> Tensor:
    f = logits.double().sigmoid_()
    low = f.amin(-1, keepdim=True)
    high = f.amax(-1, keepdim=True)
    level = torch.where((rules == RULES.index("minmax")) & (high > low), low + thresholds * (high - low), thresholds)
    return torch.where(rules == RULES.index("raw"), logits > thresholds.float(), f > level)


def _at_least(among: Tensor, logits: Tensor) -> Tensor:
    """For each label, how many of its row's values in `among` are as high."""
    return logits.shape[-1] - torch.searchsorted(among.sort().values, logits, out_int32=True)


def _ranking_metrics(logits: Tensor, truth: Tensor) -> list[Tensor]:
    n_labels = truth.shape[-1]
    size = truth.sum(-1)
    rank = _at_least(logits, logits)
    hits = _at_least(torch.where(truth, logits, -torch.inf), logits)
    pairs = size * (n_labels - size)
    per_row = (
        (truth & (rank == hits)).any(-1).logical_not(),  # no true label stands above every other label
        ((rank * truth).amax(-1) - 1) / n_labels,
        ((rank - hits) * truth).sum(-1) / pairs,
        (hits / rank * truth).sum(-1) / size,
    )
    return [torch.where(pairs > 0, values.double(), 0).sum(-1) / (pairs > 0).sum(-1) for values in per_row]


def label_average_precisions(logits: Tensor, truth: Tensor, real: Tensor) -> Tensor:
    """(G, M), from arguments as for `device_metrics`."""
    by_label = torch.where(real, logits.float().nan_to_num(), -torch.inf).transpose(2, 3).contiguous()
    truth = truth.transpose(2, 3)
    rank = _at_least(by_label, by_label)
    hits = _at_least(torch.where(truth, by_label, -torch.inf), by_label)
    size = truth.sum(-1)
    is_ranked = (size > 0) & (size < real.sum(-2))
    return torch.where(is_ranked, (hits / rank * truth).sum(-1).double() / size, 0).sum(-1) / is_ranked.sum(-1)


def device_metrics(logits: Tensor, truth: Tensor, real: Tensor, rules: Tensor, thresholds: Tensor) -> Tensor:
    """METRICS as (7, G, M), with NaN for a model that has diverged.

    Args:
        logits: (G, M, n, K).
        truth: (G, 1, n, K), all false on rows that only pad a group.
        real: (G, 1, n, 1), false on those rows.
        rules: (G, M, 1, 1), as places in RULES.
        thresholds: (G, M, 1, 1).
    """
    logits = logits.float()
    is_sound = logits.isfinite().all(-1).all(-1)
    logits = logits.nan_to_num().contiguous()
    predicted = _predicted(logits, rules, thresholds) & real
    hits = (predicted & truth).sum(-2).double()
    cells = predicted.sum(-2) + truth.sum(-2)
    hamming = ((cells - 2 * hits) / real.sum(-2)).mean(-1)
    micro = 2 * hits.sum(-1) / cells.sum(-1).clamp(min=1)
    macro = (2 * hits / cells.clamp(min=1)).mean(-1)
    return torch.where(is_sound, torch.stack([hamming, *_ranking_metrics(logits, truth), micro, macro]), torch.nan)
