"""A panel for each metric: against the epoch, as in the paper's Figures 2 and 3, or against an annotation setting."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mlcll.metrics.formulas import METRICS
from mlcll.report.canvas import LETTER, Picture, drawing, line_style, picture, short
from mlcll.report.grid import Cell, Grid
from mlcll.report.naming import OVER_LABELS, metric_title, value_text
from mlcll.report.series import Series
from mlcll.report.view import View

_PANELS = (*METRICS[:5], OVER_LABELS, "training_loss")
_BAND = "mean over folds, with a band of one standard deviation"
# In inches: a panel with its labels, the room that those take, and the legend's lines.
_PANEL_WIDTH = 3.3
_PANEL_HEIGHT = 2.5
_LEFT = 0.6
_RIGHT = 0.15
_BELOW = 0.5
_ABOVE = 0.35
_LEGEND_LINE = 0.23
_LEGEND_SAMPLE = 0.7
_LEAST_WIDTH = 5.0
_LOG_AXIS_SPAN = 20  # positive values that span a larger ratio go on a logarithmic axis


@contextmanager
def panels(titles: Sequence[str], axis: str, styles: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Axes above a legend of the columns in `styles`. A figure has no title, as a paper gives it a caption."""
    from matplotlib.lines import Line2D

    n_rows = math.ceil(len(titles) / 4) if len(titles) != 4 else 2
    n_columns = math.ceil(len(titles) / n_rows)
    names = [short(name) for name in styles]
    width = max(n_columns * _PANEL_WIDTH, _LEAST_WIDTH)
    entries = [_LEGEND_SAMPLE + LETTER * len(name) for name in names]
    side_by_side = len(names) if sum(entries) < width else max(1, int(width / max(entries)))
    legend = _LEGEND_LINE * math.ceil(len(names) / side_by_side) + 0.1
    height = n_rows * _PANEL_HEIGHT + legend
    with drawing(width, height) as figure:
        each = []
        pitch = width / n_columns
        for place, own in enumerate(titles):
            row, column = divmod(place, n_columns)
            corner = column * pitch + _LEFT, legend + (n_rows - 1 - row) * _PANEL_HEIGHT + _BELOW
            box = np.array([*corner, pitch - _LEFT - _RIGHT, _PANEL_HEIGHT - _BELOW - _ABOVE]) / ([width, height] * 2)
            axes = figure.add_axes(tuple(box), title=short(own), xlabel=axis)
            axes.xaxis.set_label_coords(0.5, -0.17)
            axes.yaxis.set_label_coords(0, 0)  # or it is measured, though there is none
            axes.locator_params(nbins=5, min_n_ticks=3)
            each.append(axes)
        handles = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(handles, names, loc="lower center", ncols=side_by_side, frameon=False, borderaxespad=0.1)
        yield each


def _line_with_band(axes: Any, x: Any, mean: np.ndarray, band: np.ndarray, style: Mapping[str, Any]) -> None:
    axes.plot(x, mean, **style)
    axes.fill_between(x, mean - band, mean + band, color=style["color"], alpha=0.13, linewidth=0)


def _mean_and_band(cell: Cell, name: str) -> np.ndarray:
    """(2, epochs). Each fold follows the rate and settings that were chosen for it."""
    per_seed = []
    for record in cell.records:
        rates = record.settings["method"]["training"]["rates"]
        members = [fold["member"] if "member" in fold else rates.index(fold["lr"]) for fold in record.folds]
        folds = np.array([record.curves[name][member][fold] for fold, member in enumerate(members)], dtype=float)
        per_seed.append([folds.mean(0), folds.std(0, ddof=min(1, len(folds) - 1))])
    return np.mean(per_seed, axis=0)


def curve_figure(grid: Grid, dataset: str) -> Picture | None:
    """None if no method has curves. One without them, such as auto or the ceiling, is a level line."""
    view = grid.view
    cells = grid.rows[dataset]
    curves = {column: set.intersection(*(set(r.curves) for r in cell.records)) for column, cell in cells.items()}
    names = [name for name in view.named_metrics or _PANELS if any(name in own for own in curves.values())]
    if not names:
        return None
    styles = {c: line_style(view, c) | {"marker": ""} for c in cells}
    styles |= {c: own | {"linestyle": "-."} for c, own in styles.items() if own["linestyle"] == "-" and not curves[c]}
    titles = [view.metrics.get(name, metric_title(name)) for name in names]
    with panels(titles, "epoch", styles) as each:
        for axes, name in zip(each, names, strict=True):
            axes.locator_params("x", integer=True, min_n_ticks=1)
            for column, cell in cells.items():
                if name in curves[column]:
                    mean, band = _mean_and_band(cell, name)
                    style = styles[column] | {"marker": "o" * (len(mean) == 1)}
                    epochs = np.flatnonzero(np.isfinite(mean))
                    _line_with_band(axes, epochs + 1, mean[epochs], band[epochs], style)
                elif cell.has(name):
                    # Not axhline, which leaves a line on the panel's very edge.
                    level = [cell.summary(name)[0]] * 2
                    axes.plot([0, 1], level, transform=axes.get_yaxis_transform(), **styles[column])
        caption = f"Test folds of {dataset}, epoch by epoch: {_BAND}. A method without curves is a level line"
        return picture(each[0].figure, f"curves-{grid.name}-{view.slug(dataset)}", caption)


def series_figure(series: Series, dataset: str, view: View) -> Picture | None:
    """Values that are not all numbers are set at equal steps."""
    points = series.rows[dataset]
    names = [name for name in view.metrics if any(cell.has(name) for own in points.values() for cell in own.values())]
    if not names:
        return None
    is_numeric = all(isinstance(value, int | float) for value in points)
    x = np.array(list(points) if is_numeric else range(len(points)), dtype=float)
    columns = [column.title for column in view.columns if any(column.title in cells for cells in points.values())]
    styles = {column: line_style(view, column) for column in columns}
    with panels([view.metrics[name] for name in names], series.axis, styles) as each:
        for axes, name in zip(each, names, strict=True):
            for column in columns:
                own = [cells.get(column) for cells in points.values()]
                if measured := [
                    (at, *cell.summary(name)) for at, cell in zip(x, own, strict=True) if cell and cell.has(name)
                ]:
                    at, mean, band = np.transpose(measured)
                    _line_with_band(axes, at, mean, band, styles[column])
            if x[0] > 0 and x[-1] > _LOG_AXIS_SPAN * x[0]:
                axes.set_xscale("log")
                axes.minorticks_off()
            axes.set_xticks(x, _tick_labels(axes.xaxis.get_transform().transform(x), list(points)))
        caption = f"Test folds of {dataset}: {_BAND}"
        return picture(each[0].figure, f"sweep-{series.name}-{view.slug(dataset)}", caption)


def _tick_labels(places: np.ndarray, values: Sequence[Any]) -> list[str]:
    """A tick for each value, and a label for each that has room for one."""
    letters = (_PANEL_WIDTH - _LEFT - _RIGHT) / LETTER
    labels = []
    free_from = -np.inf
    for place, text in zip(letters * places / np.ptp(places), map(value_text, values), strict=True):
        fits = place - len(text) / 2 >= free_from
        labels.append(text * bool(fits))
        free_from = place + len(text) / 2 + 1 if fits else free_from
    return labels
