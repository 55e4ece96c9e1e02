"""Tables and a figure that compare kinds of judgement, and methods, at equal numbers of judgements."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlcll.report.canvas import COLOURS, MARKERS, Picture, picture
from mlcll.report.figures import panels
from mlcll.report.grid import ABSENT, Grid
from mlcll.report.naming import annotation_of, higher_is_better, split_of, task_name
from mlcll.report.tables import Entry, Table, metric_caption
from mlcll.report.view import View
from mlcll.store.identity import digest

_KINDS = {"top15": "marks", "single_positive": "named labels", "questions": "answers", "whole_rows": "whole rows"}
_PLOTTED = ("average_precision", "micro_f1")
_DASHES = ("-", "--", ":", "-.")

Line = tuple[str, str]  # a kind of judgement, and a method's column


@dataclass(frozen=True)
class Budgets:
    """The grids of one split, by kind of judgement and then by budget."""

    view: View
    name: str
    grids: dict[str, dict[int, Grid]]

    @cached_property
    def budgets(self) -> list[int]:
        return sorted({budget for by_budget in self.grids.values() for budget in by_budget})

    @cached_property
    def datasets(self) -> list[str]:
        """The datasets that every grid has. Only means over the same datasets can be compared."""
        all_grids = [grid for by_budget in self.grids.values() for grid in by_budget.values()]
        return [name for name in all_grids[0].rows if all(name in grid.rows for grid in all_grids)]

    @cached_property
    def means(self) -> dict[str, dict[Line, np.ndarray]]:
        """The means at each budget, by metric and line. A metric that no line has is left out."""
        by_metric = {metric: self._means_of(metric) for metric in self.view.metrics}
        return {metric: lines for metric, lines in by_metric.items() if lines}

    def _means_of(self, metric: str) -> dict[Line, np.ndarray]:
        """Return each line's mean over the datasets at each budget, with NaN where a dataset is missing."""
        means = defaultdict[Line, np.ndarray](lambda: np.full(len(self.budgets), np.nan))
        for kind, by_budget in self.grids.items():
            for budget, grid in by_budget.items():
                rows = [grid.measured(dataset, metric) for dataset in self.datasets]
                for column in grid.contenders:
                    if all(column in row for row in rows):
                        mean = np.mean([row[column].summary(metric)[0] for row in rows])
                        means[kind, column][self.budgets.index(budget)] = mean
        return dict(means)

    @property
    def note(self) -> str:
        counting = "A budget counts a whole dataset's simulated judgements, and a whole row is one for each label."
        return f"Means over {', '.join(self.datasets)}. {counting}"

    def tables(self) -> Iterator[Table]:
        """Yield a table for each metric, with the best mean at each budget in bold."""
        header = ["kind", "method", *map(str, self.budgets)]
        for metric, lines in self.means.items():
            sign = 1 if higher_is_better(metric) else -1
            best = np.fmax.reduce([sign * means.round(3) for means in lines.values()])
            rows = []
            for (kind, column), means in lines.items():
                entries = [
                    Entry(ABSENT if np.isnan(mean) else f"{mean:.3f}", bold=bool(sign * mean == top))
                    for mean, top in zip(means.round(3), best, strict=True)
                ]
                rows.append([Entry(kind), Entry(column), *entries])
            caption = f"{metric_caption(self.view, metric)}, by the number of judgements"
            yield Table(f"{self.name}-{metric}", caption, header, rows, self.note)

    def _styles(self, lines: Sequence[Line]) -> dict[str, dict[str, Any]]:
        """Return each line's style by its legend entry. The colour shows the kind, and the dashes the method."""
        kinds = list(self.grids)
        styles = {}
        for kind, column in lines:
            columns = [other_column for other_kind, other_column in lines if other_kind == kind]
            auto_first = sorted(columns, key=lambda title: title != "auto")
            place = auto_first.index(column)
            styles[f"{kind}, {column}"] = {
                "linestyle": _DASHES[place % len(_DASHES)],
                "marker": MARKERS[place % len(MARKERS)],
                "color": COLOURS[kinds.index(kind) % len(COLOURS)],
            }
        return styles

    def figure(self) -> Picture | None:
        """Plot the means against the budget. Return None if none of the plotted metrics was measured."""
        metrics = [metric for metric in self.view.named_metrics or _PLOTTED if metric in self.means]
        if not metrics:
            return None
        styles = self._styles(list(self.means[metrics[0]]))
        titles = [self.view.metrics[metric] for metric in metrics]
        with panels(titles, "judgements", styles) as all_axes:
            for axes, metric in zip(all_axes, metrics, strict=True):
                for (kind, column), means in self.means[metric].items():
                    axes.plot(self.budgets, means, **styles.get(f"{kind}, {column}", {}))
                axes.set_xscale("log")
                axes.minorticks_off()
                axes.set_xticks(self.budgets, map(str, self.budgets))
            return picture(all_axes[0].figure, self.name, self.note.removesuffix("."))


def find_budgets(grids: Sequence[Grid], view: View) -> Iterator[Budgets]:
    """Group the grids that have a budget by their split and their number of labels, and yield each group."""
    groups: dict[str, dict[str, dict[int, Grid]]] = defaultdict(lambda: defaultdict(dict))
    for grid in grids:
        record = grid.example
        annotation = annotation_of(record)
        if annotation["budget"]:
            split = split_of(record)
            _, *other_settings = task_name(record, "budget", "labels", *split).split("-")
            kind = " ".join([_KINDS.get(record.annotation, record.annotation), *other_settings])
            groups[digest(annotation["labels"], split)][kind][annotation["budget"]] = grid
    for key, by_kind in groups.items():
        name = f"budget-{key[:6]}" if len(groups) > 1 else "budget"
        budgets = Budgets(view, name, by_kind)
        if budgets.datasets:
            yield budgets
