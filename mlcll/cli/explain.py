"""`mlcll explain`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import MANY, add_model_flags, add_reading_flags
from mlcll.cli.project import Project

SUMMARY = "say which words and columns moved a row's tags, or which words a label responds to"


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser)
    parser.add_argument("file", nargs="?", metavar="FILE", type=Path, help="the rows; without it, labels are explained")
    parser.add_argument(
        "--rows", metavar="ID", help="ids, or numbers if there is no id (default: the first 20)", **MANY
    )
    parser.add_argument("--labels", metavar="LABEL", help="default: a row's predicted labels, or all", **MANY)
    parser.add_argument(
        "--training", type=Path, metavar="FILE", help="the training table, to show the nearest rows", **MANY
    )
    parser.add_argument("--top", type=int, default=5, metavar="N", help="how many words and columns to name")
    add_reading_flags(parser)


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_model(flags)


def run(model: Path, config_dir: Path | None, file: Path | None, **flags: Any) -> None:
    from mlcll import Tagger

    print(Tagger.load(model, config_dir).explain(file, **flags))
