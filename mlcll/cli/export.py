"""`mlcll export`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import add_model_flags
from mlcll.cli.project import Project

SUMMARY = "write one folder that holds a tagger and its encoder, and runs with no network"


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER", help="a new folder, or an earlier export")
    parser.add_argument(
        "--runtime", choices=["onnx", "torch"], default="onnx", help="what runs a text encoder (default: onnx)"
    )
    parser.add_argument(
        "--precision", choices=["int8", "float32"], help="of a text encoder's weights (default: int8 under onnx)"
    )


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_model(flags)


def run(model: Path, config_dir: Path | None, out: Path, **flags: Any) -> None:
    from mlcll import Tagger

    print(Tagger.load(model, config_dir).export(out, **flags))
