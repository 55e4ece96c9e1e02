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
    """One configuration on one task: a record per seed."""

    records: Sequence[Record]

    def has(self, metric: str) -> bool:
        return all(fold.get(metric) is not None for record in self.records for fold in record.folds)

    def by_seed(self, metric: str) -> dict[int, np.ndarray]:
        return {r.seed: np.array([fold[metric] for fold in r.folds]) for r in self.records}

    def summary(self, metric: str) -> tuple[float, float]:
        """The mean, and the standard deviation over folds, each averaged over seeds."""
        mean, std = np.mean([mean_and_std(folds) for folds in self.by_seed(metric).values()], axis=0)
        return float(mean), float(std)

    def text(self, metric: str) -> str:
        """A given split is one fold, which has no spread."""
        form = "{:.3f}" if self.records[0].settings.get("split") == "given" else "{:.3f} ± {:.3f}"
        return form.format(*self.summary(metric)) if self.has(metric) else ABSENT

    def badness(self, metric: str) -> float:
        """Lower is better, at the precision that tables show."""
        return round(self.summary(metric)[0], 3) * (-1 if higher_is_better(metric) else 1)


@dataclass(frozen=True)
class Grid:
    """All datasets under one annotation and split."""

    view: View
    rows: dict[str, dict[str, Cell]]  # by dataset, then by column, both in the view's order

    @property
    def example(self) -> Record:
        return next(cell.records[0] for row in self.rows.values() for cell in row.values())

    @cached_property
    def title(self) -> str:
        return task_title(self.example)

    @cached_property
    def name(self) -> str:
        return task_name(self.example)

    @cached_property
    def columns(self) -> list[str]:
        return [c.title for c in self.view.columns if any(c.title in row for row in self.rows.values())]

    @cached_property
    def contenders(self) -> list[str]:
        """The columns that compete. Oracle ones do so only where no trained method was selected honestly."""
        examples = {column: cell.records[0] for row in self.rows.values() for column, cell in row.items()}
        methods = {c: r for c, r in examples.items() if r.method not in (FLOOR, CEILING)}
        has_honest = any(r.model and r.selection != "oracle" for r in methods.values())
        return [c for c in self.columns if c in methods and not (has_honest and methods[c].selection == "oracle")]

    @cached_property
    def reference(self) -> str | None:
        """The column that the others are tested against: the one named, else gdf, else the last contender."""
        name = self.view.against or "gdf"
        present = [c for c in self.view.columns if c.title in self.columns]
        found = [c.title for c in present if name == c.own_title] + [c.title for c in present if name in c.names]
        return next(iter(found if self.view.against else found + self.contenders[::-1]), None)

    def measured(self, dataset: str, metric: str) -> dict[str, Cell]:
        return {column: cell for column, cell in self.rows.get(dataset, {}).items() if cell.has(metric)}

    def best(self, dataset: str, metric: str) -> set[str]:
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
        """Those of each pair that is compared."""
        return {
            frozenset({r.seed for r in cell.records} & {r.seed for r in row[self.reference].records})
            for row in self.rows.values()
            for column, cell in row.items()
            if self.reference in row and column != self.reference
        }

    def tests_run(self, test: str) -> list[str]:
        names = {name_of_test(len(own), len(self.example.folds), self._n_folds, test) for own in self._shared_seeds}
        return sorted(names - {""}) or ["no test, for want of folds or seeds"]

    def outcome(self, dataset: str, column: str, metric: str, test: str) -> str | None:
        """The reference's "win", "tie" or "loss" against a column."""
        own = self.rows[dataset].get(column)
        reference = self.rows[dataset].get(self.reference or "")
        if not own or not reference or own is reference or not (own.has(metric) and reference.has(metric)):
            return None
        verdict = compare(reference.by_seed(metric), own.by_seed(metric), self._n_folds, test)
        if verdict in (None, "tie"):
            return verdict
        return "win" if (verdict == "higher") == higher_is_better(metric) else "loss"

    def ranks(self, metric: str) -> np.ndarray:
        """(datasets, contenders), for the datasets that every contender has. Ties share their ranks."""
        rows = (self.measured(dataset, metric) for dataset in self.rows)
        values = [[row[c].badness(metric) for c in self.contenders] for row in rows if set(self.contenders) <= set(row)]
        own = np.reshape(values, (len(values), len(self.contenders), 1))
        return (own.mT < own).sum(-1) + ((own.mT == own).sum(-1) + 1) / 2

    def mean_ranks(self, metric: str) -> dict[str, float]:
        ranks = self.ranks(metric)
        return dict(zip(self.contenders, ranks.mean(0).tolist(), strict=True)) if ranks.size else {}

    def seed_notes(self) -> list[str]:
        """Which seeds the figures and the tests rest on."""
        seeds = {
            (d, c): frozenset(r.seed for r in cell.records) for d, row in self.rows.items() for c, cell in row.items()
        }
        usual = Counter(seeds.values()).most_common(1)[0][0]
        notes = [
            f"Each cell is the mean ± standard deviation over folds, averaged over seeds ({listed(sorted(usual))})."
        ]
        notes += [
            f"{c} on {d} has seeds ({listed(sorted(own))}) instead." for (d, c), own in seeds.items() if own != usual
        ]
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
    view = view or make_view(records)
    by_title: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.config_id in view.column_of and record.dataset in view.datasets:
            by_title[task_title(record)].append(record)
    return [_grid(by_title[title], view) for title in sorted(by_title, key=in_number_order)]


def _row_titles(records: Sequence[Record], view: View) -> dict[tuple[str, str], str]:
    """By dataset and task_id. Tasks that share a dataset's name are told apart by their split, or else by their id."""
    tasks = {(r.dataset, r.task_id): bool(r.settings.get("group_repeats")) for r in records}
    titles = {}
    for (dataset, task_id), grouped in tasks.items():
        namesakes = [own for (name, _), own in tasks.items() if name == dataset]
        split = " (repeats grouped)" * (grouped and not all(namesakes))
        titles[dataset, task_id] = view.datasets[dataset] + split + f" #{task_id[:6]}" * (namesakes.count(grouped) > 1)
    return titles


def _grid(records: Sequence[Record], view: View) -> Grid:
    titles = _row_titles(records, view)
    datasets = list(view.datasets)
    rows: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for r in sorted(
        records, key=lambda r: (datasets.index(r.dataset), view.columns.index(view.column_of[r.config_id]))
    ):
        rows[titles[r.dataset, r.task_id]][view.column_of[r.config_id].title].append(r)
    return Grid(view, {dataset: {c: Cell(own) for c, own in row.items()} for dataset, row in rows.items()})
