"""The short tables that end a run and a multirun."""

from collections.abc import Sequence

from mlcll.core.layout import aligned
from mlcll.metrics.formulas import METRICS
from mlcll.report.grid import Cell, make_grids
from mlcll.report.markup import one_line
from mlcll.report.naming import OVER_LABELS, counted, departures, method_title, repeats_text, task_title, value_text
from mlcll.report.tables import choices, set_notes
from mlcll.store import Record

_LEGEND = "mean ± standard deviation over folds, averaged over seeds"
_HELD_OUT = {"questions": "answers", "rows": "answers", "named": "named labels"}
_HOW_CHOSEN = {
    "oracle": "oracle: the learning rate and epoch were picked on the test fold's true labels, "
    "so these metrics are optimistic",
    "fixed": "Fixed learning rate",
    "complementary": "Learning rate chosen on held-out {}",
}


def _metrics(cells: Sequence[Cell]) -> list[str]:
    """Return the metrics that some cell has. Average precision over labels follows the one over rows."""
    names = list(METRICS)
    names.insert(names.index("average_precision") + 1, OVER_LABELS)
    return [name for name in names if any(cell.has(name) for cell in cells)]


def _selection_notes(record: Record) -> list[str]:
    """Return sentences that say which learning rate and settings were chosen, and how."""
    chosen = {
        key: ", ".join(f"{value} in {counted(count, 'fold')}" for value, count in counts.most_common())
        for key, counts in choices(Cell([record])).items()
    }
    rates = chosen.pop("lr", None)
    notes = [f"{key} chosen in each fold: {text}." for key, text in chosen.items()]
    if rates:
        evidence = _HELD_OUT.get(record.settings["annotation"].get("kind"), "complementary labels")
        return [f"{_HOW_CHOSEN.get(record.selection, 'Learning rate').format(evidence)}: {rates}.", *notes]
    if record.selection == "oracle":
        return ["oracle: this method was given the true labels of its training rows.", *notes]
    return notes


def run_summary(records: Sequence[Record]) -> str:
    """Return the text that ends a training run. The first record is the run's, and any others are shown below it."""
    first = records[0]
    cells = [Cell([record]) for record in records]
    metrics = _metrics(cells)
    rows = [["", *metrics], *([method_title(cell.records[0]), *map(cell.text, metrics)] for cell in cells)]
    size = "{} rows, {} features, {} labels".format(*first.shape)
    parts = f"{first.dataset} ({size})", task_title(first), repeats_text(first), f"seed {first.seed}"
    findings = [f"In the first fold: {sentence}" for sentence in first.folds[0].get("findings") or ()]
    notes = *_selection_notes(first), *set_notes(records), *findings
    return "\n".join([one_line("; ".join(filter(None, parts))), aligned(rows), *notes])


def multirun_summary(records: Sequence[Record]) -> str:
    """Return a table with a row for each task and configuration. A record that is given twice counts once."""
    grids = make_grids(list({record.job_id: record for record in records}.values()))
    tasks = [{"annotation": grid.example.annotation} | departures(grid.example) for grid in grids]
    cells = {}
    for grid, task in zip(grids, tasks, strict=True):
        varied = {key: value for key, value in task.items() if any(other.get(key) != value for other in tasks)}
        task_text = " ".join(f"{key}={value_text(value)}" for key, value in varied.items()) or "defaults"
        for dataset, row in grid.rows.items():
            for column, cell in row.items():
                cells[dataset, task_text, column] = cell
    metrics = _metrics(list(cells.values()))
    rows = [["dataset", "task", "method", "seeds", *metrics]]
    for names, cell in sorted(cells.items(), key=lambda item: item[0][0]):
        rows.append([*map(one_line, names), str(len(cell.records)), *map(cell.text, metrics)])
    if len(grids) == 1:
        without_task = [[row[0], *row[2:]] for row in rows]
        return f"{one_line(grids[0].title)}; {_LEGEND}\n{aligned(without_task)}"
    return f"Simulated annotation; {_LEGEND}\n{aligned(rows)}"
