"""`mlcll init`."""

import os
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import PROJECT_FILE, TABLE_HELP, add_fit_flags, add_learning_flags
from mlcll.cli.project import MODEL_ENDING, Project
from mlcll.core.errors import MlcllError, file_error
from mlcll.core.files import is_stream, protect

SUMMARY = f"start a project: read a table, and write {PROJECT_FILE}, from which the other commands take their flags"
_LEARNING_FLAGS = "method", "cardinality", "tune", "seed", "check"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", type=Path, help=f"{TABLE_HELP}; or several with the same columns"
    )
    parser.add_argument("--out", type=Path, metavar="MODEL", help="the file that `fit` is to write (default: by FILE)")
    add_fit_flags(parser)
    add_learning_flags(parser)


def use_project(project: Project, flags: dict[str, Any]) -> None:
    """Only the flags that were typed go into the new file."""
    for name in flags.keys() - project.typed:
        del flags[name]


def run(files: list[Path], out: Path | None = None, **flags: Any) -> None:
    if os.path.lexists(PROJECT_FILE):
        raise file_error(PROJECT_FILE, "exists already; edit it, or delete it to start again")
    if any(map(is_stream, files)):
        raise MlcllError("a project's tables must be files, as later commands read them again")
    protect(Path(PROJECT_FILE))
    from mlcll.cli.project_file import require_safe_method, write_settings
    from mlcll.tagger.first_look import first_look

    require_safe_method(flags.get("method", "auto"))
    options = {name: value for name, value in flags.items() if name not in _LEARNING_FLAGS}
    if options.get("answers") and not options["answers"][0].exists():  # `ask` starts the log
        options["answers"] = options["answers"][1:]
    look = first_look(files, options, picks_encoder="encoder" not in flags)
    found = {name: value for name, value in (("id", look.id), ("encoder", look.encoder)) if value}
    model = out or Path((files[0].name.partition(".")[0] or "tagger") + MODEL_ENDING)
    write_settings({"tables": files} | found | flags | {"model": model})
    next_steps = "`mlcll ask --serve` collects answers, and `mlcll fit` trains the tagger"
    if not look.has_labels:
        next_steps = "`mlcll topics` drafts a list of labels. If you have one, add the line `label_file: FILE`"
    print(f"{look.summary}\nWrote {PROJECT_FILE}; edit it if a column is misread. Next, {next_steps}.")
