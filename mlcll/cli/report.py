"""`mlcll report`. Declaring its flags imports nothing heavy."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

SUMMARY = "rebuild tables and figures from stored results"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the output_dir of a run or a sweep")
    parser.add_argument(
        "--against", metavar="METHOD", help="the method that the others are tested against (default: gdf)"
    )
    parser.add_argument(
        "--test",
        choices=["paired", "corrected"],
        default="paired",
        help="the t-test that marks significant differences",
    )
    for flag, metavar, summary in (
        ("--methods", "METHOD", "show only these, in this order: methods, or columns such as 'mlknn k=5'"),
        ("--metrics", "METRIC", "show only these, in this order"),
        ("--datasets", "DATASET", "show only these, in this order"),
        ("--rename", "OLD=NEW", "another name for a method, a column, a metric or a dataset"),
    ):
        parser.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=summary)
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="where to write (default: DIR/report)")


def run(folder: Path, **flags: Any) -> None:
    from mlcll.report.build import write_report
    from mlcll.store import Store

    page = write_report(folder, **flags)
    Store(folder).write_results()
    print(f"Report: {page}")
