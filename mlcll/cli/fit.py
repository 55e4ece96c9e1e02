"""`mlcll fit`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import add_config_dir, add_fit_flags, add_learning_flags, add_tables, evidence_files
from mlcll.cli.project import Project
from mlcll.core.errors import MlcllError
from mlcll.core.files import protect

SUMMARY = "learn a tagger from marks, yes/no answers, audited rows, guesses or label descriptions"


def add_flags(parser: ArgumentParser) -> None:
    add_tables(parser)
    parser.add_argument("--out", type=Path, metavar="MODEL", help="the model file to write (default: the project's)")
    add_config_dir(parser)
    add_fit_flags(parser)
    add_learning_flags(parser)


def use_project(project: Project, flags: dict[str, Any]) -> None:
    # The project's model is never replaced by a model of other tables, unless --out says so.
    project.fill_fit_flags(flags, **({} if "files" in project.typed else {"out": "model"}))


def run(files: list[Path], out: Path | None, **flags: Any) -> None:
    if out is None:
        raise MlcllError("give --out MODEL, the file to write")
    protect(out, *files, *evidence_files(flags))
    from mlcll import Tagger
    from mlcll.tagger.model_file import require_replaceable

    require_replaceable(out)
    tagger = Tagger.fit(files, **flags)
    tagger.save(out)
    print(f"{tagger.summary}\nSaved {out}")
