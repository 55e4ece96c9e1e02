"""The critical-difference diagram of Demšar (JMLR 2006)."""

import math
from typing import Any

import numpy as np

from mlcll.report.canvas import LETTER, Picture, drawing, picture, short
from mlcll.report.grid import Grid
from mlcll.report.statistics import LEVEL, cliques, critical_difference, friedman_p_value

# Lengths are in inches.
_AXIS = 3.0  # the length of the axis of ranks
_ABOVE = 0.8  # the room above that axis
_LINE = 0.22  # the height of a line of text
_BAR_STEP = 0.09  # the distance between two bars
_MOST_TICKS = 12


def rank_diagram(grid: Grid, metric: str) -> Picture | None:
    """Draw the methods' mean ranks. Return None unless two or more methods share two or more datasets."""
    ranks = grid.ranks(metric)
    n_datasets, n_methods = ranks.shape
    if min(ranks.shape) < 2:
        return None
    order = np.argsort(ranks.mean(0), kind="stable")
    means = ranks.mean(0)[order]
    difference = critical_difference(n_datasets, n_methods)
    p = friedman_p_value(ranks)
    names = [f"{short(grid.contenders[index])} ({mean:.2f})" for index, mean in zip(order, means, strict=True)]
    # No pair may be called different unless the Friedman test finds some difference.
    bars = cliques(means, difference) if p < LEVEL else [(0, n_methods - 1)]
    side = LETTER * max(map(len, names)) + 0.3
    on_left = math.ceil(n_methods / 2)
    first_name = _BAR_STEP * len(bars)
    per_rank = _AXIS / max(n_methods - 1, difference)
    end = (n_methods - 1) * per_rank
    depth = first_name + _LINE * (on_left + 1)
    with drawing(_AXIS + 2 * side, _ABOVE + depth) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-side, _AXIS + side), ylim=(depth, -_ABOVE))
        axes.set_axis_off()
        thin: dict[str, Any] = {"color": "black", "linewidth": 0.9}
        axes.plot([0, end], [0, 0], **thin)
        for rank in range(0, n_methods, math.ceil(n_methods / _MOST_TICKS)):
            axes.plot([rank * per_rank] * 2, [0, -0.06], **thin)
            axes.text(rank * per_rank, -0.1, str(rank + 1), ha="center")
        axes.plot([0, difference * per_rank], [-0.4, -0.4], marker="|", markersize=7, **thin)
        axes.text(0, -0.5, f"critical difference {difference:.2f}")
        x = (means - 1) * per_rank
        for place, name in enumerate(names):
            is_left = place < on_left
            y = first_name + _LINE * (place + 1 if is_left else n_methods - place)
            edge = -0.1 if is_left else end + 0.1
            axes.plot([x[place], x[place], edge], [0, y, y], **thin)
            axes.text(edge + (-0.05 if is_left else 0.05), y, name, ha="right" if is_left else "left", va="center")
        for level, (first, last) in enumerate(bars, 1):
            axes.plot([x[first] - 0.03, x[last] + 0.03], [level * _BAR_STEP] * 2, color="black", linewidth=3)
        title = f"{grid.view.metrics[metric]}: mean rank over {n_datasets} datasets (Friedman p = {p:.2g})"
        caption = f"{title}. A bar joins methods that the Friedman and Nemenyi tests cannot tell apart at {LEVEL}"
        return picture(figure, f"ranks-{grid.name}-{metric}", caption)
