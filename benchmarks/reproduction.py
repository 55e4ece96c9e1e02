"""The tables of docs/reproduction.md: python -m benchmarks.reproduction PUBLISHED_CSV SWEEP_FOLDER ...

The CSV has the columns protocol, dataset, metric, method and mean. Oracle figures are read from the stored
curves, by the rule of selection=oracle.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from mlcll.experiment.curves import oracle_choice
from mlcll.metrics.formulas import METRICS
from mlcll.report.grid import make_grids
from mlcll.report.markup import render
from mlcll.report.tables import Entry, Table, metric_title
from mlcll.store import Record, Store

_PUBLISHED_METRICS = ("average_precision", *METRICS[:4])


def _cell(record: Record, metric: str, published: float | None) -> Entry:
    figures = [published, np.mean([fold[metric] for fold in record.folds])]
    if record.curves:
        choices = enumerate(oracle_choice(np.array(record.curves["average_precision"], dtype=float)))
        figures.append(np.mean([record.curves[metric][rate][fold][epoch] for fold, (rate, epoch) in choices]))
    return Entry(" / ".join("n/a" if value is None else f"{value:.3f}".lstrip("0") for value in figures))


def main(published_csv: str, *folders: str) -> None:
    with open(published_csv, newline="") as file:
        published = {
            (r["protocol"], r["dataset"], r["method"], r["metric"]): float(r["mean"]) for r in csv.DictReader(file)
        }
    for grid in (grid for folder in folders for grid in make_grids(Store(Path(folder)).records())):
        for dataset, cells in grid.rows.items():
            rows = []
            for column in filter(cells.__contains__, grid.columns):
                record = cells[column].records[0]
                figures = {
                    name: published.get((record.annotation, dataset, column, name)) for name in _PUBLISHED_METRICS
                }
                if any(figures.values()):
                    rows.append([Entry(column), *(_cell(record, name, value) for name, value in figures.items())])
            table = Table("", ["Method", *map(metric_title, _PUBLISHED_METRICS)], rows)
            print(f"### {dataset}: {grid.title}\n\n{render('table.md', table=table)}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
