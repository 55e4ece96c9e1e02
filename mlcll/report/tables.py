"""The report's tables, before any markup."""

from collections import Counter
from dataclasses import dataclass

from mlcll.metrics.formulas import HIGHER_IS_BETTER, METRICS
from mlcll.report.grid import Grid
from mlcll.report.statistics import LEVEL, TESTS

_SYMBOLS = {"win": "•", "loss": "∘"}
ABSENT = "n/a"


@dataclass(frozen=True)
class Entry:
    text: str
    bold: bool = False
    symbol: str = ""


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[Entry]]


@dataclass(frozen=True)
class Section:
    title: str
    notes: list[str]
    tables: list[Table]


def metric_title(metric: str) -> str:
    return metric.replace("_", " ").capitalize().replace("f1", "F1")


def _metric_table(grid: Grid, metric: str, reference: str | None, test: str) -> Table:
    rows = []
    for dataset, cells in grid.rows.items():
        best, row = grid.best(dataset, metric), [Entry(dataset)]
        for column in grid.columns:
            text = "{:.3f} ± {:.3f}".format(*cells[column].summary(metric)) if column in cells else ABSENT
            outcome = grid.outcome(dataset, column, metric, reference, test) if reference else None
            row.append(Entry(text, column in best, _SYMBOLS.get(outcome or "", "")))
        rows.append(row)
    direction = "higher" if metric in HIGHER_IS_BETTER else "lower"
    return Table(f"{metric_title(metric)} ({direction} is better)", ["dataset", *grid.columns], rows)


def _win_table(grid: Grid, reference: str, test: str) -> Table:
    others = [column for column in grid.columns if column != reference]
    rows = []
    for metric in METRICS:
        counts = [Counter(grid.outcome(d, column, metric, reference, test) for d in grid.rows) for column in others]
        rows.append([Entry(metric_title(metric)), *(Entry(f"{c['win']} / {c['tie']} / {c['loss']}") for c in counts)])
    name = "paired t-test" if test == "paired" else "Nadeau-Bengio corrected t-test"
    return Table(f"Wins / ties / losses of {reference} ({name})", ["metric", *others], rows)


def _rank_table(grid: Grid) -> Table:
    rows = []
    for metric in METRICS:
        ranks = grid.mean_ranks(metric)
        rows.append(
            [Entry(metric_title(metric)), *(Entry(f"{r:.2f}", r == min(ranks.values())) for r in ranks.values())]
        )
    return Table("Mean rank over the datasets that all methods have", ["metric", *grid.contenders], rows)


def make_section(grid: Grid, reference: str | None, test: str) -> Section:
    tables = [
        _metric_table(grid, metric, reference, test) for metric in ("average_precision", *METRICS[:4], *METRICS[5:])
    ]
    notes = ["The best method is in bold. The floor uses no features; anything marked oracle saw true labels."]
    if reference and len(grid.columns) > 1:
        notes.append(f"Where {reference} is significantly better (at {LEVEL}) a cell has •, and where worse, ∘.")
        tables += [_win_table(grid, reference, kind) for kind in TESTS]
    if grid.mean_ranks(METRICS[0]):
        tables.append(_rank_table(grid))
    return Section(grid.title, notes + grid.seed_notes(reference, test), tables)
