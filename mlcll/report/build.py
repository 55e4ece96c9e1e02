"""Writing the whole report from a folder of records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mlcll.core.errors import MlcllError, file_error
from mlcll.core.files import atomic_file, require_own_kind, write_csv
from mlcll.report.budget import find_budgets
from mlcll.report.canvas import Picture
from mlcll.report.figures import curve_figure, series_figure
from mlcll.report.grid import Grid, make_grids
from mlcll.report.markup import render, with_formulas
from mlcll.report.naming import annotation_of
from mlcll.report.published import published
from mlcll.report.rank_diagram import rank_diagram
from mlcll.report.series import find_series
from mlcll.report.statistics import TESTS
from mlcll.report.tables import Table, grid_tables, legend, overview_tables, series_tables
from mlcll.report.view import View, make_view
from mlcll.store import Store

_FIGURES = ("curves-", "sweep-", "ranks-", "budget")  # how the figures' file names start
# Patterns for the files whose names depend on the records, and which can therefore become outdated.
_PERISHABLE = ("tables/*.tex", *(f"{kind}*.{end}" for kind in _FIGURES for end in ("png", "pdf")))


@dataclass(frozen=True)
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Picture] = field(default_factory=list)


def _remarks(grids: Sequence[Grid]) -> Iterator[Section]:
    """Yield a section of the methods' findings about their evidence, and one of their warnings."""
    findings = []
    warnings = []
    for grid in grids:
        task = f" ({grid.title})" if len(grids) > 1 else ""
        for dataset, cells in grid.rows.items():
            for column, cell in cells.items():
                place = f"{dataset}, {column}{task}"
                first = cell.records[0]
                if sentences := first.folds[0].get("findings"):
                    findings.append(f"{place}, seed {first.seed}: {' '.join(sentences)}")
                for record in cell.records:
                    warnings += [f"{place}, seed {record.seed}: {message}." for message in record.warnings]
    yield Section("What methods found out about their evidence, in the first fold", findings)
    yield Section("Warnings", warnings)


def _sections(grids: Sequence[Grid], view: View, missing_datasets: Sequence[str]) -> list[Section]:
    sections = [Section("Every annotation", tables=list(overview_tables(grids, view)))]
    for budgets in find_budgets(grids, view):
        title = "What the same number of judgements buys"
        figures = [budgets.figure()]
        sections.append(Section(title, [budgets.note], list(budgets.tables()), list(filter(None, figures))))
    for series in find_series([grid for grid in grids if not annotation_of(grid.example)["budget"]]):
        figures = [series_figure(series, dataset, view) for dataset in series.rows]
        notes = legend(*series.grids.values())
        tables = list(series_tables(series, view))
        sections.append(Section(series.title, notes, tables, list(filter(None, figures))))
    for grid in grids:
        figures = [rank_diagram(grid, metric) for metric in view.named_metrics or ["average_precision"]]
        figures += [curve_figure(grid, dataset) for dataset in grid.rows]
        sections.append(Section(grid.title, legend(grid), grid_tables(grid), list(filter(None, figures))))
    missing = Section("Missing datasets", [f"{name} could not be had." for name in missing_datasets])
    return [section for section in (*sections, missing, *_remarks(grids)) if section.notes or section.tables]


def _csv_rows(grids: Sequence[Grid]) -> Iterator[list[object]]:
    yield ["task", "dataset", "method", "metric", "mean", "std", "seeds", "best", "reference", *TESTS, "published"]
    for grid in grids:
        for dataset in grid.rows:
            for metric in grid.view.metrics:
                best = grid.best(dataset, metric)
                for column, cell in grid.measured(dataset, metric).items():
                    summary = *cell.summary(metric), len(cell.records), column in best
                    outcomes = [grid.outcome(dataset, column, metric, test) for test in TESTS]
                    paper, _ = published(cell.records[0]).get(metric, (None, None))
                    yield [grid.title, dataset, column, metric, *summary, grid.reference, *outcomes, paper]


def _files(sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    for section in sections:
        for table in section.tables:
            yield f"tables/{table.name}.tex", render("table.tex", section=section, table=table).encode()
        for figure in section.figures:
            yield from ((f"{figure.name}.png", figure.png), (f"{figure.name}.pdf", figure.pdf))
    for name in ("report.md", "tables.tex", "report.tex", "report.html"):
        yield name, render(name, sections=sections).encode()


def _require_earlier_report(folder: Path, files: Iterable[Path]) -> None:
    """Refuse to replace any of these files, unless the folder's tables.csv shows that an earlier report wrote them."""
    header = ",".join(map(str, next(_csv_rows([]))[:4]))
    require_own_kind(folder / "tables.csv", "report", lambda text: text.startswith(header))
    if not (folder / "tables.csv").exists():
        for path in files:
            require_own_kind(path, "report", lambda text: False)


def write_report(
    folder: Path, against: str | None = None, test: str = "paired", out: Path | None = None, **shown: Sequence[str]
) -> Path:
    """Write the report on a folder of records, and return the path of its HTML page.

    The significance tests compare every column with `against`, by default gdf. `shown` goes to `make_view`.
    Outdated tables and figures are removed from `folder`/report, but never from `out`.
    """
    store = Store(folder)
    target = out or folder / "report"
    if not any(folder.rglob("jobs/*.json")):
        raise file_error(folder, "holds no job records; give the output_dir of a run or a sweep")
    with store.lock("report"):
        records = store.records()
        view = make_view(records, against, test, **shown)
        grids = make_grids(records, view)
        if records and not grids:
            raise MlcllError("none of those methods was run on those datasets")
        with with_formulas(shown.get("rename", ())):
            sections = _sections(grids, view, store.missing_datasets())
            files = {target / name: content for name, content in _files(sections)}
        if out:
            _require_earlier_report(out, files)
        write_csv(target / "tables.csv", _csv_rows(grids))
        for path, content in files.items():
            with atomic_file(path, "wb") as file:
                file.write(content)
        if not out:
            existing = {path for pattern in _PERISHABLE for path in target.glob(pattern)}
            for outdated in existing - set(files):
                outdated.unlink()
    return target / "report.html"
