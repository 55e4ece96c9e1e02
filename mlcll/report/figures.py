"""The paper's Figures 2 and 3: each metric against the epoch."""

import io
import warnings
from collections.abc import Mapping

import numpy as np

from mlcll.metrics.formulas import METRICS
from mlcll.report.grid import Cell
from mlcll.report.naming import FLOOR
from mlcll.report.tables import metric_title

_PANELS = (*METRICS[:5], "training_loss")


def _mean_and_band(cell: Cell, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each fold follows the rate that was chosen for it."""
    per_seed = []
    for record in cell.records:
        rates = record.settings["method"]["training"]["rates"]
        folds = np.array([record.curves[name][rates.index(f["lr"])][f["fold"]] for f in record.folds], dtype=float)
        per_seed.append([folds.mean(0), folds.std(0, ddof=min(1, len(folds) - 1))])
    mean, band = np.mean(per_seed, axis=0)
    return mean, band


def curve_figure(title: str, cells: Mapping[str, Cell]) -> bytes | None:
    """A PNG image for one dataset, or None if no method has curves."""
    trained = {column: cell for column, cell in cells.items() if all(record.curves for record in cell.records)}
    if not trained:
        return None
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Names are users' text: no mathematics in them, and no complaint about a missing glyph.
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(11, 5.8), dpi=100, layout="constrained")
        panels = figure.subplots(2, 3).ravel()
        for axes, name in zip(panels, _PANELS, strict=True):
            for column, cell in trained.items():
                mean, band = _mean_and_band(cell, name)
                epochs = np.arange(1, len(mean) + 1)
                (line,) = axes.plot(epochs, mean, label=column, linewidth=1.4, marker="o" if len(mean) == 1 else None)
                axes.fill_between(epochs, mean - band, mean + band, color=line.get_color(), alpha=0.15, linewidth=0)
            if FLOOR in cells and name in METRICS:
                axes.axhline(cells[FLOOR].summary(name)[0], color="0.3", linestyle="--", linewidth=1, label=FLOOR)
            axes.set(title=metric_title(name), xlabel="epoch")
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"{title}: mean over folds, with a band of one standard deviation")
        figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=6, frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()
