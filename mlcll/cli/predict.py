"""`mlcll predict`."""

import io
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import TABLE_HELP, add_scoring_flags
from mlcll.cli.project import Project
from mlcll.core.files import protect

SUMMARY = "tag the rows of a table"
_SWITCH_SECONDS = 5e-5


def add_flags(parser: ArgumentParser) -> None:
    add_scoring_flags(parser)
    parser.add_argument("file", nargs="?", metavar="FILE", type=Path, help=f"{TABLE_HELP} (default: standard input)")
    parser.add_argument(
        "--out", default="-", type=Path, metavar="CSV", help="the table of tags (default: standard output)"
    )


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_model(flags)


def run(model: Path, config_dir: Path | None, file: Path | None, out: Path, **flags: Any) -> None:
    file = file or Path("-")
    is_piped = str(out) == "-"
    if not is_piped:
        protect(out, file, model)
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    # The scoring thread needs the interpreter only between products, and would wait 5 ms for it each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    from mlcll import Tagger

    summary = Tagger.load(model, config_dir).predict(file, out=out, **flags)
    print(summary, file=sys.stderr if is_piped else sys.stdout)
