"""`mlcll ask`. Declaring its flags imports nothing heavy."""

import sys
from argparse import ArgumentParser
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlcll.cli.flags import add_fit_flags, add_tables, evidence_files
from mlcll.cli.project import Project
from mlcll.core.errors import MlcllError, listed, require_integer
from mlcll.core.files import is_stream, protect
from mlcll.core.installs import needed_by

if TYPE_CHECKING:
    from mlcll.asking.session import Session

SUMMARY = "pick the yes/no questions that would teach most, and put them on a page or in a sheet"
_PROJECTS_LOG = Path("answers.csv")


def add_flags(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Outside a project, --id, --answers and --label-file (or --labels) are needed. "
        "The first of --answers is the log."
    )
    add_tables(parser)
    page = parser.add_argument_group("by page")
    page.add_argument("--serve", action="store_true", help="serve the questions to a browser")
    page.add_argument("--host", metavar="ADDRESS", help="listen there, for colleagues (default: this machine alone)")
    page.add_argument("--port", type=int, metavar="N", help="default: as last time, 8377 at first, or any free one")
    sheet = parser.add_argument_group("by sheet")
    sheet.add_argument("--count", type=int, metavar="N", help="how many questions")
    sheet.add_argument("--out", type=Path, metavar="SHEET", help="the .csv or .xlsx file to write")
    parser.add_argument("--per-row", type=int, default=5, metavar="N", help="labels to ask about on a row (default: 5)")
    parser.add_argument("--source", default="", metavar="NAME", help="who answers")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    add_fit_flags(parser)


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_fit_flags(flags)
    if project.gave_tables and not flags["answers"]:
        flags["answers"] = [_PROJECTS_LOG]
    flags["project"] = project


def _write_sheet(session: "Session", count: int, out: Path, source: str, project: Project) -> None:
    from mlcll.asking.sheet import write_sheet

    questions = list(map(session.rows.question, session.questions(count, source)))
    if not questions:
        raise MlcllError("no question is left: each has been asked, or is settled by other evidence")
    write_sheet(out, questions, session.per_row == 1, source, session.data.lineage.revision)
    estimate = session.fitting.review().estimate
    stream = sys.stderr if str(out) == "-" else sys.stdout
    if estimate:
        print(estimate, file=stream)
    remark = ", all that are left," if len(questions) < count else ""
    print(f"Wrote {len(questions)} questions{remark} to {out}.", file=stream)
    project.remember("answers", out)
    if project.gave_tables and not is_stream(out):
        print("Fill in `answer` with yes or no. `mlcll ask` and `mlcll fit` then read the file.", file=stream)
    else:
        advice = "then add the file to --answers: here for more questions, or in `mlcll fit`"
        print(f"Fill in `answer` with yes or no, {advice}.", file=stream)


def run(
    files: list[Path],
    serve: bool,
    host: str | None,
    source: str,
    port: int | None,
    count: int | None,
    out: Path | None,
    seed: int,
    per_row: int,
    project: Project,
    **flags: Any,
) -> None:
    wants_only_page = serve and count is None and out is None
    wants_only_sheet = not serve and count is not None and out is not None and port is None and host is None
    if not (wants_only_page or wants_only_sheet):
        raise MlcllError("give either --serve [--port N], or --count N with --out SHEET")
    if not (flags["id"] and flags["answers"]):
        raise MlcllError("give --id COLUMN and --answers LOG; the log is started if there is none")
    from mlcll.asking.session import Session, open_log, require_per_row, source_name
    from mlcll.tagger.options import FitOptions

    require_per_row(per_row)
    options = FitOptions(**flags)
    source = source_name(source)
    # The log, the sheet's name and the port are checked first, because encoding the table can take long.
    with ExitStack() as stack:
        log = open_log(options)
        assert log is not None
        stack.enter_context(closing(log))
        if log.is_new:
            print(f"Started the log {log.path}.", file=sys.stderr)
        for path in flags["answers"] if not project.has("answers") else ():
            project.remember("answers", path)
        if count is not None and out is not None:
            from mlcll.asking.sheet import require_sheet

            require_integer("--count", count, 1)
            # An empty sheet of the project's may be written again. `require_sheet` refuses one with answers.
            inputs = evidence_files(flags | ({} if "answers" in project.typed else {"answers": [log.path]}))
            protect(out, *files, *inputs)
            require_sheet(out)
            _write_sheet(Session(files, options, log, seed, per_row), count, out, source, project)
            return
        from mlcll.asking.workspace import Workspace

        with needed_by("--serve", "ask"):
            from mlcll.web.server import reserve_port, serve_page

        listener = stack.enter_context(reserve_port(host, port, log.path))
        print(f"Reading {listed(files)} ...", file=sys.stderr, flush=True)
        workspace = Workspace(partial(Session, files, options, log, seed, per_row, starts_small=True))
        serve_page(workspace, listener, source, host is not None, lambda line: print(line, flush=True))
