"""Records arranged as the paper arranges them: datasets down, methods across."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlcll.core.errors import listed
from mlcll.report.naming import CEILING, FLOOR, higher_is_better, in_number_order, task_name, task_title
from mlcll.report.statistics import SEEDS_FOR_A_SEED_TEST, TESTS, compare, mean_and_std, name_of_test
from mlcll.report.view import View, make_view
from mlcll.store import Record

ABSENT = "n/a"


@dataclass(frozen=True)
class Cell:
    """The records of one configuration on one task, one for each seed."""

    records: Sequence[Record]

    @property
    def seeds(self) -> frozenset[int]:
        return frozenset(record.seed for record in self.records)

    def has(self, metric: str) -> bool:
        return all(fold.get(metric) is not None for record in self.records for fold in record.folds)

    def by_seed(self, metric: str) -> dict[int, np.ndarray]:
        return {record.seed: np.array([fold[metric] for fold in record.folds]) for record in self.records}

    def summary(self, metric: str) -> tuple[float, float]:
        """Return the mean and the standard deviation over folds, each averaged over seeds."""
        mean, std = np.mean([mean_and_std(folds) for folds in self.by_seed(metric).values()], axis=0)
        return float(mean), float(std)

    def text(self, metric: str) -> str:
        """Format the metric for a table. A dataset's own split is a single fold, so it has no standard deviation."""
        form = "{:.3f}" if self.records[0].settings.get("split") == "given" else "{:.3f} ± {:.3f}"
        return form.format(*self.summary(metric)) if self.has(metric) else ABSENT

    def badness(self, metric: str) -> float:
        """Return the mean, rounded as tables show it and signed so that lower is better."""
        return round(self.summary(metric)[0], 3) * (-1 if higher_is_better(metric) else 1)


@dataclass(frozen=True)
class Grid:
    """All datasets under one annotation and split."""

    view: View
    rows: dict[str, dict[str, Cell]]  # by dataset, then by column, both in the view's order

    @property
    def example(self) -> Record:
        """Any one of the grid's records, from which the annotation and the split can be read."""
        return next(cell.records[0] for row in self.rows.values() for cell in row.values())

    @cached_property
    def title(self) -> str:
        return task_title(self.example)

    @cached_property
    def name(self) -> str:
        return task_name(self.example)

    @cached_property
    def columns(self) -> list[str]:
        return [column.title for column in self.view.columns if any(column.title in row for row in self.rows.values())]

    @cached_property
    def contenders(self) -> list[str]:
        """The columns that can be best and are ranked: all but the floor and the supervised ceiling.

        Columns with oracle selection compete only if no trained method was selected without the test labels.
        """
        examples = {column: cell.records[0] for row in self.rows.values() for column, cell in row.items()}
        methods = {column: record for column, record in examples.items() if record.method not in (FLOOR, CEILING)}
        if any(record.model and record.selection != "oracle" for record in methods.values()):
            methods = {column: record for column, record in methods.items() if record.selection != "oracle"}
        return [column for column in self.columns if column in methods]

    @cached_property
    def reference(self) -> str | None:
        """The column that the others are tested against: the one named, else gdf, else the last contender."""
        name = self.view.against or "gdf"
        present = [column for column in self.view.columns if column.title in self.columns]
        best_first = [column.title for column in present if name == column.original_title]
        best_first += [column.title for column in present if name in column.names]
        if not self.view.against:
            best_first += reversed(self.contenders)
        return best_first[0] if best_first else None

    def measured(self, dataset: str, metric: str) -> dict[str, Cell]:
        """Return the dataset's cells that have this metric, by column."""
        return {column: cell for column, cell in self.rows.get(dataset, {}).items() if cell.has(metric)}

    def best(self, dataset: str, metric: str) -> set[str]:
        """Return the contenders that have the best mean on this dataset."""
        cells = self.measured(dataset, metric)
        badness = {column: cell.badness(metric) for column, cell in cells.items() if column in self.contenders}
        return {column for column, value in badness.items() if value == min(badness.values())}

    def is_below_floor(self, dataset: str, metric: str) -> bool:
        """Whether even the best method is no better than the floor."""
        cells = self.measured(dataset, metric)
        floors = [cell.badness(metric) for cell in cells.values() if cell.records[0].method == FLOOR]
        return any(cells[column].badness(metric) >= floor for column in self.best(dataset, metric) for floor in floors)

    @property
    def _n_folds(self) -> int:
        return 1 if self.example.settings.get("split") == "given" else self.example.settings["folds"]

    @cached_property
    def _shared_seeds(self) -> set[frozenset[int]]:
        """The distinct sets of seeds that a cell shares with the reference's cell in its row."""
        return {
            cell.seeds & row[self.reference].seeds
            for row in self.rows.values()
            for column, cell in row.items()
            if self.reference in row and column != self.reference
        }

    def tests_run(self, test: str) -> list[str]:
        """Return the names of the significance tests that this grid's folds and seeds allow."""
        names = {name_of_test(len(seeds), len(self.example.folds), self._n_folds, test) for seeds in self._shared_seeds}
        return sorted(names - {""}) or ["not tested, as there are too few folds or seeds"]

    def outcome(self, dataset: str, column: str, metric: str, test: str) -> str | None:
        """Return the reference's "win", "tie" or "loss" against a column, or None if they cannot be compared."""
        cell = self.rows[dataset].get(column)
        reference = self.rows[dataset].get(self.reference or "")
        if not cell or not reference or cell is reference or not (cell.has(metric) and reference.has(metric)):
            return None
        verdict = compare(reference.by_seed(metric), cell.by_seed(metric), self._n_folds, test)
        if verdict in (None, "tie"):
            return verdict
        return "win" if (verdict == "higher") == higher_is_better(metric) else "loss"

    def ranks(self, metric: str) -> np.ndarray:
        """Return (datasets, contenders) ranks, on the datasets that every contender has. Ties get their mean rank."""
        rows = [self.measured(dataset, metric) for dataset in self.rows]
        complete = [row for row in rows if set(self.contenders) <= set(row)]
        values = [[row[column].badness(metric) for column in self.contenders] for row in complete]
        badness = np.reshape(values, (len(complete), len(self.contenders), 1))
        n_better = (badness.mT < badness).sum(-1)
        n_equal = (badness.mT == badness).sum(-1)
        return n_better + (n_equal + 1) / 2

    def mean_ranks(self, metric: str) -> dict[str, float]:
        ranks = self.ranks(metric)
        return dict(zip(self.contenders, ranks.mean(0).tolist(), strict=True)) if ranks.size else {}

    def seed_notes(self) -> list[str]:
        """Return sentences that say which seeds the means and the significance tests are based on."""
        seeds = {(dataset, column): cell.seeds for dataset, row in self.rows.items() for column, cell in row.items()}
        usual = Counter(seeds.values()).most_common(1)[0][0]
        notes = [
            f"Each cell is the mean ± standard deviation over folds, averaged over seeds ({listed(sorted(usual))})."
        ]
        for (dataset, column), cell_seeds in seeds.items():
            if cell_seeds != usual:
                notes.append(f"{column} on {dataset} has seeds ({listed(sorted(cell_seeds))}) instead.")
        shared = self._shared_seeds
        n_folds_run = len(self.example.folds)
        if any(len(common) >= SEEDS_FOR_A_SEED_TEST for common in shared):
            test = name_of_test(SEEDS_FOR_A_SEED_TEST, n_folds_run, self._n_folds, self.view.test)
            notes.append(
                f"Where two methods share {SEEDS_FOR_A_SEED_TEST} or more seeds, they are compared by the {test}."
            )
        draws = sorted({min(common) for common in shared if 0 < len(common) < SEEDS_FOR_A_SEED_TEST})
        if draws and n_folds_run > 1:
            notes.append(
                f"With fewer than {SEEDS_FOR_A_SEED_TEST} seeds, the {TESTS[self.view.test]} compares the folds of "
                f"seed {', '.join(map(str, draws))}, and holds for that draw of the simulated annotation only."
            )
        return notes


def make_grids(records: Sequence[Record], view: View | None = None) -> list[Grid]:
    """Arrange the records that the view shows into grids, one for each annotation and split."""
    view = view or make_view(records)
    by_title: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.config_id in view.column_of and record.dataset in view.datasets:
            by_title[task_title(record)].append(record)
    return [_grid(by_title[title], view) for title in sorted(by_title, key=in_number_order)]


def _row_titles(records: Sequence[Record], view: View) -> dict[tuple[str, str], str]:
    """Return each row's title, by dataset and task_id.

    Tasks that share a dataset's name are told apart by how they split repeated rows, or else by their id.
    """
    tasks = {(record.dataset, record.task_id): bool(record.settings.get("group_repeats")) for record in records}
    titles = {}
    for (dataset, task_id), is_grouped in tasks.items():
        groupings = [grouping for (name, _), grouping in tasks.items() if name == dataset]
        title = view.datasets[dataset]
        if is_grouped and not all(groupings):
            title += " (repeats grouped)"
        if groupings.count(is_grouped) > 1:
            title += f" #{task_id[:6]}"
        titles[dataset, task_id] = title
    return titles


def _grid(records: Sequence[Record], view: View) -> Grid:
    titles = _row_titles(records, view)
    datasets = list(view.datasets)

    def place(record: Record) -> tuple[int, int]:
        return datasets.index(record.dataset), view.columns.index(view.column_of[record.config_id])

    grouped: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=place):
        grouped[titles[record.dataset, record.task_id]][view.column_of[record.config_id].title].append(record)
    rows = {title: {column: Cell(by_seed) for column, by_seed in row.items()} for title, row in grouped.items()}
    return Grid(view, rows)
