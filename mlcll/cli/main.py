"""The `mlcll` command. Parsing its flags imports nothing heavy."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlcll import __version__
from mlcll.cli import report
from mlcll.cli.console import plain_messages

_HYDRA_COMMANDS = {
    "train": "benchmark one method on one dataset, with key=value settings",
    "sweep": "benchmark many methods, datasets and seeds, and write a report",
}


def _reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="a CSV, TSV or .xlsx table with a header")
    parser.add_argument("--decimal", choices=[".", ","], metavar="SIGN", help="the decimal sign, if it is in doubt")


def _scoring_parser(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL", type=Path, help="a file from `mlcll fit`")
    _reading_flags(parser)
    sets = parser.add_mutually_exclusive_group()
    sets.add_argument("--top-k", type=int, metavar="N", help="predict each row's N best labels")
    sets.add_argument(
        "--threshold", type=float, metavar="P", help="predict labels whose probability or score exceeds P"
    )
    return parser


def _add_fit(commands: Any) -> None:
    summary = "learn from a table that names labels which its rows do NOT have"
    fit = commands.add_parser("fit", help=summary, description=summary, allow_abbrev=False)
    _reading_flags(fit)
    fit.add_argument("--not-labels", required=True, metavar="COLUMN", help="the labels that a row does NOT have")
    fit.add_argument("--out", required=True, type=Path, metavar="MODEL", help="the model file to write")
    fit.add_argument("--method", default="auto", metavar="NAME", help="auto (the default), gdf, or any other")
    fit.add_argument("--id", metavar="COLUMN", help="not a feature; copied into predictions")
    for flag, metavar, summary in (
        ("--ignore", "COLUMN", "columns that are not features"),
        ("--labels", "LABEL", "labels that no row names"),
        ("--number", "COLUMN", "read as numbers, whatever they look like"),
        ("--category", "COLUMN", "read as categories"),
        ("--text", "COLUMN", "read as free text"),
    ):
        fit.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=summary)
    fit.add_argument("--label-separator", metavar="TEXT", help="between a row's labels (default: ; or |)")
    fit.add_argument("--encoder", default="", metavar="NAME", help="a sentence-transformers model, in place of tf-idf")
    fit.add_argument("--cardinality", type=float, metavar="X", help="the mean number of true labels a row, if known")
    fit.add_argument("--seed", type=int, default=0, metavar="N")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mlcll", description="Multi-label learning from complementary labels.")
    parser.add_argument("--version", action="version", version=f"mlcll {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_fit(commands)
    predict = _scoring_parser(commands, "predict", "tag the rows of a table")
    predict.add_argument("--out", required=True, type=Path, metavar="CSV", help="the table of tags to write")
    evaluate = _scoring_parser(commands, "evaluate", "score a model against true labels, beside the floor")
    evaluate.add_argument("--true-labels", required=True, metavar="COLUMN", help="the labels that a row has")
    evaluate.add_argument("--label-separator", metavar="TEXT", help="between a row's labels (default: as in fit)")
    for name, summary in _HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)
    report.add_flags(commands.add_parser("report", help=report.SUMMARY, allow_abbrev=False))
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments)
    if given and given[0] in _HYDRA_COMMANDS:
        importlib.import_module(f"mlcll.cli.{given[0]}").main(given[1:])
        return
    flags = _parser().parse_args(given)
    with plain_messages():
        if flags.command == "report":
            del flags.command
            report.run(**vars(flags))
        else:
            from mlcll.cli import tagging

            getattr(tagging, vars(flags).pop("command"))(**vars(flags))
