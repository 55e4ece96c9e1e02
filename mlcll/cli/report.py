"""`mlcll report`. Declaring its flags imports nothing heavy."""

from argparse import ArgumentParser
from pathlib import Path

SUMMARY = "rebuild tables and figures from stored results"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the output_dir of a run or a sweep")
    parser.add_argument(
        "--against", metavar="METHOD", help="the method that the others are tested against (default: gdf)"
    )
    parser.add_argument("--test", choices=["paired", "corrected"], default="paired", help="the test behind the symbols")


def run(folder: Path, against: str | None, test: str) -> None:
    from mlcll.report.build import write_report
    from mlcll.store import Store

    page = write_report(folder, against, test)
    Store(folder).write_results()
    print(f"Report: {page}")
