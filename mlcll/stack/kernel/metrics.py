"""`metrics.formulas.all_metrics` under a `SetRule`, compiled: the curves need it for every model after every epoch.

A lane is a row here. A block of LANES rows is held transposed, so that each comparison serves all of them.
"""

import math
from typing import Any

import numpy as np

from mlcll.stack.kernel.compiling import compiled, inlined
from mlcll.stack.kernel.vectors import LANES, if_less, load, spread, store, total
from mlcll.training.set_rule import RULES

_RAW = RULES.index("raw")
_MINMAX = RULES.index("minmax")
# This near to 0 or 1, a sigmoid is too flat to be inverted.
_FLAT = 1e-9


@inlined
def _sigmoid(z: float) -> float:
    return 1 / (1 + math.exp(-np.float64(z)))


@inlined
def _cut(rule: int, threshold: float, block: Any, lane: int, low: float, high: float) -> float:
    """Return the logit that a label of this row must pass to be predicted."""
    if rule == _RAW:
        return threshold
    level = threshold
    if rule == _MINMAX:
        bottom = _sigmoid(low)
        top = _sigmoid(high)
        level = bottom + threshold * (top - bottom) if top > bottom else threshold
    if _FLAT < level < 1 - _FLAT and 0 < threshold < 1:
        return math.log(level / (1 - level))
    cut = -np.inf
    for label in range(len(block)):
        if not _sigmoid(block[label, lane]) > level:
            cut = max(cut, block[label, lane])
    return cut


@inlined
def _at_least(block: Any, count: int, z: Any) -> Any:
    """Count, in each lane, how many of the block's first `count` lines are at least `z`."""
    higher_or_equal = spread(0)
    for line in range(count):
        higher_or_equal = higher_or_equal + if_less(load(block, line, 0), z, 0, 1)
    return higher_or_equal


@inlined
def _ranking_totals(block: Any, relevant: Any, most: int, size: Any) -> Any:
    """Return the block's number of rankable rows, and their sums of the four ranking metrics.

    `relevant` holds the logits of each row's true labels, followed by minus infinity. `size` counts those labels.
    """
    n_labels = len(block)
    best = spread(np.inf)
    best_misses = spread(0)
    worst = spread(0)
    misses = spread(0)
    precision = spread(0)
    for slot in range(most):
        z = load(relevant, slot, 0)
        rank = _at_least(block, n_labels, z)
        hits = _at_least(relevant, most, z)
        best_misses = if_less(rank, best, rank - hits, best_misses)
        best = if_less(rank, best, rank, best)
        worst = if_less(slot, size, if_less(worst, rank, rank, worst), worst)
        misses = misses + if_less(slot, size, rank - hits, 0)
        precision = precision + if_less(slot, size, hits / rank, 0)
    pairs = size * (n_labels - size)
    return (
        total(if_less(0, pairs, 1, 0)),
        total(if_less(0, pairs, if_less(0, best_misses, 1, 0), 0)),
        total(if_less(0, pairs, worst - 1, 0)) / n_labels,
        total(if_less(0, pairs, misses / pairs, 0)),
        total(if_less(0, pairs, precision / size, 0)),
    )


@compiled
def stack_metrics(logits: Any, starts: Any, labels: Any, rules: Any, thresholds: Any, out: Any) -> None:
    """Write METRICS to `out`, (7, M), for logits (M, n, K) and true labels in CSR form. Skips a diverged member."""
    n_members, n_rows, n_labels = logits.shape
    block = np.empty((n_labels, LANES), np.float32)
    relevant = np.empty((n_labels, LANES), np.float32)
    predictions = np.empty((n_labels, LANES), np.float32)
    by_row = np.empty((4, LANES), np.float32)
    hits = np.empty(n_labels, np.int64)
    occurrences = np.empty(n_labels, np.int64)
    sums = np.empty(5, np.float64)
    # The four lines of `by_row` hold each row's lowest logit, highest logit, cut and number of true labels.
    lows = 0
    highs = 1
    cuts = 2
    sizes = 3
    for member in range(n_members):
        non_finite = spread(0)
        rule = rules[member]
        threshold = thresholds[member]
        for label in range(n_labels):
            hits[label] = occurrences[label] = 0
            store(predictions, label, 0, 0)
        for index in range(len(sums)):
            sums[index] = 0
        for top in range(0, n_rows, LANES):
            count = min(LANES, n_rows - top)
            low = spread(np.inf)
            high = spread(-np.inf)
            most: Any = 0
            for lane in range(LANES):
                row = np.uint64(min(top + lane, n_rows - 1))
                for label in range(n_labels):
                    block[label, lane] = logits[member, row, label]
            for label in range(n_labels):
                z = load(block, label, 0)
                low = if_less(z, low, z, low)
                high = if_less(high, z, z, high)
                non_finite = non_finite + (z - z)  # NaN once a logit is NaN or infinite
                store(relevant, label, 0, -np.inf)
            store(by_row, lows, 0, low)
            store(by_row, highs, 0, high)
            store(by_row, cuts, 0, np.inf)  # a lane past the last row predicts nothing and has no label
            store(by_row, sizes, 0, 0)
            for lane in range(count):
                by_row[cuts, lane] = _cut(rule, threshold, block, lane, by_row[lows, lane], by_row[highs, lane])
            for lane in range(count):
                first = starts[top + lane]
                size = starts[top + lane + 1] - starts[top + lane]
                by_row[sizes, lane] = size
                most = max(most, np.int64(size))
                for slot in range(size):
                    true_label = labels[first + slot]
                    relevant[slot, lane] = block[true_label, lane]
                    hits[true_label] += block[true_label, lane] > by_row[cuts, lane]
                    occurrences[true_label] += 1
            for label in range(n_labels):
                predicted = if_less(load(by_row, cuts, 0), load(block, label, 0), 1, 0)
                store(predictions, label, 0, load(predictions, label, 0) + predicted)
            totals = _ranking_totals(block, relevant, most, load(by_row, sizes, 0))
            sums[0] += totals[0]
            sums[1] += totals[1]
            sums[2] += totals[2]
            sums[3] += totals[3]
            sums[4] += totals[4]
        all_hits = 0
        all_cells = 0.0
        f1_sum = 0.0
        for label in range(n_labels):
            cells = np.float64(total(load(predictions, label, 0))) + occurrences[label]
            all_hits = all_hits + hits[label]
            all_cells = all_cells + cells
            f1_sum += 2 * hits[label] / max(cells, 1)
        if total(non_finite) == 0:
            out[0, member] = (all_cells - 2 * all_hits) / (n_rows * n_labels)
            for index in range(1, len(sums)):
                out[index, member] = sums[index] / sums[0]
            out[5, member] = 2 * all_hits / max(all_cells, 1)
            out[6, member] = f1_sum / n_labels
