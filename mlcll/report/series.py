"""Grids that differ in one annotation setting alone, which is then an axis."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mlcll.report.grid import Cell, Grid
from mlcll.report.naming import annotation_of, axis_title, in_number_order, split_of, task_name, task_title, value_text
from mlcll.store.identity import digest


@dataclass(frozen=True)
class Series:
    setting: str
    grids: dict[Any, Grid]  # by the setting's value, in rising order

    @property
    def _first(self) -> Grid:
        return next(iter(self.grids.values()))

    @property
    def title(self) -> str:
        return f"{task_title(self._first.example, self.setting)}, by {self.axis}"

    @property
    def name(self) -> str:
        return f"{task_name(self._first.example, self.setting)}-by_{self.setting}"

    @property
    def axis(self) -> str:
        return axis_title(self._first.example, self.setting)

    @property
    def rows(self) -> dict[str, dict[Any, dict[str, Cell]]]:
        """The cells by dataset, value and column, for the datasets that were run at several values."""
        rows: dict[str, dict[Any, dict[str, Cell]]] = defaultdict(dict)
        for value, grid in self.grids.items():
            for dataset, cells in grid.rows.items():
                rows[dataset][value] = cells
        return {dataset: points for dataset, points in rows.items() if len(points) > 1}


def _place(value: Any) -> tuple[float, list[Any]]:
    """Return a sort key that puts numbers in rising order, and other values after them."""
    number = value if isinstance(value, int | float) else float("inf")
    return number, in_number_order(value_text(value))


def find_series(grids: Sequence[Grid]) -> Iterator[Series]:
    """Yield a series for each swept setting. If two are swept, each gives a series for every value of the other."""
    groups: dict[tuple[str, str], dict[Any, Grid]] = defaultdict(dict)
    for grid in grids:
        annotation = annotation_of(grid.example)
        for setting, value in annotation.items():
            others = [value_text(annotation[key]) for key in sorted(annotation) if key != setting]
            by_value = groups[setting, digest(others, split_of(grid.example))]
            by_value.setdefault("all" if value is None else value, grid)
    for (setting, _), by_value in groups.items():
        series = Series(setting, {value: by_value[value] for value in sorted(by_value, key=_place)})
        if series.rows:
            yield series
