"""The built-in losses on vectors of labels. `stack.fused` uses one only where it agrees with the loss's own code.

A batch's logits are (rows, members * padded K). Its targets are (rows, padded K), with NaN in the cells that do not
count: the padding, and the questions that were not asked.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mlcll.stack.kernel.compiling import inlined
from mlcll.stack.kernel.vectors import LANES, if_less, least, load, low_bits_as_exponent, spread, store, total

BCE, MAE, GDF, LUW, COMRANK, CTL, PBCE, AN, WAN, EM, EPR = range(11)

# exp(-60) is nothing beside 1, and products of it stay clear of the denormal numbers, which are slow.
_EXP_LIMIT = 60.0
# A float32 of this size has no fraction, so adding it rounds. The 127 is the exponent's bias.
_ROUNDER = 1.5 * 2**23 + 127
# log(2) in two parts. The first is short enough for its product with a whole number to be exact.
_LOG_2_HEAD = 355 / 512
_LOG_2_TAIL = math.log(2) - _LOG_2_HEAD


class Losses(NamedTuple):
    """The loss of each of M members."""

    formulas: np.ndarray  # (M,)
    settings: np.ndarray  # (M,): CTL's cutoff, AN's smoothing, EM's alpha or EPR's cardinality
    by_marks: np.ndarray  # (K + 1, 3), from `weights_by_marks`


def weights_by_marks(n_labels: int) -> np.ndarray:
    """Return, for each number of marks in a row, the unbiased risk's share of a candidate, and CTL's two weights."""
    marks = np.arange(n_labels + 1)
    share = 0.5 / (1 - 0.5 ** np.maximum(n_labels - marks, 1))
    return np.stack([share, np.exp(-(0.5**marks)), np.exp(2 * 0.5**marks)], axis=1).astype(np.float32)


@inlined
def _exp(x: Any) -> Any:
    x = if_less(x, -_EXP_LIMIT, -_EXP_LIMIT, if_less(_EXP_LIMIT, x, _EXP_LIMIT, x))
    rounded = x * (1 / math.log(2)) + _ROUNDER
    whole = rounded - _ROUNDER
    r = x - whole * _LOG_2_HEAD - whole * _LOG_2_TAIL
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * low_bits_as_exponent(rounded)


@inlined
def _sigmoid(z: Any) -> Any:
    return 1 / (1 + _exp(0 - z))


@inlined
def _softplus(z: Any) -> Any:
    small = _exp(if_less(z, 0, z, 0 - z))
    s = small / (2 + small)  # log(1 + small) = 2 atanh(s), and s is at most 1/3
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return if_less(z, 0, 0, z) + s * series


@inlined
def _counted(target: Any, value: Any, otherwise: Any) -> Any:
    """Return `value` in the lanes whose target is not NaN, and `otherwise` in the rest."""
    return if_less(-1, target, value, otherwise)


@inlined
def _row_summary(formula: int, cutoff: float, logits: Any, targets: Any, row: int, first: int) -> Any:
    """Return what a cell needs from its row: ComRank's two sums, or the range of sigmoids that CTL counts as low."""
    marked = spread(0)
    candidates = spread(0)
    low = spread(1)
    minus_high = spread(0)
    for label in range(0, targets.shape[1], LANES):
        f = _sigmoid(load(logits, row, first + label))
        mask = load(targets, row, label)
        grown = _exp(f)
        marked = marked + _counted(mask, mask * grown, 0)
        candidates = candidates + _counted(mask, (1 - mask) / grown, 0)
        low = _counted(mask, if_less(f, low, f, low), low)
        minus_high = _counted(mask, if_less(0 - f, minus_high, 0 - f, minus_high), minus_high)
    if formula == COMRANK:
        return total(marked), total(candidates)
    return least(low), cutoff * (-least(minus_high) - least(low))


@inlined
def _mean_cardinality(logits: Any, targets: Any, count: int, first: int) -> Any:
    """Return what EPR needs from its batch: the mean of the rows' sums of sigmoids."""
    mean = 0.0
    for row in range(count):
        for label in range(0, targets.shape[1], LANES):
            mean += total(_counted(load(targets, row, label), _sigmoid(load(logits, row, first + label)), 0))
    return mean / count


@inlined
def _cell(formula: int, setting: float, n_labels: float, z: Any, target: Any, weights: Any, summary: Any) -> Any:
    """Return each label's part of the row's loss, and the gradient of that loss with respect to the label's logit."""
    f = _sigmoid(z)
    candidate = 1 - target
    share, candidate_weight, mark_weight = weights
    if formula == MAE:
        relevant = candidate * share
        return relevant + (1 - 2 * relevant) * f, (1 - 2 * relevant) * f * (1 - f)
    if formula == LUW:
        return _softplus(1 - f) - target * (1 - f), (_sigmoid(f - 1) - candidate) * f * (1 - f)
    if formula == COMRANK:
        marked, candidates = summary
        grown = _exp(f)
        return target * grown * candidates, (target * grown * candidates - candidate / grown * marked) * f * (1 - f)
    if formula == EM:
        reward = candidate * setting
        soft = _softplus(z)
        value = target * (soft - z) - reward * (soft - f * z)
        return value * (1 / n_labels), (reward * z * f - target) * (1 - f) * (1 / n_labels)
    if formula == EPR:
        gap, _ = summary
        value = target * (_softplus(z) - z) + gap * gap
        return value * (1 / n_labels), (2 * gap * f - target) * (1 - f) * (1 / n_labels)
    # The rest are cross-entropies, which differ in the weight of the positive part and of both parts.
    positive = candidate
    both = spread(1)
    if formula == BCE:
        positive = candidate * share
    elif formula == PBCE:
        positive = target
    elif formula == AN:
        positive = (setting + (1 - 2 * setting) * target) * (1 / n_labels)
        both = spread(1 / n_labels)
    elif formula == WAN:
        positive = target * (1 / n_labels)
        both = positive + candidate * (1 / (n_labels * max(n_labels - 1, 1)))
    elif formula == CTL:
        low, reach = summary
        positive = candidate * candidate_weight
        both = positive + if_less(low, f, if_less(reach, f - low, 0, positive), 0) + target * mark_weight
    return both * _softplus(z) - positive * z, both * f - positive


@inlined
def _apply_loss(
    formula: int,
    losses: Losses,
    member: int,
    logits: Any,
    targets: Any,
    marks: Any,
    count: int,
    scale: float,
    sums: Any,
) -> None:
    setting = losses.settings[member]
    by_marks = losses.by_marks
    n_labels = len(by_marks) - 1
    first = member * targets.shape[1]
    running = spread(0)
    summary = np.float32(0), np.float32(0)
    if formula == EPR:
        summary = np.float32((_mean_cardinality(logits, targets, count, first) - setting) / n_labels), np.float32(0)
    for row in range(np.uint64(count)):
        weights = by_marks[marks[row], 0], by_marks[marks[row], 1], by_marks[marks[row], 2]
        if formula == COMRANK or formula == CTL:  # noqa: SIM109 (Numba would loop over a tuple)
            summary = _row_summary(formula, setting, logits, targets, row, first)
        for label in range(0, targets.shape[1], LANES):
            target = load(targets, row, label)
            value, gradient = _cell(
                formula, setting, n_labels, load(logits, row, first + label), target, weights, summary
            )
            if sums is None:
                store(logits, row, first + label, _counted(target, gradient * scale, 0))
            else:
                running = running + _counted(target, value, 0)
    if sums is not None:
        sums[member] += total(running) * scale


@inlined
def apply_losses(losses: Losses, logits: Any, targets: Any, marks: Any, count: int, scale: float, sums: Any) -> None:
    """Add `scale` times each member's loss on the first `count` rows to `sums`.

    If `sums` is None, overwrite the logits with `scale` times their gradient instead. The two uses are compiled
    separately, so neither does the arithmetic of the other.
    """
    for member in range(len(losses.formulas)):
        formula = losses.formulas[member]
        # The paper's losses each get a loop of their own, with no test of the formula inside it.
        if formula == BCE:
            _apply_loss(np.int64(BCE), losses, member, logits, targets, marks, count, scale, sums)
        elif formula == MAE:
            _apply_loss(np.int64(MAE), losses, member, logits, targets, marks, count, scale, sums)
        elif formula == GDF:
            _apply_loss(np.int64(GDF), losses, member, logits, targets, marks, count, scale, sums)
        elif formula == LUW:
            _apply_loss(np.int64(LUW), losses, member, logits, targets, marks, count, scale, sums)
        else:
            _apply_loss(formula, losses, member, logits, targets, marks, count, scale, sums)
