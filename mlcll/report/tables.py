"""The report's tables, before any markup."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import listed
from mlcll.report.grid import ABSENT, Cell, Grid
from mlcll.report.naming import counted, higher_is_better, repeats_text, setting_text, slug, value_text
from mlcll.report.published import published, source
from mlcll.report.series import Series
from mlcll.report.statistics import LEVEL, TESTS
from mlcll.report.view import View
from mlcll.store import Record
from mlcll.store.identity import dotted, without_tuned

_SYMBOLS = {"win": "•", "loss": "∘"}


@dataclass(frozen=True)
class Entry:
    text: str
    bold: bool = False
    symbol: str = ""


@dataclass(frozen=True)
class Table:
    name: str  # of its file and its LaTeX label
    caption: str
    header: list[str]
    rows: list[list[Entry]]
    legend: str = ""  # the notes that let the table be read on its own


def metric_caption(view: View, metric: str) -> str:
    return f"{view.metrics[metric]} ({'higher' if higher_is_better(metric) else 'lower'} is better)"


def _floor_note(places: Sequence[str]) -> str:
    return f". No method beats the floor on {listed(places)}" if places else ""


def _entries(grid: Grid, dataset: str, metric: str, columns: Sequence[str]) -> Iterator[Entry]:
    cells = grid.rows[dataset]
    best = grid.best(dataset, metric)
    for column in columns:
        symbol = _SYMBOLS.get(grid.outcome(dataset, column, metric, grid.view.test) or "", "")
        yield Entry(cells[column].text(metric) if column in cells else ABSENT, column in best, symbol)


def legend(*grids: Grid) -> list[str]:
    """Return the notes that explain these grids' tables, without repeats."""
    return list(dict.fromkeys(note for grid in grids for note in _notes(grid)))


def set_notes(records: Iterable[Record]) -> list[str]:
    """Return a note on the methods that predict other label sets for Hamming loss than for F1, if there are any."""
    methods = dict.fromkeys(record.method for record in records if record.folds[0].get("hamming_sets"))
    note = f"For {listed(methods)}, Hamming loss is on the sets that aim at it, and F1 on the default ones."
    return [note] if methods else []


def _setting_notes(grid: Grid) -> list[str]:
    """Return sentences that give the settings which the user chose and which no column's title shows."""
    columns_by_text: dict[str, list[str]] = defaultdict(list)
    for cells in grid.rows.values():
        for column, cell in cells.items():
            record = cell.records[0]
            settings = dotted(record.settings["method"], "method.")
            chosen = without_tuned(record.chosen, record.settings["method"].get("choose") or ())
            texts = [setting_text(key, settings[key]) for key in chosen if key in settings and key != "method.name"]
            in_title = grid.view.column_of[record.config_id].original_title.split()
            if unshown := ", ".join(text for text in texts if text not in in_title):
                columns_by_text[unshown].append(column)
    return [f"{listed(dict.fromkeys(columns))} ran with {text}." for text, columns in columns_by_text.items()]


def _notes(grid: Grid) -> list[str]:
    notes = ["The best method is in bold. The floor uses no features, and an oracle saw true labels."]
    if grid.reference and len(grid.columns) > 1:
        notes.append(f"Where {grid.reference} is significantly better (at {LEVEL}) a cell has •, and where worse, ∘.")
    splits: dict[str, list[str]] = defaultdict(list)
    for dataset, cells in grid.rows.items():
        splits[max(repeats_text(cell.records[0]) for cell in cells.values())].append(dataset)
    notes += set_notes(cell.records[0] for cells in grid.rows.values() for cell in cells.values())
    notes += _setting_notes(grid)
    notes += [f"In {listed(datasets)}, {text}." for text, datasets in splits.items() if text]
    return notes + grid.seed_notes()


def _metric_table(grid: Grid, metric: str) -> Table:
    rows = [[Entry(dataset), *_entries(grid, dataset, metric, grid.columns)] for dataset in grid.rows]
    header = ["dataset", *grid.columns]
    below_floor = [dataset for dataset in grid.rows if grid.is_below_floor(dataset, metric)]
    caption = metric_caption(grid.view, metric) + _floor_note(below_floor)
    return Table(f"{grid.name}-{metric}", caption, header, rows, " ".join(legend(grid)))


def _win_table(grid: Grid, test: str) -> Table:
    others = [column for column in grid.columns if column != grid.reference]
    rows = []
    for metric, title in grid.view.metrics.items():
        counts = [Counter(grid.outcome(dataset, column, metric, test) for dataset in grid.rows) for column in others]
        rows.append([Entry(title), *(Entry(f"{count['win']} / {count['tie']} / {count['loss']}") for count in counts)])
    caption = f"Wins / ties / losses of {grid.reference} ({listed(grid.tests_run(test), 3)})"
    return Table(f"{grid.name}-wins_{test}", caption, ["metric", *others], rows)


def _rank_table(grid: Grid) -> Table:
    rows = [
        [Entry(title), *(Entry(f"{rank:.2f}", rank == min(ranks)) for rank in ranks)]
        for metric, title in grid.view.metrics.items()
        if (ranks := grid.mean_ranks(metric).values())
    ]
    caption = "Mean rank over the datasets that all methods have"
    return Table(f"{grid.name}-ranks", caption, ["metric", *grid.contenders], rows)


def _cell_table(grid: Grid, name: str, caption: str, describe: Callable[[Cell], str]) -> Table:
    """Return a table of `describe(cell)`, without the columns in which every text is empty."""
    texts = {dataset: {title: describe(cell) for title, cell in cells.items()} for dataset, cells in grid.rows.items()}
    columns = [column for column in grid.columns if any(row.get(column) for row in texts.values())]
    rows = [[Entry(dataset), *(Entry(row.get(title) or ABSENT) for title in columns)] for dataset, row in texts.items()]
    return Table(f"{grid.name}-{name}", caption, ["dataset", *columns], rows if columns else [])


def _seconds(cell: Cell) -> str:
    seconds = np.mean([record.seconds for record in cell.records])
    return f"{seconds:.2f}" if seconds < 10 else f"{seconds:.0f}"


def choices(cell: Cell) -> dict[str, Counter[str]]:
    """Count how many folds took each value, for the learning rate and for each setting that was tuned per fold."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for record in cell.records:
        for fold in record.folds:
            chosen = {"lr": fold["lr"]} | (fold.get("tuned") or {})
            for key, value in chosen.items():
                if value is not None:
                    counts[key][value_text(value)] += 1
    return counts


def _commonest_choices(cell: Cell) -> str:
    texts = []
    for key, counts in choices(cell).items():
        value, count = counts.most_common(1)[0]
        texts.append(f"{setting_text(key, value)} ({count}/{counts.total()})")
    return ", ".join(texts)


def _published_table(grid: Grid, metric: str) -> Table:
    in_paper = {
        (dataset, column): theirs[metric]
        for dataset, cells in grid.rows.items()
        for column, cell in cells.items()
        if metric in (theirs := published(cell.records[0]))
    }
    columns = [column for column in grid.columns if any((dataset, column) in in_paper for dataset in grid.rows)]
    rows = []
    for dataset in dict.fromkeys(dataset for dataset, _ in in_paper):
        ours = (Entry(entry.text) for entry in _entries(grid, dataset, metric, columns))
        pairs = (in_paper.get((dataset, column)) for column in columns)
        paper = (Entry("{:.3f} ± {:.3f}".format(*pair) if pair else ABSENT) for pair in pairs)
        rows += [[Entry(dataset), Entry("ours"), *ours], [Entry(""), Entry("published"), *paper]]
    caption = f"{metric_caption(grid.view, metric)}, beside {source()}"
    note = "The authors' program keeps the epoch that is best on the test fold, as selection=oracle does."
    return Table(f"{grid.name}-{metric}-published", caption, ["dataset", "source", *columns], rows, note)


def grid_tables(grid: Grid) -> list[Table]:
    measured = [metric for metric in grid.view.metrics if any(grid.measured(dataset, metric) for dataset in grid.rows)]
    tables = [_metric_table(grid, metric) for metric in measured]
    tables += [_published_table(grid, metric) for metric in measured]
    if grid.reference and len(grid.columns) > 1:
        tables += [_win_table(grid, test) for test in TESTS]
    folds = counted(len(grid.example.folds), "fold")
    tables += [
        _rank_table(grid),
        _cell_table(grid, "seconds", f"Seconds to train, select and score {folds}, averaged over seeds", _seconds),
        _cell_table(grid, "settings", "The commonest settings, and how many folds took each", _commonest_choices),
    ]
    return [table for table in tables if table.rows]


def series_tables(series: Series, view: View) -> Iterator[Table]:
    """Yield a table of the view's first metric for each dataset. The figure shows the other metrics."""
    metric = next(iter(view.metrics))
    for dataset, points in series.rows.items():
        columns = [column.title for column in view.columns if any(column.title in cells for cells in points.values())]
        rows = [
            [Entry(value_text(value)), *_entries(series.grids[value], dataset, metric, columns)] for value in points
        ]
        below = [
            f"{series.axis} {value_text(point)}"
            for point in points
            if series.grids[point].is_below_floor(dataset, metric)
        ]
        caption = f"{metric_caption(view, metric)} on {dataset}{_floor_note(below)}"
        note = " ".join(legend(*(series.grids[value] for value in points)))
        yield Table(f"{series.name}-{view.slug(dataset)}-{metric}", caption, [series.axis, *columns], rows, note)


def overview_tables(grids: Sequence[Grid], view: View) -> Iterator[Table]:
    """Yield a table for each method that was run under several annotations.

    It shows the view's first metric, with a row for each annotation and a column for each dataset.
    """
    metric = next(iter(view.metrics))
    datasets = list(dict.fromkeys(dataset for grid in grids for dataset in grid.rows))
    for column in view.columns:
        rows = []
        for grid in grids:
            if column.title not in grid.contenders:
                continue
            cells = (grid.measured(dataset, metric).get(column.title) for dataset in datasets)
            means = np.array([cell.summary(metric)[0] if cell else np.nan for cell in cells])
            texts = (ABSENT if np.isnan(value) else f"{value:.3f}" for value in (*means, means.mean()))
            rows.append([Entry(grid.title), *map(Entry, texts)])
        if len(rows) > 1:
            name = f"all-{slug(column.original_title)}-{metric}"
            caption = f"{metric_caption(view, metric)} of {column.title}"
            yield Table(name, caption, ["annotation", *datasets, "mean"], rows)
