"""Records arranged as the paper arranges them: datasets down, methods across."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlcll.core.errors import listed
from mlcll.metrics.formulas import HIGHER_IS_BETTER
from mlcll.report.naming import FLOOR, column_titles, task_title
from mlcll.report.statistics import SEEDS_FOR_A_SEED_TEST, compare, mean_and_std
from mlcll.store import Record

_PAPER_ORDER = (FLOOR, "mlknn", "lift", "fpml", "pml_lrs", "luw", "bce", "mae", "gdf")
CEILING = "supervised"


@dataclass(frozen=True)
class Cell:
    """One configuration on one task: a record per seed."""

    records: Sequence[Record]

    def by_seed(self, metric: str) -> dict[int, np.ndarray]:
        return {r.seed: np.array([fold[metric] for fold in r.folds]) for r in self.records}

    def summary(self, metric: str) -> tuple[float, float]:
        """The mean, and the standard deviation over folds, each averaged over seeds."""
        mean, std = np.mean([mean_and_std(folds) for folds in self.by_seed(metric).values()], axis=0)
        return float(mean), float(std)

    def badness(self, metric: str) -> float:
        """Lower is better, at the precision that tables show."""
        return round(self.summary(metric)[0], 3) * (-1 if metric in HIGHER_IS_BETTER else 1)


@dataclass(frozen=True)
class Grid:
    """All datasets under one annotation and split."""

    title: str
    rows: dict[str, dict[str, Cell]]  # by dataset, then by column

    @cached_property
    def _examples(self) -> dict[str, Record]:
        return {column: cell.records[0] for row in self.rows.values() for column, cell in row.items()}

    @cached_property
    def columns(self) -> list[str]:
        def place(column: str) -> tuple[bool, int, str]:
            method = self._examples[column].method
            return method == CEILING, (*_PAPER_ORDER, method).index(method), column

        return sorted(self._examples, key=place)

    @cached_property
    def contenders(self) -> list[str]:
        """The columns that compete. Oracle ones do so only where no trained method was selected honestly."""
        methods = {c: r for c, r in self._examples.items() if r.method not in (FLOOR, CEILING)}
        has_honest = any(r.model and r.selection != "oracle" for r in methods.values())
        return [c for c in self.columns if c in methods and not (has_honest and methods[c].selection == "oracle")]

    def find(self, name: str) -> str | None:
        """The column of that title, else the first of that method."""
        return (
            name if name in self.columns else next((c for c in self.columns if self._examples[c].method == name), None)
        )

    def best(self, dataset: str, metric: str) -> set[str]:
        badness = {c: cell.badness(metric) for c, cell in self.rows[dataset].items() if c in self.contenders}
        return {column for column, value in badness.items() if value == min(badness.values())}

    def outcome(self, dataset: str, column: str, metric: str, reference: str, test: str) -> str | None:
        """The reference's "win", "tie" or "loss" against a column."""
        row = self.rows[dataset]
        if column == reference or column not in row or reference not in row:
            return None
        n_folds = row[column].records[0].settings["folds"]
        verdict = compare(row[reference].by_seed(metric), row[column].by_seed(metric), n_folds, test)
        if verdict in (None, "tie"):
            return verdict
        return "win" if (verdict == "higher") == (metric in HIGHER_IS_BETTER) else "loss"

    def mean_ranks(self, metric: str) -> dict[str, float]:
        """Over the datasets that every contender has. Ties share their ranks."""
        complete = [row for row in self.rows.values() if set(self.contenders) <= set(row)]
        if not complete or not self.contenders:
            return {}
        values = np.array([[row[column].badness(metric) for column in self.contenders] for row in complete])
        others, own = values[:, None, :], values[:, :, None]
        ranks = (others < own).sum(-1) + ((others == own).sum(-1) + 1) / 2
        return dict(zip(self.contenders, ranks.mean(0).tolist(), strict=True))

    def seed_notes(self, reference: str | None, test: str) -> list[str]:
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
        shared = {own & seeds.get((d, reference or ""), frozenset()) for (d, c), own in seeds.items() if c != reference}
        if any(len(common) >= SEEDS_FOR_A_SEED_TEST for common in shared):
            notes.append(
                f"Where two methods share {SEEDS_FOR_A_SEED_TEST} or more seeds, the test pairs their seed means."
            )
        if draws := sorted({min(common) for common in shared if 0 < len(common) < SEEDS_FOR_A_SEED_TEST}):
            kind = "Nadeau-Bengio corrected t-test" if test == "corrected" else "paired t-test"
            notes.append(
                f"With fewer than {SEEDS_FOR_A_SEED_TEST} seeds, the {kind} compares the folds of seed "
                f"{', '.join(map(str, draws))}, and holds for that draw of complementary labels only."
            )
        return notes


def make_grids(records: Sequence[Record]) -> list[Grid]:
    by_title: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_title[task_title(record)].append(record)
    return [_grid(title, own) for title, own in sorted(by_title.items())]


def _grid(title: str, records: Sequence[Record]) -> Grid:
    titles = column_titles(records)
    namesakes = Counter(name for name, _ in {(record.dataset, record.task_id) for record in records})
    rows: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        dataset = record.dataset + f" #{record.task_id[:6]}" * (namesakes[record.dataset] > 1)
        rows[dataset][titles[record.config_id]].append(record)
    return Grid(title, {dataset: {c: Cell(own) for c, own in row.items()} for dataset, row in rows.items()})
