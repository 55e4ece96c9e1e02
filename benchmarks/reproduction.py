"""The tables of docs/reproduction.md: python -m benchmarks.reproduction SWEEP_FOLDER ...

Oracle results are read from the stored curves, by the rule of selection=oracle.
"""

import sys
from pathlib import Path

import numpy as np

from mlcll.experiment.curves import oracle_choice
from mlcll.metrics.formulas import METRICS
from mlcll.report.grid import make_grids
from mlcll.report.markup import render
from mlcll.report.naming import metric_title
from mlcll.report.published import published
from mlcll.report.tables import Entry, Table
from mlcll.store import Record, Store

_PUBLISHED_METRICS = ("average_precision", *METRICS[:4])


def _cell(record: Record, metric: str, paper: float) -> Entry:
    values = [paper, np.mean([fold[metric] for fold in record.folds])]
    if record.curves:
        choices = enumerate(oracle_choice(np.array(record.curves["average_precision"], dtype=float)))
        values.append(np.mean([record.curves[metric][rate][fold][epoch] for fold, (rate, epoch) in choices]))
    return Entry(" / ".join(f"{value:.3f}".lstrip("0") for value in values))


def main(*folders: str) -> None:
    for grid in (grid for folder in folders for grid in make_grids(Store(Path(folder)).records())):
        for dataset, cells in grid.rows.items():
            rows = [
                [Entry(column), *(_cell(cell.records[0], name, paper[name][0]) for name in _PUBLISHED_METRICS)]
                for column, cell in cells.items()
                if (paper := published(cell.records[0]))
            ]
            table = Table("", "", ["Method", *map(metric_title, _PUBLISHED_METRICS)], rows)
            print(f"### {dataset}: {grid.title}\n\n{render('table.md', table=table)}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
