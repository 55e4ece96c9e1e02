"""Writing the whole report from a folder of records."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlcll.core.errors import file_error, require_choice
from mlcll.core.files import atomic_file, write_csv, write_text
from mlcll.metrics.formulas import METRICS
from mlcll.report.figures import curve_figure
from mlcll.report.grid import Grid, make_grids
from mlcll.report.markup import render
from mlcll.report.statistics import TESTS
from mlcll.report.tables import Section, make_section
from mlcll.store import Store


def _reference(grid: Grid, against: str | None) -> str | None:
    return grid.find(against) if against else grid.find("gdf") or next(reversed(grid.contenders), None)


def _csv_rows(grids: Sequence[Grid], against: str | None) -> Iterator[list[object]]:
    yield ["task", "dataset", "method", "metric", "mean", "std", "seeds", "best", "reference", *TESTS]
    for grid in grids:
        reference = _reference(grid, against)
        for dataset, cells in grid.rows.items():
            for metric in METRICS:
                best = grid.best(dataset, metric)
                for column in filter(cells.__contains__, grid.columns):
                    outcomes = [reference and grid.outcome(dataset, column, metric, reference, test) for test in TESTS]
                    figures = *cells[column].summary(metric), len(cells[column].records), column in best
                    yield [grid.title, dataset, column, metric, *figures, reference, *outcomes]


def _write_figures(grids: Sequence[Grid], folder: Path) -> list[tuple[str, bytes]]:
    figures, paths = [], set()
    for grid in grids:
        for dataset, cells in grid.rows.items():
            title = f"{dataset} ({grid.title})"
            if image := curve_figure(title, {column: cells[column] for column in grid.columns if column in cells}):
                figures.append((title, image))
                path = folder / f"curves-{len(figures)}-{re.sub(r'[^A-Za-z0-9]+', '_', dataset)[:80]}.png"
                paths.add(path)
                with atomic_file(path, "wb") as file:
                    file.write(image)
    for outdated in set(folder.glob("curves-*.png")) - paths:
        outdated.unlink()
    return figures


def write_report(folder: Path, against: str | None = None, test: str = "paired") -> Path:
    """Returns the HTML page. The tests compare every column with `against`, by default gdf."""
    require_choice("test", test, TESTS)
    store, out = Store(folder), folder / "report"
    if not any(folder.rglob("jobs/*.json")):
        raise file_error(folder, "holds no job records; give the output_dir of a run or a sweep")
    with store.lock("report"):
        records = store.records()
        grids = make_grids(records)
        if against and not any(grid.find(against) for grid in grids):
            require_choice("method", against, dict.fromkeys(column for grid in grids for column in grid.columns))
        sections = [make_section(grid, _reference(grid, against), test) for grid in grids]
        if missing := store.missing_datasets():
            sections.append(Section("Missing datasets", [f"{name} could not be had." for name in missing], []))
        raised = [f"{r.dataset}, {r.method}, seed {r.seed}: {message}." for r in records for message in r.warnings]
        sections += [Section("Warnings", raised, [])] * bool(raised)
        write_text(out / "report.md", render("report.md", sections=sections))
        write_text(out / "tables.tex", render("tables.tex", sections=sections))
        write_csv(out / "tables.csv", _csv_rows(grids, against))
        write_text(out / "report.html", render("report.html", sections=sections, figures=_write_figures(grids, out)))
    return out / "report.html"
