"""What the same number of judgements buys, by their kind and by method."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Budgets:
    """Grids of one split, by kind of judgement and then by budget."""

    view: View
    name: str
    grids: dict[str, dict[int, Grid]]

    @property
    def budgets(self) -> list[int]:
        return sorted({budget for own in self.grids.values() for budget in own})

    @property
    def datasets(self) -> list[str]:
        """Those that every grid has, so that the means compare."""
        every = [grid for own in self.grids.values() for grid in own.values()]
        return [name for name in every[0].rows if all(name in grid.rows for grid in every)]

    def means(self, metric: str) -> dict[tuple[str, str], np.ndarray]:
        """By kind and method: for each budget the mean over the datasets, or NaN."""
        means = defaultdict[tuple[str, str], np.ndarray](lambda: np.full(len(self.budgets), np.nan))
        for kind, grids in self.grids.items():
            for budget, grid in grids.items():
                for column in grid.contenders:
                    cells = [grid.measured(dataset, metric).get(column) for dataset in self.datasets]
                    if all(cells):
                        mean = np.mean([cell.summary(metric)[0] for cell in cells if cell])
                        means[kind, column][self.budgets.index(budget)] = mean
        return means

    @property
    def note(self) -> str:
        counting = "A budget counts a whole dataset's simulated judgements, and a whole row is one for each label."
        return f"Means over {', '.join(self.datasets)}. {counting}"

    def tables(self) -> Iterator[Table]:
        for metric in (own for own in self.view.metrics if self.means(own)):
            means = self.means(metric)
            sign = 1 if higher_is_better(metric) else -1
            best = np.fmax.reduce([sign * own.round(3) for own in means.values()])
            rows = [
                [*map(Entry, names)]
                + [
                    Entry(ABSENT if np.isnan(value) else f"{value:.3f}", bool(sign * value == top))
                    for value, top in zip(values.round(3), best, strict=True)
                ]
                for names, values in means.items()
            ]
            header = ["kind", "method", *map(str, self.budgets)]
            caption = f"{metric_caption(self.view, metric)}, by the number of judgements"
            yield Table(f"{self.name}-{metric}", caption, header, rows, self.note)

    def figure(self) -> Picture | None:
        metrics = [own for own in self.view.named_metrics or _PLOTTED if own in self.view.metrics and self.means(own)]
        if not metrics:
            return None
        lines = list(self.means(metrics[0]))
        kinds = list(self.grids)
        styles = {}
        for kind, column in lines:
            place = sorted((own for its, own in lines if its == kind), key=lambda own: own != "auto").index(column)
            style = {"linestyle": _DASHES[place % len(_DASHES)], "marker": MARKERS[place % len(MARKERS)]}
            styles[f"{kind}, {column}"] = style | {"color": COLOURS[kinds.index(kind) % len(COLOURS)]}
        titles = [self.view.metrics[metric] for metric in metrics]
        with panels(titles, "judgements", styles) as each:
            for axes, metric in zip(each, metrics, strict=True):
                for (kind, column), values in self.means(metric).items():
                    axes.plot(self.budgets, values, **styles.get(f"{kind}, {column}", {}))
                axes.set_xscale("log")
                axes.minorticks_off()
                axes.set_xticks(self.budgets, map(str, self.budgets))
            return picture(each[0].figure, self.name, self.note.removesuffix("."))


def find_budgets(grids: Sequence[Grid], view: View) -> Iterator[Budgets]:
    """Wherever annotations with a budget share their split and their number of labels."""
    groups: dict[str, dict[str, dict[int, Grid]]] = defaultdict(lambda: defaultdict(dict))
    for grid in grids:
        record = grid.example
        own = annotation_of(grid.example)
        if own["budget"]:
            _, *others = task_name(record, "budget", "labels", *split_of(record)).split("-")
            kind = " ".join([_KINDS.get(record.annotation, record.annotation), *others])
            groups[digest(own["labels"], split_of(record))][kind][own["budget"]] = grid
    for key, own in groups.items():
        if (budgets := Budgets(view, "budget" + f"-{key[:6]}" * (len(groups) > 1), own)).datasets:
            yield budgets
