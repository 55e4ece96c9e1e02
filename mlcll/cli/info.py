"""`mlcll info`."""

from argparse import ArgumentParser
from json import dumps
from pathlib import Path
from typing import Any

from mlcll.cli.flags import add_model_flags
from mlcll.cli.project import Project

SUMMARY = "say what a model is and how it was made"


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print it as JSON")
    form.add_argument("--card", action="store_true", help="print it as a model card in Markdown")


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_model(flags)


def run(model: Path, config_dir: Path | None, json: bool, card: bool) -> None:
    from mlcll import Tagger

    info = Tagger.load(model, config_dir).info()
    if json:
        print(dumps(info.to_dict(), indent=2))
    else:
        print(info.card() if card else info)
