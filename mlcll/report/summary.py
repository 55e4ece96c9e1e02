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
    "oracle": "oracle: rate and epoch were picked on the test fold's true labels, so these figures are optimistic",
    "fixed": "Fixed rate",
    "complementary": "Rate chosen on held-out {}",
}


def _metrics(cells: Sequence[Cell]) -> list[str]:
    """The mean over labels stands beside the mean over rows."""
    names = [own for name in METRICS for own in ([name, OVER_LABELS] if name == "average_precision" else [name])]
    return [name for name in names if any(cell.has(name) for cell in cells)]


def _selection_notes(record: Record) -> list[str]:
    chosen = {
        key: ", ".join(f"{value} in {counted(count, 'fold')}" for value, count in own.most_common())
        for key, own in choices(Cell([record])).items()
    }
    rates = chosen.pop("lr", None)
    notes = [f"{key} chosen in each fold: {text}." for key, text in chosen.items()]
    if rates:
        evidence = _HELD_OUT.get(record.settings["annotation"].get("kind"), "complementary labels")
        return [f"{_HOW_CHOSEN.get(record.selection, 'Rate').format(evidence)}: {rates}.", *notes]
    if record.selection == "oracle":
        return ["oracle: this method was given the true labels of its training rows.", *notes]
    return notes


def run_summary(records: Sequence[Record]) -> str:
    """The first record is the run's own; any others are shown beside it."""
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
    """One table, with a row for each task and configuration. A record that is given twice counts once."""
    grids = make_grids(list({record.job_id: record for record in records}.values()))
    tasks = [{"annotation": grid.example.annotation} | departures(grid.example) for grid in grids]
    varied = [{key: own for key, own in task.items() if any(t.get(key) != own for t in tasks)} for task in tasks]
    cells = {
        (dataset, " ".join(f"{key}={value_text(own)}" for key, own in task.items()) or "defaults", column): cell
        for grid, task in zip(grids, varied, strict=True)
        for dataset, row in grid.rows.items()
        for column, cell in row.items()
    }
    metrics = _metrics(list(cells.values()))
    rows = [["dataset", "task", "method", "seeds", *metrics]]
    for names, cell in sorted(cells.items(), key=lambda item: item[0][0]):
        rows.append([*map(one_line, names), str(len(cell.records)), *map(cell.text, metrics)])
    if len(grids) == 1:
        return f"{one_line(grids[0].title)}; {_LEGEND}\n{aligned([[row[0], *row[2:]] for row in rows])}"
    return f"Simulated annotation; {_LEGEND}\n{aligned(rows)}"
