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
# Lengths are in inches. A panel's size includes the margins for its labels.
_PANEL_WIDTH = 3.3
_PANEL_HEIGHT = 2.5
# The margins on a panel's four sides.
_LEFT = 0.6
_RIGHT = 0.15
_BELOW = 0.5
_ABOVE = 0.35
_LEGEND_LINE = 0.23  # the height of a line of the legend
_LEGEND_SAMPLE = 0.7  # the width of a legend entry, without its text
_LEAST_WIDTH = 5.0  # the narrowest that a figure may be
_LOG_AXIS_SPAN = 20  # positive values that span a larger ratio go on a logarithmic axis


@contextmanager
def panels(titles: Sequence[str], axis: str, styles: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Yield one axes for each title, above a legend of `styles`. The figure has no title, as papers use captions."""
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
        all_axes = []
        pitch = width / n_columns
        for place, panel_title in enumerate(titles):
            row, column = divmod(place, n_columns)
            corner = column * pitch + _LEFT, legend + (n_rows - 1 - row) * _PANEL_HEIGHT + _BELOW
            box = np.array([*corner, pitch - _LEFT - _RIGHT, _PANEL_HEIGHT - _BELOW - _ABOVE]) / ([width, height] * 2)
            axes = figure.add_axes(tuple(box), title=short(panel_title), xlabel=axis)
            axes.xaxis.set_label_coords(0.5, -0.17)
            axes.yaxis.set_label_coords(0, 0)  # or it is measured, though there is none
            axes.locator_params(nbins=5, min_n_ticks=3)
            all_axes.append(axes)
        handles = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(handles, names, loc="lower center", ncols=side_by_side, frameon=False, borderaxespad=0.1)
        yield all_axes


def _line_with_band(axes: Any, x: Any, mean: np.ndarray, band: np.ndarray, style: Mapping[str, Any]) -> None:
    axes.plot(x, mean, **style)
    axes.fill_between(x, mean - band, mean + band, color=style["color"], alpha=0.13, linewidth=0)


def _mean_and_band(cell: Cell, name: str) -> np.ndarray:
    """Return a (2, epochs) array of a curve's mean and standard deviation over folds, averaged over seeds.

    Each fold follows the learning rate and settings that were chosen for it.
    """
    per_seed = []
    for record in cell.records:
        rates = record.settings["method"]["training"]["rates"]
        members = [fold["member"] if "member" in fold else rates.index(fold["lr"]) for fold in record.folds]
        folds = np.array([record.curves[name][member][fold] for fold, member in enumerate(members)], dtype=float)
        per_seed.append([folds.mean(0), folds.std(0, ddof=min(1, len(folds) - 1))])
    return np.mean(per_seed, axis=0)


def curve_figure(grid: Grid, dataset: str) -> Picture | None:
    """Plot the test metrics against the epoch, or return None if no method has curves.

    A method without curves, such as auto or the supervised ceiling, is drawn as a horizontal line.
    """
    view = grid.view
    cells = grid.rows[dataset]
    # For each column, the names of the curves that all of its seeds have.
    curves = {
        column: set.intersection(*(set(record.curves) for record in cell.records)) for column, cell in cells.items()
    }
    recorded = set().union(*curves.values())
    names = [name for name in view.named_metrics or _PANELS if name in recorded]
    if not names:
        return None
    styles = {column: line_style(view, column) | {"marker": ""} for column in cells}
    for column, style in styles.items():
        if style["linestyle"] == "-" and not curves[column]:
            style["linestyle"] = "-."
    titles = [view.metrics.get(name, metric_title(name)) for name in names]
    with panels(titles, "epoch", styles) as all_axes:
        for axes, name in zip(all_axes, names, strict=True):
            axes.locator_params("x", integer=True, min_n_ticks=1)
            for column, cell in cells.items():
                if name in curves[column]:
                    mean, band = _mean_and_band(cell, name)
                    style = styles[column] | {"marker": "o" if len(mean) == 1 else ""}
                    epochs = np.flatnonzero(np.isfinite(mean))
                    _line_with_band(axes, epochs + 1, mean[epochs], band[epochs], style)
                elif cell.has(name):
                    # Not axhline, which leaves a line on the panel's very edge.
                    level = [cell.summary(name)[0]] * 2
                    axes.plot([0, 1], level, transform=axes.get_yaxis_transform(), **styles[column])
        caption = f"Test folds of {dataset}, epoch by epoch: {_BAND}. A method without curves is a level line"
        return picture(all_axes[0].figure, f"curves-{grid.name}-{view.slug(dataset)}", caption)


def series_figure(series: Series, dataset: str, view: View) -> Picture | None:
    """Plot each metric against the swept setting. Values that are not all numbers are spaced evenly."""
    points = series.rows[dataset]
    all_cells = [cell for cells in points.values() for cell in cells.values()]
    names = [name for name in view.metrics if any(cell.has(name) for cell in all_cells)]
    if not names:
        return None
    is_numeric = all(isinstance(value, int | float) for value in points)
    x = np.array(list(points) if is_numeric else range(len(points)), dtype=float)
    columns = [column.title for column in view.columns if any(column.title in cells for cells in points.values())]
    styles = {column: line_style(view, column) for column in columns}
    with panels([view.metrics[name] for name in names], series.axis, styles) as all_axes:
        for axes, name in zip(all_axes, names, strict=True):
            for column in columns:
                measured = [
                    (position, *cells[column].summary(name))
                    for position, cells in zip(x, points.values(), strict=True)
                    if column in cells and cells[column].has(name)
                ]
                if measured:
                    positions, mean, band = np.transpose(measured)
                    _line_with_band(axes, positions, mean, band, styles[column])
            if x[0] > 0 and x[-1] > _LOG_AXIS_SPAN * x[0]:
                axes.set_xscale("log")
                axes.minorticks_off()
            axes.set_xticks(x, _tick_labels(axes.xaxis.get_transform().transform(x), list(points)))
        caption = f"Test folds of {dataset}: {_BAND}"
        return picture(all_axes[0].figure, f"sweep-{series.name}-{view.slug(dataset)}", caption)


def _tick_labels(places: np.ndarray, values: Sequence[Any]) -> list[str]:
    """Return a label for each tick, which is empty where it would overlap the one before."""
    letters = (_PANEL_WIDTH - _LEFT - _RIGHT) / LETTER
    labels = []
    free_from = -np.inf
    for place, text in zip(letters * places / np.ptp(places), map(value_text, values), strict=True):
        fits = place - len(text) / 2 >= free_from
        labels.append(text if fits else "")
        free_from = place + len(text) / 2 + 1 if fits else free_from
    return labels
